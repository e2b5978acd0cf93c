"""The tables of model calls' usage, which outlives runs and sessions, and of budgets."""

from sqlalchemy import BigInteger, Column, Double, ForeignKey, Index, Table

from outlast.db import partitions
from outlast.db.columns import JsonText, Label, Moment, Prose, Serial
from outlast.db.tables import metadata

# A row for each call. Totals that were updated in place would make all runs wait for one row.
usage = Table(
    "outlast_usage",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("at", Moment, nullable=False),
    *partitions.columns(),
    Column("agent", Label, nullable=False),
    Column("model", Prose, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("usd", Double),
    Index("outlast_usage_by_time", "at"),
    Index("outlast_usage_by_user", "user_id", "at"),
    Index("outlast_usage_by_tenant", "tenant", "at"),
)


# The allowances that an operator has given one tenant or user, in place of those in `outlast.toml`.
allowances = Table(
    "outlast_allowances",
    metadata,
    Column("owner", Label, primary_key=True),
    Column("period", Label, primary_key=True),
    Column("allowance", JsonText, nullable=False),
)

# What has been spent of a budget. A row's name begins with its partition's path, if it has one.
spending = Table(
    "outlast_spending",
    metadata,
    Column("name", Label, primary_key=True),
    Column("run_id", Label, ForeignKey("outlast_runs.id", ondelete="CASCADE")),
    Column("tokens", BigInteger, nullable=False),
    Column("usd", Double, nullable=False),
    # By model, the tokens of the calls whose price was not known.
    Column("unpriced", JsonText),
    Index("outlast_spending_by_run", "run_id"),
)

# The most that each call in flight can add to a budget.
reservations = Table(
    "outlast_reservations",
    metadata,
    Column("name", Label, primary_key=True),
    Column("call", Label, primary_key=True),
    Column("tokens", Double, nullable=False),
    Column("usd", Double, nullable=False),
    Column("worker_id", Label),
    Column("expires_at", Moment, nullable=False),
)

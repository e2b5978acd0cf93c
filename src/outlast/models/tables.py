"""The table of model calls' usage. Its rows outlive runs and sessions."""

from sqlalchemy import BigInteger, Column, Double, Index, Table

from outlast.db import partitions
from outlast.db.columns import Label, Moment, Prose, Serial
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

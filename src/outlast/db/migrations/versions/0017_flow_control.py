"""Priorities, the queues of limits, budgets and progress."""

import sqlalchemy as sa
from alembic import op

from outlast.db.indexes import add_index

revision = "0017"
down_revision = "0016"

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    runs, tx = "outlast_runs", op.get_bind()
    op.add_column(runs, sa.Column("priority", sa.Text, nullable=False, server_default="normal"))
    op.add_column(runs, sa.Column("rank", sa.Integer, nullable=False, server_default="3"))
    op.add_column(runs, sa.Column("held_back", sa.Text))
    op.add_column(runs, sa.Column("progress", sa.Text))
    add_index(tx, "outlast_runs_by_queue", runs, "name", "tenant", "rank", "wake_at")
    add_index(tx, "outlast_runs_by_backlog", runs, "status", "tenant", "held_back", "priority")
    _add_limits()
    _add_budgets()


def _add_limits() -> None:
    op.create_table(
        name := "outlast_permits",
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column("run_id", sa.Text, _of_run(), nullable=False),
        *(sa.Column(text, sa.Text, nullable=False) for text in ("name", "holder", "label")),
        sa.Column("capacity", sa.Integer, nullable=False),
        sa.Column("place", sa.BigInteger, nullable=False),
        *(
            sa.Column(flag, sa.Boolean, nullable=False)
            for flag in ("is_rate", "is_held", "is_called", "is_lent")
        ),
    )
    op.create_index(f"{name}_by_place", name, ["name", "is_held", "place", "number"])
    op.create_index(f"{name}_by_run", name, ["run_id", "holder", "name"], unique=True)
    op.create_table(
        name := "outlast_turns",
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("amount", sa.Integer, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
    )
    op.create_index(f"{name}_by_name", name, ["name", "expires_at", "amount"])


def _add_budgets() -> None:
    op.create_table(
        "outlast_allowances",
        *(sa.Column(text, sa.Text, primary_key=True) for text in ("owner", "period")),
        sa.Column("allowance", sa.Text, nullable=False),
    )
    op.create_table(
        "outlast_spending",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, _of_run()),
        sa.Column("tokens", sa.BigInteger, nullable=False),
        sa.Column("usd", sa.Double, nullable=False),
        sa.Column("unpriced", sa.Text),
    )
    op.create_index("outlast_spending_by_run", "outlast_spending", ["run_id"])
    op.create_table(
        "outlast_reservations",
        *(sa.Column(text, sa.Text, primary_key=True) for text in ("name", "call")),
        *(sa.Column(amount, sa.Double, nullable=False) for amount in ("tokens", "usd")),
        sa.Column("worker_id", sa.Text),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
    )


def _of_run() -> sa.ForeignKey:
    return sa.ForeignKey("outlast_runs.id", ondelete="CASCADE")

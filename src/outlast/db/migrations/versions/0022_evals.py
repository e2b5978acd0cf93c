"""Evals and their results, trials, and people's feedback on runs."""

import sqlalchemy as sa
from alembic import op

from outlast.db.indexes import add_index

revision = "0022"
down_revision = "0021"

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _run() -> sa.ForeignKey:
    return sa.ForeignKey("outlast_runs.id", ondelete="CASCADE")


def upgrade() -> None:
    for name in ("trial", "feedback", "rating"):
        op.add_column("outlast_runs", sa.Column(name, sa.Text))
    rated = "rating IS NOT NULL"
    add_index(
        op.get_bind(), "outlast_runs_by_rating", "outlast_runs", "rating", "number", where=rated
    )
    op.create_table(
        "outlast_evals",
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column("id", sa.Text, _run(), nullable=False, unique=True),
        sa.Column("name", sa.Text),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("prompt_key", sa.Text),
        sa.Column("prompt", sa.Integer),
        sa.Column("model", sa.Text),
        sa.Column("repeat", sa.Integer, nullable=False),
        sa.Column("budget", sa.Text, nullable=False),
        sa.Column("max_cost", sa.Float),
    )
    op.create_table(
        "outlast_eval_results",
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column("eval_id", sa.Text, _run(), nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("source_id", sa.Text, _run()),
        sa.Column("definition", sa.Text),
        sa.Column("outcome", sa.Text),
        sa.Column("usd", sa.Float),
        sa.Column("details", sa.Text),
        sa.Column("tenant", sa.Text),
        sa.Column("user_id", sa.Text),
    )
    for name, column in {"eval": "eval_id", "source": "source_id"}.items():
        op.create_index(f"outlast_eval_results_by_{name}", "outlast_eval_results", [column])

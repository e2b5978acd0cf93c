"""Facts, views, analytics, follow-ups and agents' versions."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("outlast_runs", sa.Column("version", sa.Text))
    op.add_column("outlast_runs", sa.Column("digest", sa.Text))
    op.add_column("outlast_schedules", sa.Column("follow_up", sa.Text))
    op.create_table(
        "outlast_releases",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("version", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
    )
    _ledger()
    _analytics()


def _ledger() -> None:
    op.create_table(
        "outlast_facts",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("area", sa.Text, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text),
        sa.Column("value", sa.Text),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Index("outlast_facts_by_id", "id", "area", unique=True),
    )
    op.create_table(
        "outlast_views",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("area", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("code", sa.Text, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("state", sa.Text),
    )


def _analytics() -> None:
    op.create_table(
        "outlast_analytics",
        sa.Column("number", Serial, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("payload", sa.Text, nullable=False),
        sa.Index("outlast_analytics_by_name", "name", "at"),
    )
    op.create_table(
        "outlast_measures",
        sa.Column(
            "event", sa.BigInteger, sa.ForeignKey("outlast_analytics.number"), primary_key=True
        ),
        sa.Column("field", sa.Text, primary_key=True),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("amount", sa.Double),
    )

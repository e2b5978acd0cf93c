"""Schedules that are paused, and finding runs by their day."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    paused = sa.Column("paused", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("outlast_schedules", paused)
    op.create_index("outlast_runs_by_creation", "outlast_runs", ["created_at"])

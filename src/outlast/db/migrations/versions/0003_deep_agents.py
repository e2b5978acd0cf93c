"""The shared state of conversations, and the turns that each run has taken."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("outlast_runs", sa.Column("turns", sa.Integer))
    op.create_table(
        "outlast_states",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("area", sa.Text, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
    )

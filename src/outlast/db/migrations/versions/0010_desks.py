"""The sessions that hosts drive, and the folder to which their runs keep."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("outlast_runs", sa.Column("folder", sa.Text))
    op.add_column("outlast_runs", sa.Column("desk", sa.Text))
    op.create_table(
        "outlast_desks",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("session", sa.Text, primary_key=True),
        sa.Column("desk", sa.Text, nullable=False),
        sa.Column("is_archived", sa.Boolean, nullable=False),
        sa.Column("updated_at", sa.BigInteger, nullable=False),
    )

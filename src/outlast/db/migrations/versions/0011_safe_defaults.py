"""Who may answer and edit a wait, held runs and keys, missed ticks, and markers.

Every new column is NULL in older rows, which stands for the behaviour that they began with.
"""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("outlast_waits", sa.Column("editable", sa.Text))
    op.add_column("outlast_waits", sa.Column("audience", sa.Text))
    op.add_column("outlast_runs", sa.Column("link", sa.Text))
    op.add_column("outlast_runs", sa.Column("held_by", sa.Text))
    op.add_column("outlast_keys", sa.Column("held_at", sa.BigInteger))
    op.add_column("outlast_schedules", sa.Column("missed", sa.Text))
    op.add_column("outlast_objects", sa.Column("created_at", sa.BigInteger))
    op.create_table(
        "outlast_markers",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("value", sa.Text),
        sa.Column("expires_at", sa.BigInteger),
    )

"""Who may decide an approval, and which runs a notification has led to."""

import sqlalchemy as sa
from alembic import op

from outlast.db.indexes import add_index

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    waits = "outlast_waits"
    for name in ("policy", "role", "approved_by"):
        op.add_column(waits, sa.Column(name, sa.Text))
    add_index(op.get_bind(), f"{waits}_by_role", waits, "role", "tenant", "number")
    op.add_column("outlast_runs", sa.Column("is_reaction", sa.Boolean))

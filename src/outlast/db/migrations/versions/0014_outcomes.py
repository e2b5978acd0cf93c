"""What the inbox and the outcomes need: retries, dismissals, fallbacks and failing connections."""

import sqlalchemy as sa
from alembic import op

from outlast.db.indexes import add_index

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("outlast_runs", sa.Column("retry_at", sa.BigInteger))
    op.add_column("outlast_runs", sa.Column("dismissed_at", sa.BigInteger))
    op.add_column("outlast_waits", sa.Column("fallback", sa.Text))
    op.add_column("outlast_messages", sa.Column("run_ending", sa.Text))
    op.add_column("outlast_versions", sa.Column("retired_at", sa.BigInteger))
    op.add_column("outlast_connections", sa.Column("fault", sa.Text))
    tx = op.get_bind()
    add_index(tx, "outlast_runs_by_failure", "outlast_runs", "status", "dismissed_at", "ended_at")
    add_index(tx, "outlast_waits_by_opening", "outlast_waits", "status", "kind", "created_at")
    add_index(tx, "outlast_waits_by_closing", "outlast_waits", "closed_at")

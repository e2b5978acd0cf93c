"""What Temporal has been told of each run."""

import sqlalchemy as sa
from alembic import op

from outlast.db.indexes import add_index

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    for name in ("dispatched_for", "redispatch_at"):
        op.add_column("outlast_runs", sa.Column(name, sa.BigInteger))
    add_index(
        op.get_bind(),
        "outlast_runs_by_dispatch",
        "outlast_runs",
        "(CASE WHEN (dispatched_for = wake_at) THEN redispatch_at ELSE wake_at END)",
        where="wake_at IS NOT NULL",
    )

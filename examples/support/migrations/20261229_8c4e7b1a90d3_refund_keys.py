"""Note the idempotency key of each refund, by which it can be found after a crash."""

import sqlalchemy as sa
from alembic import op

revision = "8c4e7b1a90d3"
down_revision = "5f1c0a9d2b77"


def upgrade() -> None:
    op.add_column("refunds", sa.Column("key", sa.String))

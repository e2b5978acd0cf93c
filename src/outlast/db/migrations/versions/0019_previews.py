"""What an approver is shown beside a call's arguments."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("outlast_waits", sa.Column("preview", sa.Text))

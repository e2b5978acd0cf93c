"""The exact forms of inputs, outputs and answers. Where there is none, the hint decides."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("outlast_runs", sa.Column("exact_input", sa.Text))
    op.add_column("outlast_runs", sa.Column("exact_output", sa.Text))
    op.add_column("outlast_waits", sa.Column("exact", sa.Text))
    op.add_column("outlast_waits", sa.Column("is_shown", sa.Boolean))
    op.add_column("outlast_hook_values", sa.Column("exact", sa.Text))
    op.add_column("outlast_hook_values", sa.Column("passed_by", sa.Text))
    op.add_column("outlast_schedules", sa.Column("exact_input", sa.Text))

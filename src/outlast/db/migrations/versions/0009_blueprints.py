"""Blueprints' artifacts and records."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "outlast_artifacts",
        sa.Column("number", Serial, primary_key=True),
        sa.Column("blueprint", sa.Text, nullable=False),
        sa.Column("stage", sa.Text, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("is_removed", sa.Boolean, nullable=False),
        sa.Column("value", sa.Text),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Index("outlast_artifacts_by_stage", "blueprint", "stage", unique=True),
    )
    op.create_table(
        "outlast_records",
        sa.Column("number", Serial, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("blueprint", sa.Text, nullable=False),
        sa.Column("stage", sa.Text, nullable=False),
        sa.Column("kind", sa.Text),
        sa.Column("value", sa.Text),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Index("outlast_records_by_id", "blueprint", "id", unique=True),
        sa.Index("outlast_records_by_blueprint", "blueprint", "number"),
    )

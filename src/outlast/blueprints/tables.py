"""The tables of blueprints' artifacts and records."""

from sqlalchemy import Boolean, Column, Index, Integer, Table

from outlast.db import partitions
from outlast.db.columns import JsonText, Label, Moment, Serial
from outlast.db.tables import metadata

# `blueprint` begins with the path of a tenant, or of a person who has none, if the run had one.
# A removed artifact keeps its row, so that its revision is never used again.
artifacts = Table(
    "outlast_artifacts",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("blueprint", Label, nullable=False),
    Column("stage", Label, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("is_removed", Boolean, nullable=False),
    Column("value", JsonText),
    Column("run_id", Label, nullable=False),
    Column("at", Moment, nullable=False),
    *partitions.columns(),
    Index("outlast_artifacts_by_stage", "blueprint", "stage", unique=True),
)


records = Table(
    "outlast_records",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", Label, nullable=False),
    Column("blueprint", Label, nullable=False),
    Column("stage", Label, nullable=False),
    Column("kind", Label),
    Column("value", JsonText),
    Column("run_id", Label, nullable=False),
    Column("at", Moment, nullable=False),
    *partitions.columns(),
    Index("outlast_records_by_id", "blueprint", "id", unique=True),
    Index("outlast_records_by_blueprint", "blueprint", "number"),
)

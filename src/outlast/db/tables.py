"""The schema. Each package adds its own tables to `metadata`, and a change needs a migration."""

from sqlalchemy import Column, MetaData, Table

from outlast.db import partitions
from outlast.db.columns import JsonText, Label, Moment, Prose, Serial

metadata = MetaData()


markers = Table(
    "outlast_markers",
    metadata,
    Column("key", Label, primary_key=True),
    Column("value", JsonText),
    Column("expires_at", Moment),
)


# Audit entries outlive their runs, so `run_id` is not a foreign key.
audit = Table(
    "outlast_audit",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("at", Moment, nullable=False),
    Column("actor", Prose, nullable=False),
    Column("action", Label, nullable=False),
    Column("subject", Prose, nullable=False),
    Column("run_id", Label),
    # Whom the entry is about, so that it can be made anonymous.
    *partitions.columns(),
)

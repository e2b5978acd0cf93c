"""The table of agents' notes about people."""

from sqlalchemy import Column, Index, Table

from outlast.db import partitions
from outlast.db.columns import Label, Moment, Prose, Serial
from outlast.db.tables import metadata

memories = Table(
    "outlast_memories",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", Label, nullable=False, unique=True),
    *partitions.columns(),
    Column("agent", Label, nullable=False),
    Column("text", Prose, nullable=False),
    Column("created_at", Moment, nullable=False),
    Index("outlast_memories_by_user", "user_id", "tenant", "number"),
)

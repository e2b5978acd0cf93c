"""The table of editor sessions."""

from sqlalchemy import Boolean, Column, Table

from outlast.db.columns import JsonText, Label, Moment
from outlast.db.tables import metadata

editor_sessions = Table(
    "outlast_desks",
    metadata,
    Column("agent", Label, primary_key=True),
    Column("session", Label, primary_key=True),
    Column("desk", JsonText, nullable=False),
    Column("is_archived", Boolean, nullable=False),
    Column("updated_at", Moment, nullable=False),
)

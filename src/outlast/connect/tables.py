"""The table of installed connections."""

from sqlalchemy import Column, Table

from outlast.db.columns import JsonText, Label, Moment
from outlast.db.tables import metadata

# Its credential and its tokens are secrets, under an owner that no agent can be.
connections = Table(
    "outlast_connections",
    metadata,
    Column("id", Label, primary_key=True),
    Column("installation", Label, nullable=False),
    Column("settings", JsonText, nullable=False),
    Column("connector", JsonText, nullable=False),
    # Whoever set this is refreshing the token, and the others wait for them until then.
    Column("refreshing_until", Moment),
    Column("created_at", Moment, nullable=False),
)

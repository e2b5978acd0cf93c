"""The table of agents' versions."""

from sqlalchemy import Column, Table

from outlast.db.columns import Label
from outlast.db.tables import metadata

releases = Table(
    "outlast_releases",
    metadata,
    Column("agent", Label, primary_key=True),
    Column("version", Label, primary_key=True),
    Column("digest", Label, nullable=False),
)

"""The table of live sandboxes."""

from sqlalchemy import Column, Table

from outlast.db.columns import Label, Moment
from outlast.db.tables import metadata

sandboxes = Table(
    "outlast_sandboxes",
    metadata,
    Column("pool", Label, primary_key=True),
    Column("agent", Label, primary_key=True),
    Column("session", Label, primary_key=True),
    # The name of its folder. A machine that has none of that name makes another, from the image.
    Column("folder", Label, nullable=False),
    Column("image_id", Label),
    Column("created_at", Moment, nullable=False),
)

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
    # The name of the sandbox's folder. A machine without that folder makes a new one from the
    # image.
    Column("folder", Label, nullable=False),
    Column("image_id", Label),
    Column("created_at", Moment, nullable=False),
)

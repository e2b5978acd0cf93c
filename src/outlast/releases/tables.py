"""The tables of releases, of deploys and of agents' versions."""

from sqlalchemy import Column, LargeBinary, Table

from outlast.db.columns import JsonText, Label, Moment, Prose, Serial
from outlast.db.tables import metadata

releases = Table(
    "outlast_code_releases",
    metadata,
    Column("id", Label, primary_key=True),
    Column("created_at", Moment, nullable=False),
    Column("created_by", Prose, nullable=False),
    # When a process last started on it, or it was last deployed.
    Column("used_at", Moment, nullable=False),
    Column("retired_at", Moment),
    Column("manifest", JsonText, nullable=False),
    # The digest of each file, by its path.
    Column("files", JsonText, nullable=False),
    Column("archive", LargeBinary, nullable=False),
)

# A stack. The last row names the current release, and a rollback removes it.
deploys = Table(
    "outlast_deploys",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("release", Label, nullable=False),
)

agent_versions = Table(
    "outlast_releases",
    metadata,
    Column("agent", Label, primary_key=True),
    Column("version", Label, primary_key=True),
    Column("digest", Label, nullable=False),
)

"""The tables of config, prompts, secrets, objects and analytics."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
)

from outlast.db import partitions
from outlast.db.columns import Bytewise, JsonText, Label, Moment, Prose, Serial
from outlast.db.tables import metadata

versions = Table(
    "outlast_versions",
    metadata,
    Column("space", Label, primary_key=True),
    Column("owner", Label, primary_key=True),
    Column("key", Label, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("value", JsonText),
    Column("current", Boolean, nullable=False),
    Column("author", JsonText),
    Column("created_at", Moment, nullable=False),
    Column("published_at", Moment),
    Column("retired_at", Moment),
    Index("outlast_versions_by_current", "space", "owner", "current", "key"),
)


secrets = Table(
    "outlast_secrets",
    metadata,
    Column("owner", Label, primary_key=True),
    Column("name", Label, primary_key=True),
    Column("key_id", Label, nullable=False),
    Column("ciphertext", LargeBinary, nullable=False),
    Column("updated_at", Moment, nullable=False),
)


objects = Table(
    "outlast_objects",
    metadata,
    Column("owner", Label, primary_key=True),
    Column("bucket", Label, primary_key=True),
    Column("key", Bytewise, primary_key=True),  # So that a prefix is one range.
    Column("blob_id", Label, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("content_type", Label, nullable=False),
    Column("metadata", JsonText, nullable=False),
    Column("sha256", Label, nullable=False),
    Column("created_at", Moment),
    Column("updated_at", Moment, nullable=False),
)


analytics = Table(
    "outlast_analytics",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", Label, nullable=False, unique=True),
    Column("name", Label, nullable=False),
    Column("agent", Label, nullable=False),
    Column("run_id", Label),
    Column("at", Moment, nullable=False),
    Column("payload", JsonText, nullable=False),
    *partitions.columns(),
    Index("outlast_analytics_by_name", "name", "at"),
)


# A copy of each event's fields, one in each row, so that both databases can group and sum them.
measures = Table(
    "outlast_measures",
    metadata,
    Column("event", BigInteger, ForeignKey("outlast_analytics.number"), primary_key=True),
    Column("field", Label, primary_key=True),
    Column("text", Prose, nullable=False),
    Column("amount", Double),
)

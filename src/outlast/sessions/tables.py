"""The tables of a session's messages, state and facts."""

from sqlalchemy import Column, Index, Integer, Table

from outlast.db import partitions
from outlast.db.columns import JsonText, Label, Moment, Serial
from outlast.db.tables import metadata

sessions = Table(
    "outlast_sessions",
    metadata,
    Column("agent", Label, primary_key=True),
    Column("id", Label, primary_key=True),
    Column("head_id", Label, nullable=False),
    Column("updated_at", Moment, nullable=False),
    *partitions.columns(),
    Index("outlast_sessions_by_user", "user_id"),
    Index("outlast_sessions_by_tenant", "tenant"),
)


# A session's messages outlive the runs that wrote them, so `run_id` is no foreign key.
messages = Table(
    "outlast_messages",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", Label, nullable=False, unique=True),
    Column("parent_id", Label),
    Column("run_id", Label, nullable=False),
    Column("agent", Label, nullable=False),
    Column("session_id", Label),
    Column("message", JsonText, nullable=False),
    Column("created_at", Moment, nullable=False),
    # How its run ended, once that run has been pruned. Null if the run completed.
    Column("run_ending", JsonText),
    Index("outlast_messages_by_session", "agent", "session_id", "number"),
    Index("outlast_messages_by_run", "run_id"),
)


states = Table(
    "outlast_states",
    metadata,
    Column("agent", Label, primary_key=True),
    Column("area", Label, primary_key=True),
    Column("state", JsonText, nullable=False),
)


# Facts are numbered within their conversation, so that a view can continue where it stopped.
facts = Table(
    "outlast_facts",
    metadata,
    Column("agent", Label, primary_key=True),
    Column("area", Label, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("id", Label, nullable=False),
    Column("kind", Label),
    Column("value", JsonText),
    Column("run_id", Label, nullable=False),
    Column("at", Moment, nullable=False),
    Index("outlast_facts_by_id", "id", "area", unique=True),
)


views = Table(
    "outlast_views",
    metadata,
    Column("agent", Label, primary_key=True),
    Column("area", Label, primary_key=True),
    Column("name", Label, primary_key=True),
    Column("code", Label, nullable=False),
    Column("position", Integer, nullable=False),
    Column("state", JsonText),
)

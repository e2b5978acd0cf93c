"""The engine's tables: runs, leases, journals, events, waits, hooks, schedules and workers."""

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Index, Integer, Table, false
from sqlalchemy.sql.expression import Grouping

from outlast.db import partitions
from outlast.db.columns import JsonText, Label, Moment, Prose, Serial
from outlast.db.tables import metadata


def _run_id(*, primary_key: bool = False) -> Column[str]:
    reference = ForeignKey("outlast_runs.id", ondelete="CASCADE")
    return Column("run_id", Label, reference, nullable=False, primary_key=primary_key)


runs = Table(
    "outlast_runs",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", Label, nullable=False, unique=True),
    Column("kind", Label, nullable=False),
    Column("name", Label, nullable=False),
    Column("status", Label, nullable=False),
    Column("input", JsonText),
    Column("output", JsonText),
    Column("error", JsonText),
    Column("session_id", Label),
    Column("parent_id", Label),
    Column("forked_from", Label),
    Column("created_at", Moment, nullable=False),
    Column("started_at", Moment),
    Column("ended_at", Moment),
    # A digest of the request. It distinguishes a repeated request from a different one.
    Column("request", Label, nullable=False),
    # The starting points of the workflow's random numbers and clock. A fork inherits both.
    Column("seed", Label, nullable=False),
    Column("epoch", Moment),
    # Runs with the same concurrency key execute one at a time. The others are `behind`.
    Column("lane", Label, key="concurrency_key"),
    Column("behind", Boolean, nullable=False),
    # When a worker should look at the run: now if it has a signal, or else at its next deadline.
    Column("wake_at", Moment),
    Column("cancelled_at", Moment),
    Column("crashes", Integer, nullable=False),
    Column("cost", JsonText),
    # The model calls that an agent's run has claimed from its budget.
    Column("turns", Integer),
    Column("key_id", Label),
    # The version and digest of the agent's code when the run began.
    Column("version", Label),
    Column("digest", Label),
    # If set, only a worker with this folder executes the run.
    Column("folder", Label),
    # If set, that worker must also have this among its `pinned_keys`. Children inherit it.
    Column("desk", Label, key="pinned_to"),
    # What happens to the run if its parent fails or is cancelled. See `core.runs.Link`.
    Column("link", Label),
    Column("held_by", Label),
    Column("exact_input", JsonText),
    Column("exact_output", JsonText),
    # How often it has called `continue_as_new`.
    Column("generation", Integer),
    # How often its journal has been replaced. A cached instance is valid only for one value.
    Column("rewrites", Integer),
    # See `engine/quarantine.py` for these two.
    Column("suspect_steps", JsonText),
    Column("on_trial", Boolean),
    # Why its last worker went silent, if that worker could still say so.
    Column("crash_cause", Prose),
    Column("retry_at", Moment),
    # When an operator took the failed run out of the inbox.
    Column("dismissed_at", Moment),
    Column("caller", JsonText),
    *partitions.columns(),
    Column("root_session_id", Label),
    Column("priority", Label, nullable=False, server_default="normal"),
    # The place of its class among those that are due. See `engine/fair_claims.py`.
    Column("rank", Integer, nullable=False, server_default="3"),
    Column("held_back", Prose),
    Column("progress", JsonText),
    # Whether a notification has led to the run. Its own events then start no workflow.
    Column("is_reaction", Boolean),
    # The `wake_at` of which Temporal has been told, and when to tell it again.
    Column("dispatched_for", Moment),
    Column("redispatch_at", Moment),
    # The release that it last ran on, and whether an operator has let it finish there.
    Column("release", Label),
    Column("keeps_release", Boolean),
    Column("trial", JsonText),
    Column("feedback", JsonText),
    # The worst rating among that.
    Column("rating", Label),
    Index("outlast_runs_by_queue", "name", "tenant", "rank", "wake_at"),
    Index("outlast_runs_by_backlog", "status", "tenant", "held_back", "priority"),
    Index("outlast_runs_by_user", "user_id", "number"),
    Index("outlast_runs_by_tenant", "tenant", "number"),
    Index("outlast_runs_by_failure", "status", "dismissed_at", "ended_at"),
    Index("outlast_runs_by_end", "ended_at"),
    Index("outlast_runs_by_kind", "kind", "number"),
    Index("outlast_runs_by_wake", "wake_at"),
    Index("outlast_runs_by_status", "status", "number"),
    Index("outlast_runs_by_name", "name", "number"),
    Index("outlast_runs_by_session", "session_id", "number"),
    Index("outlast_runs_by_lane", "concurrency_key", "ended_at", "number"),
    Index("outlast_runs_by_parent", "parent_id"),
    Index("outlast_runs_by_request", "request"),
    Index("outlast_runs_by_key", "key_id", "number"),
    Index("outlast_runs_by_creation", "created_at"),
)

_is_rated = runs.c.rating.is_not(None)
Index(
    "outlast_runs_by_rating",
    runs.c.rating,
    runs.c.number,
    sqlite_where=_is_rated,
    postgresql_where=_is_rated,
)

dispatch_at = sa.case(
    (runs.c.dispatched_for == runs.c.wake_at, runs.c.redispatch_at), else_=runs.c.wake_at
)
"""When Temporal is next to be told of a run. See `engine/store/dispatches.py`."""
may_wake = runs.c.wake_at.is_not(None)
Index(
    "outlast_runs_by_dispatch",
    Grouping(dispatch_at),
    sqlite_where=may_wake,
    postgresql_where=may_wake,
)


# A separate table, so that a step's commit rewrites a small row and not the run's input.
leases = Table(
    "outlast_leases",
    metadata,
    _run_id(primary_key=True),
    Column("worker_id", Label),
    Column("fence", Label, nullable=False),
    Column("seq", BigInteger, nullable=False),
    # Set with `worker_id`. A trigger refuses a claim without it, which only an old release makes.
    Column("claimed_by", Label),
    Index("outlast_leases_by_worker", "worker_id"),
)


journal = Table(
    "outlast_journal",
    metadata,
    _run_id(primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("entry", JsonText, nullable=False),
)


events = Table(
    "outlast_events",
    metadata,
    _run_id(primary_key=True),
    Column("last_seq", BigInteger, primary_key=True),
    Column("batch", JsonText, nullable=False),
)


waits = Table(
    "outlast_waits",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", Label, nullable=False, unique=True),
    _run_id(),
    Column("kind", Label, nullable=False),
    Column("status", Label, nullable=False),
    Column("title", JsonText, nullable=False),
    Column("topic", Label),
    Column("token", Label),
    Column("payload", JsonText),
    Column("schema", JsonText),
    Column("answer", JsonText),
    Column("answered_by", JsonText),
    Column("reason", JsonText),
    Column("created_at", Moment, nullable=False),
    Column("expires_at", Moment),
    Column("closed_at", Moment),
    # Whether the workflow code has yet to receive the wait's outcome.
    Column("awaited", Boolean, nullable=False),
    Column("editable", JsonText),
    Column("audience", Label),
    # Whether a reply has shown the question to its conversation.
    Column("is_shown", Boolean),
    Column("exact", JsonText),
    Column("fallback", Label),
    Column("tenant", Label),
    Column("preview", JsonText),
    Column("policy", JsonText),
    # A copy of the policy's role, by which people find what they may decide.
    Column("role", Label),
    Column("approved_by", JsonText),
    Index("outlast_waits_by_role", "role", "tenant", "number"),
    Index("outlast_waits_by_opening", "status", "kind", "created_at"),
    Index("outlast_waits_by_closing", "closed_at"),
    Index("outlast_waits_by_run", "run_id", "awaited"),
    Index("outlast_waits_by_run_status", "run_id", "status"),
    Index("outlast_waits_by_status", "status", "number"),
    Index("outlast_waits_by_token", "token", "status"),
)


# In this table and the next, a tenant's token is stored with the tenant. See `hooks.address`.
hook_owners = Table(
    "outlast_hook_owners",
    metadata,
    Column("token", Label, primary_key=True),
    _run_id(),
    Index("outlast_hook_owners_by_run", "run_id"),
)


hook_values = Table(
    "outlast_hook_values",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("token", Label, nullable=False),
    Column("value", JsonText),
    Column("sent_by", JsonText),
    Column("expires_at", Moment, nullable=False),
    Column("exact", JsonText),
    # The last wait whose type rejected this value. It keeps that run from being warned twice.
    Column("passed_by", Label),
    # Which runs its sender may signal. Null means all.
    Column("reach", JsonText),
    *partitions.columns(),
    Index("outlast_hook_values_by_token", "token", "number"),
    # Otherwise SQLite could count up from the negative number that `hooks.give_back` inserts.
    sqlite_autoincrement=True,
)


schedules = Table(
    "outlast_schedules",
    metadata,
    Column("name", Label, primary_key=True),
    Column("workflow", Label, nullable=False),
    Column("input", JsonText),
    Column("cron", Label, nullable=False),
    Column("timezone", Label, nullable=False),
    Column("declared", Boolean, nullable=False),
    Column("next_at", Moment, nullable=False),
    Column("last_at", Moment),
    Column("last_run_id", Label),
    Column("last_error", JsonText),
    Column("paused", Boolean, nullable=False, server_default=false()),
    # A follow-up has no workflow and no cron expression, and has this instead.
    Column("follow_up", JsonText),
    Column("missed", JsonText),
    Column("exact_input", JsonText),
    Column("caller", JsonText),
    *partitions.columns(),
    Index("outlast_schedules_by_next", "next_at"),
)


# A place in a limit's queue, which becomes a permit when the limit is one on concurrency.
permits = Table(
    "outlast_permits",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("name", Label, nullable=False),
    _run_id(),
    # A step's id, or empty for the run itself.
    Column("holder", Label, nullable=False),
    Column("label", Prose, nullable=False),
    Column("capacity", Integer, nullable=False),
    Column("is_rate", Boolean, nullable=False),
    Column("place", Moment, nullable=False),
    Column("is_held", Boolean, nullable=False),
    # For a rate: whether its run has been woken, or will wake by itself, to take its turn.
    Column("is_called", Boolean, nullable=False),
    # Whether it is held while its run waits, so that the run's descendants may use it.
    Column("is_lent", Boolean, nullable=False),
    Index("outlast_permits_by_place", "name", "is_held", "place", "number"),
    Index("outlast_permits_by_run", "run_id", "holder", "name", unique=True),
)


# The turns that have been taken of a rate. Each counts until it expires.
turns = Table(
    "outlast_turns",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("name", Label, nullable=False),
    Column("amount", Integer, nullable=False),
    Column("expires_at", Moment, nullable=False),
    Index("outlast_turns_by_name", "name", "expires_at", "amount"),
)


workers = Table(
    "outlast_workers",
    metadata,
    Column("id", Label, primary_key=True),
    Column("programs", JsonText, nullable=False),
    Column("seen_at", Moment, nullable=False),
    Column("about", JsonText),
)

unknown_outcomes = Table(
    "outlast_unknown_outcomes",
    metadata,
    Column("number", Serial, primary_key=True),
    _run_id(),
    Column("step_id", Label, nullable=False),
    Column("call", JsonText, nullable=False),
    Column("status", Label, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("happened", Boolean),
    Column("result", JsonText),
    Column("exact", JsonText),
    Column("resolved_by", Prose),
    Column("resolved_at", Moment),
    Index("outlast_unknown_outcomes_by_step", "run_id", "step_id", unique=True),
    Index("outlast_unknown_outcomes_by_status", "status", "number"),
)

# The failures that a retry has taken out of the journal. Only people read them.
earlier_attempts = Table(
    "outlast_earlier_attempts",
    metadata,
    Column("number", Serial, primary_key=True),
    _run_id(),
    Column("entry", JsonText, nullable=False),
    Index("outlast_earlier_attempts_by_run", "run_id"),
)

# The searchable text of ended runs, by their numbers: FTS5 on SQLite, and pg_trgm on Postgres.
run_texts = sa.table("outlast_run_texts", sa.column("rowid", BigInteger), sa.column("text"))

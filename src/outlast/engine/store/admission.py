"""Queueing new runs: repeats, bursts, limits, and the backlog."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from outlast.core.callers import Caller, partition_of
from outlast.core.codec import Json
from outlast.core.errors import OutlastError, UsageError
from outlast.core.ids import digest
from outlast.core.journal import new_seed
from outlast.core.limits import BEHIND, DEBOUNCED, Burst, Limit
from outlast.core.runs import Link, QueueClass, Run, RunKind
from outlast.core.trials import Trial
from outlast.db import markers, partitions
from outlast.db.transaction import Tx
from outlast.durable.scope import current_step
from outlast.engine.store import concurrency, permits, runs
from outlast.engine.tables import leases
from outlast.engine.tables import runs as table

MERGED_FOR = timedelta(days=7)
"""For how long a repeat of a start that joined a burst is known as one."""

_ADD, _ADD_LEASE = table.insert(), leases.insert()
_INHERITED = ("is_reaction", "trial")
_MOMENT = timedelta(microseconds=1)

Row = dict[str, Any]


def _current_run_id() -> str | None:
    return step.origin.run_id if (step := current_step()) else None


@dataclass(frozen=True, kw_only=True)
class NewRun:
    """A request to queue a run. `request` is a digest that identifies repeats of the request."""

    id: str
    kind: RunKind
    name: str
    input: Json
    exact_input: Json = None
    request: str
    session_id: str | None = None
    parent_id: str | None = None
    forked_from: str | None = None
    link: Link | None = None
    key_id: str | None = None
    caller: Caller | None = None
    tenant: str | None = None
    """For a run with no caller. A child has the caller and the tenant of its parent."""
    concurrency_key: str | None = None
    folder: str | None = None
    pinned_to: str | None = None
    release: str | None = None
    """That of the code which has validated the input."""
    trial: Trial | None = None
    seed: str = field(default_factory=new_seed)
    epoch: datetime | None = None
    generation: int = 0
    priority: QueueClass | None = None
    """None stands for that of the parent, or else for normal."""
    limits: Sequence[Limit] = ()
    burst: Burst | None = None
    is_reaction: bool = False
    is_id_random: bool = False
    """If so, the request cannot be a repeat."""
    is_from_trial: bool = field(
        default_factory=lambda: bool((s := current_step()) and s.origin.trial)
    )
    started_by: str | None = field(default_factory=_current_run_id)
    """The run whose step starts this one, even if it is not the parent."""


@dataclass(frozen=True)
class Backlog:
    """How many runs of one tenant may be queued in each class, and how many held back."""

    queued: int
    held_back: int


def admit(tx: Tx, new: NewRun, now: datetime, backlog: Backlog | None = None) -> Run:
    """Queue a run. A repeat with the same id and request returns the existing run."""
    also = [each.name for each in (*new.limits[:1], new.burst) if each]
    concurrency.take_locks(tx, new.id, new.kind, new.parent_id, new.concurrency_key, also)
    repeated = None if new.is_id_random else runs.repeated(tx, new.id, new.request)
    if earlier := repeated or _merged(tx, new, now):
        return earlier
    row = _row(tx, new, now)
    if concurrency.enter(tx, new.kind, new.name, new.parent_id, new.concurrency_key):
        row |= {"behind": True, "wake_at": None, "held_back": None if new.session_id else BEHIND}
    _insert(tx, [(new, row)], now, backlog)
    return runs.get(tx, new.id) if new.limits else Run.model_validate(row)


def admit_many(
    tx: Tx, batch: Sequence[NewRun], now: datetime, backlog: Backlog | None
) -> list[str]:
    """Queue root runs of one workflow, in order, and return their ids."""
    if any(new.concurrency_key or new.burst for new in batch):  # Each depends on those before it.
        return [admit(tx, new, now, backlog).id for new in batch]
    names = {new.limits[0].name for new in batch if new.limits}
    concurrency.take_locks(tx, batch[0].id, "workflow", None, None, names)
    if runs.repeated(tx, batch[0].id, batch[0].request) is None:
        concurrency.enter(tx, "workflow", batch[0].name, None, None)
        moments = (now - (len(batch) - n) * _MOMENT for n in range(len(batch)))
        rows = [(new, _row(tx, new, at)) for new, at in zip(batch, moments, strict=True)]
        _insert(tx, rows, now, backlog)
    return [new.id for new in batch]


def _row(tx: Tx, new: NewRun, now: datetime) -> Row:
    above = runs.row_of(tx, new.parent_id, for_update=True) if new.parent_id else None
    parent = Run.model_validate(above) if above else None
    if parent and parent.finished:
        raise OutlastError("run_state_conflict", f"The run {new.parent_id} has already ended.")
    whose, priority = parent or new, new.priority or (parent.priority if parent else "normal")
    row = {name: value for name, value in vars(new).items() if name in table.c}
    row |= {"status": "queued", "behind": False, "created_at": now, "crashes": 0}
    row |= {"caller": whose.caller, **partitions.values(partition_of(whose.caller, whose.tenant))}
    row |= {"priority": priority, "rank": runs.RANKS[priority], "wake_at": now, "held_back": None}
    row["held_by"] = parent.held_by if parent and new.link == "attached" else None
    row["root_session_id"] = above and (above["root_session_id"] or above["session_id"])
    if cause := above or (new.started_by and runs.row_of(tx, new.started_by, only=_INHERITED)):
        row["is_reaction"] = new.is_reaction or cause["is_reaction"]
        row["trial"] = new.trial or cause["trial"]
        if (cause["trial"] or new.is_from_trial) and not (above and new.kind == "agent"):
            raise UsageError(f"An eval has no effects, so it cannot start '{new.name}'.")
    if new.folder and above:
        row["pinned_to"] = above["pinned_to"]
    if new.burst:
        row |= {"wake_at": _end_of(new.burst, now, now), "held_back": DEBOUNCED}
    elif new.limits:
        row |= {"wake_at": None, "held_back": new.limits[0].label}
    return row


def _insert(
    tx: Tx, batch: Sequence[tuple[NewRun, Row]], now: datetime, backlog: Backlog | None
) -> None:
    tx.defer(_ADD, [row for _, row in batch])
    tx.defer(_ADD_LEASE, [{"run_id": new.id, "fence": "", "seq": 0} for new, _ in batch])
    limited = [(row, new.limits[0]) for new, row in batch if new.limits and not new.burst]
    if limited := [(row, limit) for row, limit in limited if not row["behind"]]:
        permits.enqueue(tx, limited, now)
    new, row = batch[-1]
    if new.burst:
        markers.put(tx, f"burst {new.burst.name}", new.id, row["wake_at"])
    if backlog:
        _require_room(tx, row, backlog)


def _require_room(tx: Tx, row: Row, backlog: Backlog) -> None:
    """Count after inserting. Raising takes the new runs back."""
    is_held_back = row["held_back"] is not None
    most = backlog.held_back if is_held_back else backlog.queued
    asked = {"whose": row["tenant"], "kind": row["priority"], "most": most}
    if tx.scalar(_one_too_many(row["tenant"] is not None, is_held_back), asked):
        what = (
            "may be held back by limits"
            if is_held_back
            else f"of the class {row['priority']} may be queued"
        )
        whose = f" of the tenant {row['tenant']!r}" if row["tenant"] else ""
        problem = f"No more than {most:,} runs{whose} {what}. Try again soon, or add workers."
        raise OutlastError("backlog_full", problem, retry_after=5)


@functools.cache
def _one_too_many(has_tenant: bool, is_held_back: bool) -> sa.Select[Any]:
    whose = table.c.tenant == sa.bindparam("whose") if has_tenant else table.c.tenant.is_(None)
    in_class = table.c.held_back.is_(None) & (table.c.priority == sa.bindparam("kind"))
    queued = sa.select(sa.literal(1)).where(table.c.status == "queued", whose)
    alike = queued.where(table.c.held_back > "" if is_held_back else in_class)
    return alike.offset(sa.bindparam("most")).limit(1)


def _merged(tx: Tx, new: NewRun, now: datetime) -> Run | None:
    """Give the input to the run of a burst that has not ended, if there is one."""
    if new.burst is None:
        return None
    if earlier := runs.find(tx, markers.get(tx, joined := f"joined {digest(new.id)}", now) or ""):
        return earlier
    run_id = markers.get(tx, key := f"burst {new.burst.name}", now)
    run = runs.get(tx, run_id, for_update=True) if run_id and runs.find(tx, run_id) else None
    if run is None or run.held_back != DEBOUNCED or not run.wake_at or run.wake_at <= now:
        return None
    ends_at = _end_of(new.burst, run.created_at, now)
    runs.update(tx, run.id, input=new.input, exact_input=new.exact_input, wake_at=ends_at)
    markers.put(tx, key, run.id, ends_at)
    markers.put(tx, joined, run.id, now + MERGED_FOR)
    return runs.get(tx, run.id)


def _end_of(burst: Burst, began_at: datetime, now: datetime) -> datetime:
    return (
        min(now + burst.quiet, began_at + burst.max_wait) if burst.max_wait else now + burst.quiet
    )

"""The executor's two transactions: fetching a run's signals, and committing its progress.

Journal entries, events, waits, the run's status and what the commit hooks write change together or
not at all, so a crash at any moment leaves a run that can be replayed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from secrets import token_hex
from typing import Self

import sqlalchemy as sa

from outlast.core.codec import Encoded, Json
from outlast.core.events import Event, Notice, Progressed, RunEnded
from outlast.core.journal import Call, Entry, Origin, new_seed
from outlast.core.runs import FOR_PEOPLE, UNFINISHED, Progress, Run, RunError, RunStatus, Wait
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.engine import tables
from outlast.engine.run_hooks import Commit, CommitHook
from outlast.engine.store import (
    concurrency,
    holds,
    hooks,
    journal,
    permits,
    runs,
    unknown_outcomes,
    waits,
)
from outlast.engine.store.permits import PermitChanges
from outlast.engine.tables import leases

_PASS_FENCE = leases.update().where(
    leases.c.run_id == runs.RUN, leases.c.fence == sa.bindparam("known")
)
_TAKE_SIGNALS = (
    tables.runs.update()
    .where(tables.runs.c.id == runs.RUN)
    .values(wake_at=None, dispatched_for=None)
    .returning(tables.runs.c.cancelled_at, tables.runs.c.held_by)
)
_LET_GO = leases.update().where(leases.c.run_id == runs.RUN).values(worker_id=None)
_IS_AWAITED = sa.select(
    sa.or_(
        sa.exists().where(tables.waits.c.run_id == runs.RUN, waits.pending),
        waits.WATCHERS.exists(),
        sa.exists().where(tables.hook_owners.c.run_id == runs.RUN),
        sa.exists().where(concurrency.WITHIN, tables.runs.c.id != runs.RUN),
    )
)
"""Whether anything but a run's own row changes when it completes."""


class LeaseLost(Exception):
    """Another worker has the run now."""


@dataclass(frozen=True)
class Transition:
    """How a run leaves its worker: suspended, blocked, handed over or ended."""

    status: RunStatus
    wake_at: datetime | None = None
    retry_at: datetime | None = None
    output: Json = None
    exact: Json = None
    error: RunError | None = None
    next_input: Encoded | None = None
    """Set by `continue_as_new`."""
    held_back: str | None = None

    @property
    def final(self) -> bool:
        return self.status not in UNFINISHED


@dataclass
class CommitBatch:
    """The changes to one run that are stored in a single transaction."""

    entries: list[Entry] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    opened: list[tuple[Wait, Callable[[Encoded], Encoded]]] = field(default_factory=list)
    """New waits, each with the check for values that arrived early."""
    settled: list[str] = field(default_factory=list)
    """The ids of waits that the workflow code no longer awaits."""
    abandoned_hooks: list[str] = field(default_factory=list)
    """Hook waits that the code abandoned. A value that came too late is kept for the next wait."""
    passed_over: list[str] = field(default_factory=list)
    """Set by the commit: the reason why each rejected early value did not fit its hook."""
    unknown: list[Call] = field(default_factory=list)
    """The steps whose outcome has just turned out to be unknown."""
    applied: list[str] = field(default_factory=list)
    """The ids of the steps whose resolved outcome is among the entries."""
    permits: PermitChanges = field(default_factory=PermitChanges)
    columns: dict[str, object] = field(default_factory=dict)
    """The columns of the run's row to update, with their new values."""
    transition: Transition | None = None
    fence: str = field(default_factory=lambda: token_hex(8))
    ends_alone: bool = False
    """Set by the commit: the run has completed, and that has made no other run due."""

    def ending_in(self, transition: Transition | None) -> Self:
        """Have the run leave its worker with this commit, and add the event that says so."""
        self.transition = transition
        if transition and transition.final:
            status, output, error = transition.status, transition.output, transition.error
            self.events.append(RunEnded(status=status, output=output, error=error))
        elif transition and transition.next_input:
            self.events.append(Notice(level="info", message="The run continues as new."))
        elif transition and (error := transition.error):
            self.events.append(Notice(level="error", message=error.message, code=error.code))
        return self

    @property
    def suspends(self) -> bool:
        return self.transition is not None and self.transition.status == "waiting"

    @property
    def can_wait(self) -> bool:
        """Whether it holds nothing that a replay after a crash would not make again."""
        is_bare = not (self.entries or self.opened or self.settled or self.permits)
        return is_bare and "on_trial" not in self.columns

    @property
    def empty(self) -> bool:
        changes = (
            self.entries,
            self.events,
            self.opened,
            self.settled,
            self.columns,
            self.permits,
            self.transition,
        )
        return not any(changes)


@dataclass(frozen=True)
class Lease:
    """A worker's right to write to a run, with its next journal position and last event `seq`."""

    origin: Origin
    concurrency_key: str | None
    fence: str
    position: int
    seq: int
    has_permits: bool
    """Whether it may have rows in the limits' queues. If not, no statement is spent on them."""


@dataclass(frozen=True)
class Signals:
    """What has happened to a run from outside: closed waits, ended children, a cancel or a hold."""

    waits: list[Wait]
    children: dict[str, Run]
    cancelled_at: datetime | None
    held_by: str | None


def fetch_signals(
    tx: Tx, lease: Lease, now: datetime, *, open_too: bool = False, is_first: bool = False
) -> Signals:
    """Expire overdue waits, and return the run's signals.

    `open_too` includes its open waits. `is_first` is for a worker that has just claimed it.
    """
    run_id, table = lease.origin.run_id, tables.waits
    _pass_fence(tx, lease, lease.fence)
    run = tx.execute(_TAKE_SIGNALS, {"run": run_id}).one()
    awaited = (table.c.run_id == run_id) & table.c.awaited
    waits.close(tx, awaited & (table.c.expires_at <= now), "expired", table.c.expires_at)
    if is_first:  # Cancel waits opened inside steps: those steps ended with the previous worker.
        held = (table.c.run_id == run_id) & ~table.c.awaited & table.c.kind.in_(FOR_PEOPLE)
        waits.close(tx, held, "cancelled", now)
    found = waits.where(tx, awaited if open_too else awaited & ~waits.pending)
    ended = [w.token for w in found if w.kind == "child" and w.token and w.status == "answered"]
    return Signals(
        found, {child: runs.get(tx, child) for child in ended}, run.cancelled_at, run.held_by
    )


def commit(
    tx: Tx, lease: Lease, batch: CommitBatch, on_commit: Sequence[CommitHook], now: datetime
) -> bool:
    """Store a batch, and return whether the worker still holds the run."""
    run_id, transition = lease.origin.run_id, batch.transition
    keys = [hooks.lock_key(wait) for wait, _ in batch.opened if wait.token]
    if transition and transition.final:
        keys += [run_id, lease.concurrency_key or run_id]
    if lease.has_permits and (transition or batch.permits):
        keys += permits.lock_keys(tx, run_id, batch.permits.wanted.values())
    lock(tx, keys)
    _pass_fence(tx, lease, batch.fence)
    if columns := batch.columns | _progress_in(batch.events):
        runs.update(tx, run_id, **columns)
    if batch.permits:
        permits.apply(tx, run_id, batch.permits, now)
    ending = (transition.status, transition.error) if transition else (None, None)
    for hook in on_commit:
        hook(
            tx,
            Commit(lease.origin, lease.concurrency_key, batch.events, now, batch.unknown, *ending),
        )
    journal.append(tx, run_id, lease.position, batch.entries)
    journal.append_events(tx, run_id, batch.events)
    for call in batch.unknown:
        unknown_outcomes.add(tx, run_id, call, now)
    unknown_outcomes.move(tx, run_id, batch.applied, old="resolved", new="applied")
    waits.settle(tx, batch.settled, now)
    for wait_id in batch.abandoned_hooks:
        hooks.give_back(tx, wait_id, now)
    for wait, check in batch.opened:
        waits.add(tx, wait)
        if wait.kind == "hook":
            batch.passed_over += hooks.listen(tx, wait, check, now)
    if transition is None:
        return True
    if not transition.final:
        return not _pause(tx, lease, transition, now)
    batch.ends_alone = _end(tx, lease, transition, now)
    return False


def is_held_after(tx: Tx, run_id: str, batch: CommitBatch) -> bool:
    """Answer as `commit` would have, if the batch is stored and only the reply was lost."""
    row = tx.execute(leases.select().where(leases.c.run_id == run_id)).first()
    if row is None or row.fence != batch.fence:
        raise LeaseLost
    return row.worker_id is not None


def _progress_in(events: Sequence[Event]) -> dict[str, object]:
    last = next((event for event in reversed(events) if isinstance(event, Progressed)), None)
    return {"progress": last.model_dump(include={*Progress.model_fields})} if last else {}


def _pass_fence(tx: Tx, lease: Lease, fence: str) -> None:
    values = {"run": lease.origin.run_id, "known": lease.fence, "fence": fence, "seq": lease.seq}
    tx.require(_PASS_FENCE, values, otherwise=LeaseLost)


def _pause(tx: Tx, lease: Lease, transition: Transition, now: datetime) -> bool:
    """Let an unfinished run go, and return whether it has gone."""
    run_id = lease.origin.run_id
    signalled_at = runs.row_of(tx, run_id, for_update=True, only=["wake_at"])["wake_at"]
    if transition.status == "waiting" and signalled_at:
        return False  # Suspending now would only be followed by a replay.
    held_back = None if signalled_at else transition.held_back
    wake_at = signalled_at or transition.wake_at
    _let_go(tx, lease, transition, now, wake_at=wake_at, held_back=held_back, dispatched_for=None)
    if transition.next_input:
        _begin_generation(tx, lease.origin, transition.next_input)
    return True


def _end(tx: Tx, lease: Lease, transition: Transition, now: datetime) -> bool:
    """End a run, and return whether that has changed nothing else."""
    run_id, key = lease.origin.run_id, lease.concurrency_key
    is_alone = (
        transition.status == "completed"
        and not lease.has_permits
        and not tx.scalar(_IS_AWAITED, {"run": run_id, "concurrency_key": key})
    )
    ended = {"ended_at": now, "exact_output": transition.exact}
    _let_go(tx, lease, transition, now, wake_at=None, held_back=None, **ended)
    if is_alone:
        return True
    waits.cancel_all(tx, run_id, now)
    waits.close_on_child(tx, run_id, transition.status, now)
    hooks.release(tx, run_id)
    if transition.status == "cancelled":
        runs.cancel_family(tx, run_id, now)
    elif transition.status == "failed":
        holds.hold_children(tx, run_id, now)
        unknown_outcomes.reconsider(
            tx, run_id, transition.error.step_ids if transition.error else ()
        )
    if key:
        concurrency.pass_on(tx, key, now)
    return False


def _let_go(tx: Tx, lease: Lease, transition: Transition, now: datetime, **columns: object) -> None:
    run_id = lease.origin.run_id
    result = {name: getattr(transition, name) for name in ("status", "output", "error", "retry_at")}
    if lease.has_permits:
        runs.row_of(tx, run_id, for_update=True, only=["id"])
        permits.on_leaving(tx, run_id, transition.status, bool(transition.held_back), now)
    tx.defer(_LET_GO, {"run": run_id})
    runs.update(tx, run_id, on_trial=None, **result, **columns)


def _begin_generation(tx: Tx, origin: Origin, input: Encoded) -> None:
    """The new seed gives the generation its own idempotency keys, children and random numbers."""
    journal.replace(tx, origin.run_id, [])
    fresh = {"seed": new_seed(), "epoch": None, "generation": origin.generation + 1}
    runs.update(tx, origin.run_id, input=input.json, exact_input=input.exact, **fresh)

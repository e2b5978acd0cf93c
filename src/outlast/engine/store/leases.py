"""Which worker executes which run: heartbeats, and claiming and releasing runs.

A lease has a fence: a token that changes with every claim and every commit. Only the worker that
knows the current fence can write, so a worker that froze and was replaced can do no harm.
"""

import functools
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from secrets import token_hex
from typing import Any

import sqlalchemy as sa

from outlast.core.codec import Json
from outlast.db.database import Tx, database_time
from outlast.db.rows import put
from outlast.engine.store.runs import unfinished, wake_blocked
from outlast.engine.tables import leases, runs, workers

SEQ_GAP = 10_000
"""How many events a worker may show before it has stored them. A crash skips that many ids."""

SUSPECT = 2
"""After this many crashes with no progress, a run is a suspect. A worker takes one at a time."""

_NOW = sa.bindparam("now", type_=runs.c.wake_at.type)
_RUNS = sa.bindparam("runs", type_=runs.c.id.type, expanding=True)
_FIRST_WAKE = sa.select(sa.func.min(runs.c.wake_at))
_NEXT_WAKE = _FIRST_WAKE.where(runs.c.wake_at > _NOW)
_SIGNALLED = sa.select(leases.c.run_id).where(
    leases.c.worker_id == sa.bindparam("worker"),
    sa.select(runs.c.wake_at).where(runs.c.id == leases.c.run_id).scalar_subquery().is_not(None),
)
_VACANT = (
    sa.select(leases.c.run_id, leases.c.seq)
    .where(leases.c.run_id.in_(_RUNS), leases.c.worker_id.is_(None))
    .with_for_update(skip_locked=True)
)
_START = (
    runs.update()
    .where(runs.c.id.in_(_RUNS), runs.c.wake_at <= _NOW, unfinished)
    .values(status="running", wake_at=None, error=None)
    .returning(
        *runs.c[
            "id", "concurrency_key", "behind", "started_at", "crashes", "cancelled_at", "held_by"
        ]
    )
)
_TAKE = leases.update().where(leases.c.run_id.in_(_RUNS))


@dataclass(frozen=True)
class Claim:
    """A run that a worker has just leased, with the state that its executor starts from."""

    run_id: str
    fence: str
    seq: int
    concurrency_key: str | None
    behind: bool
    begun: bool
    crashes: int
    cancelled_at: datetime | None
    held_by: str | None


@dataclass(frozen=True)
class OtherWorker:
    id: str
    programs: list[str]
    silent_for: timedelta


@dataclass(frozen=True)
class Due:
    """The runs that need a worker's attention now, and when the next run will be due."""

    signalled: list[str]
    """Runs that this worker holds and that have new signals."""
    unclaimed: list[str]
    next_at: datetime | None


def due(
    tx: Tx,
    worker_id: str,
    now: datetime,
    limit: int,
    foreign: Collection[str],
    suspects: bool,
    folder: str | None = None,
    pinned_keys: Collection[str] = (),
) -> Due:
    """Find the runs that are due. `foreign` names programs that only other workers have."""
    if (first := tx.scalar(_FIRST_WAKE)) is None or first > now:
        return Due([], [], first)  # This is all that an idle worker does.
    wanted = {
        "now": now,
        "limit": limit,
        "foreign": [*foreign],
        "folder": folder,
        "pinned_keys": [*pinned_keys],
    }
    found = tx.execute(_unclaimed(folder is not None, suspects), wanted).all()
    trusted = [row.id for row in found if row.crashes < SUSPECT]
    return Due(
        signalled=list(tx.scalars(_SIGNALLED, {"worker": worker_id})),
        unclaimed=trusted + [row.id for row in found if row.crashes >= SUSPECT][:1],
        next_at=tx.scalar(_NEXT_WAKE, {"now": now}),
    )


@functools.cache
def _unclaimed(for_host: bool, suspects: bool) -> sa.Select[Any]:
    holder = sa.select(leases.c.worker_id).where(leases.c.run_id == runs.c.id).scalar_subquery()
    # A run with a folder needs a worker with that folder, unless the run is being cancelled.
    anywhere = runs.c.folder.is_(None) | runs.c.cancelled_at.is_not(None)
    is_served = runs.c.pinned_to.is_(None) | runs.c.pinned_to.in_(sa.bindparam("pinned_keys"))
    free = sa.select(runs.c.id, runs.c.crashes).where(
        runs.c.wake_at <= _NOW,
        holder.is_(None),
        (runs.c.kind + ":" + runs.c.name).not_in(sa.bindparam("foreign")),
        (runs.c.folder == sa.bindparam("folder")) & is_served if for_host else anywhere,
        sa.true() if suspects else runs.c.crashes < SUSPECT,
    )
    return free.order_by(runs.c.wake_at).limit(sa.bindparam("limit"))


def claim(tx: Tx, worker_id: str, run_ids: list[str], now: datetime) -> list[Claim]:
    """Lease each of these runs that is still due and that no other worker has taken."""
    seqs = {row.run_id: row.seq for row in tx.execute(_VACANT, {"runs": run_ids})}
    fence = token_hex(8)
    claims = [
        Claim(
            r.id,
            fence,
            seqs[r.id],
            r.concurrency_key,
            r.behind,
            bool(r.started_at),
            r.crashes,
            r.cancelled_at,
            r.held_by,
        )
        for r in tx.execute(_START, {"runs": [*seqs], "now": now})
    ]
    tx.execute(_TAKE, {"runs": [c.run_id for c in claims], "worker_id": worker_id, "fence": fence})
    return sorted(claims, key=lambda c: run_ids.index(c.run_id))


def heartbeat(tx: Tx, worker_id: str, programs: list[str], about: Json) -> list[OtherWorker]:
    """Record that this worker is alive, and return the other workers."""
    now = database_time(tx)
    alive = {"programs": programs, "seen_at": now, "about": about}
    put(tx, workers, {"id": worker_id, **alive})
    others = tx.execute(workers.select().where(workers.c.id != worker_id))
    return [OtherWorker(other.id, other.programs, now - other.seen_at) for other in others]


def recover(
    tx: Tx, worker_id: str, executing: Collection[str], dead: Collection[str], now: datetime
) -> None:
    """Requeue the runs of dead workers, and any that this worker holds but is not executing."""
    if dead:
        _forget(tx, dead, now)
    orphaned = (leases.c.worker_id > "") & leases.c.worker_id.not_in(sa.select(workers.c.id))
    dropped = (leases.c.worker_id == worker_id) & leases.c.run_id.not_in(executing)
    _release(tx, orphaned, now, crashed=True)
    _release(tx, dropped, now, crashed=True)


def retire(tx: Tx, worker_id: str, now: datetime) -> None:
    """Remove a worker that is shutting down cleanly, and queue the runs that it still held."""
    _forget(tx, [worker_id], now)
    _release(tx, leases.c.worker_id == worker_id, now, crashed=False)


def _forget(tx: Tx, worker_ids: Collection[str], now: datetime) -> None:
    gone = sa.select(workers.c.id).where(workers.c.id.in_(worker_ids))
    tx.execute(workers.delete().where(workers.c.id.in_(gone.with_for_update(skip_locked=True))))
    wake_blocked(tx, now)  # In a rolling deploy, this worker's old code may have blocked runs.


def _release(tx: Tx, which: sa.ColumnElement[bool], now: datetime, *, crashed: bool) -> None:
    # Skip locked rows: a frozen worker keeps its locks until the database ends its transaction.
    free = sa.select(leases.c.run_id).where(which).with_for_update(skip_locked=True)
    freed = leases.update().where(leases.c.run_id.in_(free))
    freed = freed.values(worker_id=None, fence="", seq=leases.c.seq + SEQ_GAP)
    if run_ids := tx.scalars(freed.returning(leases.c.run_id)).all():
        again = {"status": "queued", "wake_at": now, "crashes": runs.c.crashes + int(crashed)}
        tx.execute(runs.update().where(runs.c.id.in_(run_ids), unfinished).values(again))

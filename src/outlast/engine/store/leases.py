"""Which worker executes which run: heartbeats, and releasing the runs of dead workers.

A lease has a fence: a token that changes with every claim and every commit. Only the worker that
knows the current fence can write, so a worker that froze and was replaced can do no harm.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from outlast.core.codec import Json
from outlast.db.database import database_time
from outlast.db.rows import put
from outlast.db.schema import STORED_VERSION
from outlast.db.transaction import Tx
from outlast.engine.store.runs import unfinished, wake_blocked
from outlast.engine.tables import leases, runs, workers

SEQ_GAP = 10_000
"""How many events a worker may show before it has stored them. A crash skips that many ids."""

SUSPECT = 2
"""After this many crashes, a run is a suspect. See `engine/quarantine.py`."""

_OTHERS = workers.select().where(workers.c.id != sa.bindparam("worker"))
_ORPHANED = (leases.c.worker_id > "") & leases.c.worker_id.not_in(sa.select(workers.c.id))
_OWN_OR_ORPHANED = sa.select(leases.c.run_id, leases.c.worker_id, leases.c.fence).where(
    (leases.c.worker_id == sa.bindparam("worker")) | _ORPHANED
)


@dataclass(frozen=True)
class OtherWorker:
    id: str
    programs: list[str]
    silent_for: timedelta


def heartbeat(tx: Tx, worker_id: str, programs: list[str], about: Json) -> str:
    """Record that this worker is alive, and return the version of the database's schema."""
    alive = {"programs": programs, "seen_at": database_time(tx), "about": about}
    put(tx, workers, {"id": worker_id, **alive})
    return tx.execute(STORED_VERSION).scalar_one()


def other_workers(tx: Tx, worker_id: str) -> list[OtherWorker]:
    others = tx.execute(_OTHERS, {"worker": worker_id}).all()
    now = database_time(tx) if others else None
    return [OtherWorker(each.id, each.programs, now - each.seen_at) for each in others if now]


def is_held(tx: Tx, run_id: str) -> bool:
    return tx.scalar(sa.select(leases.c.worker_id).filter_by(run_id=run_id)) is not None


def note_crash_cause(tx: Tx, worker_id: str, cause: str | None) -> None:
    """Tell the next workers of this worker's runs why it has gone silent."""
    held = sa.select(leases.c.run_id).where(leases.c.worker_id == worker_id)
    tx.execute(runs.update().where(runs.c.id.in_(held)).values(crash_cause=cause))


def recover(
    tx: Tx,
    worker_id: str,
    is_executing: Callable[[str], bool],
    dead: Collection[str],
    now: datetime,
) -> int:
    """Requeue the runs of dead workers, and any that this worker holds but is not executing."""
    if dead:
        _forget(tx, dead, now)
    held = tx.execute(_OWN_OR_ORPHANED, {"worker": worker_id}).all()
    # Ask only after reading the leases, or a run that is admitted in between would look dropped.
    own = [(id, fence) for id, holder, fence in held if holder == worker_id]
    dropped = [(id, fence) for id, fence in own if not is_executing(id)]
    if not dropped and len(own) == len(held):
        return 0
    # With its fence, because the run may have ended its activation and been claimed again since.
    is_unchanged = sa.tuple_(leases.c.run_id, leases.c.fence).in_(dropped)
    is_dropped = (leases.c.worker_id == worker_id) & is_unchanged if dropped else sa.false()
    return _release(tx, _ORPHANED | is_dropped, now, crashed=True)


def retire(tx: Tx, worker_id: str, now: datetime) -> None:
    """Remove a worker that is shutting down cleanly, and queue the runs that it still held."""
    _forget(tx, [worker_id], now)
    _release(tx, leases.c.worker_id == worker_id, now, crashed=False)


def _forget(tx: Tx, worker_ids: Collection[str], now: datetime) -> None:
    gone = sa.select(workers.c.id).where(workers.c.id.in_(worker_ids))
    tx.execute(workers.delete().where(workers.c.id.in_(gone.with_for_update(skip_locked=True))))
    wake_blocked(tx, now)  # In a rolling deploy, this worker's old code may have blocked runs.


def _release(tx: Tx, which: sa.ColumnElement[bool], now: datetime, *, crashed: bool) -> int:
    # Skip locked rows: a frozen worker keeps its locks until the database ends its transaction.
    free = sa.select(leases.c.run_id).where(which).with_for_update(skip_locked=True)
    freed = leases.update().where(leases.c.run_id.in_(free))
    freed = freed.values(worker_id=None, fence="", seq=leases.c.seq + SEQ_GAP)
    if run_ids := tx.scalars(freed.returning(leases.c.run_id)).all():
        again: dict[str, object] = {"status": "queued", "wake_at": now, "on_trial": None}
        if crashed:  # A suspect that was only waiting for its trial cannot have been the cause.
            may_be_cause = (runs.c.crashes < SUSPECT) | runs.c.on_trial
            again["crashes"] = runs.c.crashes + sa.case((may_be_cause, 1), else_=0)
            again["crash_cause"] = sa.func.coalesce(runs.c.crash_cause, "")
        tx.execute(runs.update().where(runs.c.id.in_(run_ids), unfinished).values(again))
    return len(run_ids)

"""The outbox of the Temporal dispatcher: which due runs Temporal has yet to be told of.

`runs.wake_at` is the outbox, so no transaction that makes a run due has to know the dispatcher. A
process takes a run out before it tells Temporal, and may die in between. So a run that stays due is
taken again, each time after a longer pause. Temporal ignores a repeat of what it still has.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from outlast.core.runs import RunKind
from outlast.db.transaction import Tx
from outlast.engine.store.claims import NEEDS_NO_CODE
from outlast.engine.tables import dispatch_at, leases, may_wake, runs

AT_ONCE = 100
FIRST_PAUSE, LONGEST_PAUSE = timedelta(seconds=5), timedelta(minutes=5)


@dataclass(frozen=True)
class Dispatch:
    """What a dispatcher needs to know of a run."""

    id: str
    kind: RunKind
    name: str
    tenant: str | None
    rank: int
    wake_at: datetime | None
    is_dispatched: bool
    """Whether Temporal has been told of this `wake_at`."""
    is_pinned: bool
    """Whether it is for the worker of an editor, which does not use Temporal."""
    needs_no_code: bool
    holder: str | None
    fence: str

    def is_due(self, now: datetime) -> bool:
        """By this machine's clock, or by that of the machine which has dispatched it."""
        return self.wake_at is not None and (self.is_dispatched or self.wake_at <= now)


_IS_DISPATCHED = sa.case((runs.c.dispatched_for == runs.c.wake_at, True), else_=False)
_IS_DUE = may_wake & (dispatch_at <= sa.bindparam("now", type_=runs.c.wake_at.type))
_IDS = runs.c.id.in_(sa.bindparam("ids"))
_NEXT = sa.select(dispatch_at).where(may_wake).order_by(dispatch_at).limit(1)
_DESCRIBE = sa.select(
    *runs.c["id", "kind", "name", "tenant", "rank", "wake_at"],
    _IS_DISPATCHED,
    runs.c.folder.is_not(None) & runs.c.cancelled_at.is_(None),
    NEEDS_NO_CODE,
    *leases.c["worker_id", "fence"],
).where(_IDS, leases.c.run_id == runs.c.id)
_TURN = sa.func.row_number().over(partition_by=runs.c["rank", "tenant"], order_by=runs.c.wake_at)
# In the order in which they will execute, so that a large batch holds up nobody else's runs.
_FIRST = sa.select(runs.c.id).where(_IS_DUE).order_by(_IS_DISPATCHED, runs.c.rank, _TURN)
_LOCK = (
    sa.select(runs.c.id)
    .where(runs.c.id.in_(_FIRST.limit(AT_ONCE).correlate(None)), _IS_DUE)
    .with_for_update(skip_locked=True, key_share=True)
)
_MARK = runs.update().where(runs.c.id == sa.bindparam("run"))


def next_at(tx: Tx) -> datetime | None:
    found: datetime | None = tx.scalar(_NEXT)
    return found


def find(tx: Tx, run_id: str) -> Dispatch | None:
    row = tx.execute(_DESCRIBE, {"ids": [run_id]}).first()
    return row and Dispatch(*row)


def take(tx: Tx, now: datetime) -> list[Dispatch]:
    # Their leases are read only now, because a lease does not change hands while its run is locked.
    if not (ids := tx.scalars(_LOCK, {"now": now}).all()):
        return []
    taken = [Dispatch(*row) for row in tx.execute(_DESCRIBE, {"ids": ids})]
    marks = [
        {"run": run.id, "dispatched_for": run.wake_at, "redispatch_at": now + _pause(run, now)}
        for run in taken
    ]
    tx.defer(_MARK, marks)
    return taken


def give_back(tx: Tx, run_ids: Collection[str] | None) -> None:
    """Have these runs taken again at once. None stands for all."""
    which = runs.c.id.in_(run_ids) if run_ids is not None else may_wake
    told = sa.select(runs.c.id).where(which, runs.c.dispatched_for.is_not(None))
    free = told.with_for_update(skip_locked=True, key_share=True)
    tx.execute(runs.update().where(runs.c.id.in_(free)).values(dispatched_for=None))


def _pause(run: Dispatch, now: datetime) -> timedelta:
    if not (run.is_dispatched and run.wake_at):
        return FIRST_PAUSE
    return max(FIRST_PAUSE, min(3 * (now - run.wake_at), LONGEST_PAUSE))

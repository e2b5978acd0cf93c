"""The queue of each limit. A run or a step that is held back is a row here, and has no wake time.

Whoever frees a permit gives it to the first in the queue and wakes that run, so nothing polls. A
rate's turn is taken only by the run's own worker, as the work starts. The first in a rate's queue
wakes by itself when a turn comes back, and calls the next. Callers hold the locks of `lock_keys`.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from outlast.core import limits as kinds
from outlast.core.limits import Limit
from outlast.db import markers
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.engine.store import rates, runs
from outlast.engine.tables import permits
from outlast.engine.tables import runs as run_rows

RUN = ""
"""The holder of a run's own permit."""
CALLED_AT_ONCE = 100

_HEAD_START = {"chat": 20, "high": 10, "normal": 0, "low": -10}
"""Minutes by which a priority moves a run forward in a queue. So a low one's turn does come."""

_NAMED = permits.c.name == sa.bindparam("named")
_WAITING = _NAMED & (permits.c.is_held == sa.false())
_HELD = _NAMED & (permits.c.is_held == sa.true())
_FIRST = (
    permits.select()
    .where(_WAITING)
    .order_by(permits.c.place, permits.c.number)
    .limit(sa.bindparam("most"))
)
_COUNT_HELD = sa.select(sa.func.count()).where(_HELD)
_LENT = sa.select(permits.c.run_id, permits.c.number).where(_HELD, permits.c.is_lent)
_OF_RUN = permits.select().where(permits.c.run_id == runs.RUN)
_ADD = permits.insert()

Row = sa.Row[*tuple[Any, ...]]


@dataclass(frozen=True)
class HeldBack:
    label: str
    until: datetime | None = None
    """When to ask again, for the first in a rate's queue. The others are woken."""


@dataclass
class PermitChanges:
    """What one commit asks of the limits, by holder. Releases come first."""

    released: list[str] = field(default_factory=list)
    only: Collection[str] | None = None
    """After a claim, the holders that are still known. The permits of any other come back."""
    wanted: dict[str, Sequence[Limit]] = field(default_factory=dict)
    answers: dict[str, HeldBack | None] = field(default_factory=dict)
    """Set by the commit. None means that the holder may start."""

    def __bool__(self) -> bool:
        return bool(self.released or self.wanted or self.only is not None)


def lock_keys(tx: Tx, run_id: str, wanted: Iterable[Sequence[Limit]] = ()) -> list[str]:
    """The locks to take before any run's row, since passing a permit on wakes other runs."""
    if tx.dialect.name == "sqlite":
        return []
    own = [row.name.partition("/")[0] for row in _of_run(tx, run_id)]
    return [*own, *(limit.name for limits in wanted for limit in limits)]


def apply(tx: Tx, run_id: str, changes: PermitChanges, now: datetime) -> None:
    rows = _of_run(tx, run_id)
    known = changes.only
    gone = [r for r in rows if r.holder in changes.released or (known and r.holder not in known)]
    _remove(tx, gone, now)
    if changes.wanted:
        asker = _Asker(tx, run_id, now)
        changes.answers = {each: asker.ask(each, limits) for each, limits in changes.wanted.items()}


def enqueue(tx: Tx, new: Sequence[tuple[dict[str, Any], Limit]], now: datetime) -> None:
    """Put new runs in the queues of their first limits, and wake those whose turn it is."""
    named = [(run, limit, _name_for(tx, limit, run["parent_id"])) for run, limit in new]
    tx.execute(_ADD, [_row(run, RUN, limit, name) for run, limit, name in named])
    for name in dict.fromkeys(name for *_, name in named):
        pass_on(tx, name, now)


def on_leaving(tx: Tx, run_id: str, status: str, is_held_back: bool, now: datetime) -> None:
    """Free what a run does not need while no worker has it. No step of it is running."""

    def stays(row: Row) -> bool:
        if row.holder != RUN:  # Its turn would be wasted while the run itself cannot go on.
            return status == "waiting" or (status == "queued" and not is_held_back)
        return status == "queued" or (status in ("waiting", "blocked") and row.is_lent)

    _remove(tx, [row for row in _of_run(tx, run_id) if not stays(row)], now)


def lend(tx: Tx, run_id: str, step_id: str, now: datetime) -> None:
    """A step waits for a child. The child may need the permits of that step and of its run."""
    own = (permits.c.run_id == run_id) & permits.c.holder.in_([RUN, step_id]) & permits.c.is_held
    if tx.execute(permits.update().where(own).values(is_lent=True)).rowcount:
        waiting = sa.select(permits.c.run_id).where(
            permits.c.run_id.in_(runs.family(run_id)), ~permits.c.is_held
        )
        runs.wake(tx, run_rows.c.id.in_(waiting), now)


def pass_on(tx: Tx, name: str, now: datetime) -> None:
    """Give free permits to the first in a queue or, for a rate, call them."""
    if (head := tx.execute(_FIRST, {"named": name, "most": 1}).first()) is None:
        return
    if head.is_rate:
        room = min(max(rates.free(tx, name, head.capacity, now)[0], 1), CALLED_AT_ONCE)
    else:
        room = head.capacity - tx.execute(_COUNT_HELD, {"named": name}).scalar_one()
    first = tx.execute(_FIRST, {"named": name, "most": room}).all() if room > 0 else []
    for start in range(0, len(chosen := [row for row in first if not row.is_called]), 1_000):
        some = chosen[start : start + 1_000]
        these = permits.update().where(permits.c.number.in_([row.number for row in some]))
        tx.execute(these.values(is_called=True) if head.is_rate else these.values(is_held=True))
        runs.wake(tx, run_rows.c.id.in_({row.run_id for row in some}), now, held_back=None)


def wake_paused(tx: Tx, workflow: str) -> None:
    """Wake all that a pause has held back, in the order in which they were started."""
    named = permits.c.name == kinds.paused(workflow).name
    waiting = run_rows.c.id.in_(sa.select(permits.c.run_id).where(named)) & runs.unfinished
    tx.execute(
        run_rows.update().where(waiting).values(wake_at=run_rows.c.created_at, held_back=None)
    )
    tx.execute(permits.delete().where(named))


def wake_one_of_each(tx: Tx, now: datetime) -> None:
    """A deploy may have changed a limit. A queue learns of that when one of its runs asks again."""
    oldest = (
        sa.select(sa.func.min(permits.c.number)).where(~permits.c.is_held).group_by(permits.c.name)
    )
    asking = sa.select(permits.c.run_id).where(permits.c.number.in_(oldest) | permits.c.is_called)
    runs.wake(tx, run_rows.c.id.in_(asking), now)


def position(tx: Tx, run_id: str) -> tuple[str, int] | None:
    """Return the label of the limit that a run waits for, and how many are ahead of it."""
    for row in sorted(_of_run(tx, run_id), key=lambda row: row.number):
        if not row.is_held:
            return row.label, _ahead(tx, row, None)
    return None


def is_stuck(tx: Tx, run_id: str) -> bool:
    """Whether a run waits for a pause to end, or for permits that only waiting runs hold."""
    for row in _of_run(tx, run_id):
        if not row.is_held and not row.is_rate:
            holders = sa.select(permits.c.run_id).where(
                permits.c.name == row.name, permits.c.is_held
            )
            moving = run_rows.c.id.in_(holders) & run_rows.c.status.in_(("queued", "running"))
            return tx.scalar(sa.select(run_rows.c.id).where(moving).limit(1)) is None
    return False


class _Asker:
    """Asks for the limits of one run's holders, in one transaction."""

    def __init__(self, tx: Tx, run_id: str, now: datetime) -> None:
        self._tx, self._now = tx, now
        self._run = runs.row_of(tx, run_id, only=("id", "parent_id", "priority", "created_at"))

    def ask(self, holder: str, limits: Sequence[Limit]) -> HeldBack | None:
        """Pass each limit in turn. What was passed stays held while a later one is waited for."""
        tx = self._tx
        named = {_name_for(tx, limit, self._run["parent_id"]): limit for limit in limits}
        own = self._own(holder)
        _remove(tx, [row for name, row in own.items() if name not in named], self._now)
        for name, limit in named.items():
            if limit.capacity == 0 and not markers.get(tx, name):  # The pause has just ended.
                continue
            row = self._queued(holder, limit, name, own.get(name))
            if held_back := self._take_turn(row, limit) if limit.period else self._hold(row):
                if limit.capacity == 0:
                    _remove(tx, [each for each in own.values() if each.name != name], self._now)
                return held_back
        return None

    def _queued(self, holder: str, limit: Limit, name: str, row: Row | None) -> Row:
        new = _row(dict(self._run), holder, limit, name)
        if row is None:
            return self._tx.execute(_ADD.returning(permits), new).one()
        if row.capacity != new["capacity"]:  # A deploy has changed the limit, for all who wait.
            changed = {"capacity": new["capacity"], "label": limit.label}
            self._tx.execute(permits.update().where(permits.c.name == name).values(changed))
            pass_on(self._tx, name, self._now)
        return row

    def _hold(self, row: Row) -> HeldBack | None:
        if not row.is_held:
            pass_on(self._tx, row.name, self._now)
            if not self._tx.scalar(sa.select(permits.c.is_held).filter_by(number=row.number)):
                return HeldBack(row.label)
        return None

    def _take_turn(self, row: Row, limit: Limit) -> HeldBack | None:
        tx, now = self._tx, self._now
        assert limit.period
        left, first_back = rates.free(tx, row.name, limit.capacity, now)
        if (ahead := _ahead(tx, row, left + 1)) < left:
            rates.add(tx, row.name, now + limit.period)
            _remove(tx, [row], now)
            return None
        tx.execute(permits.update().filter_by(number=row.number).values(is_called=ahead == 0))
        return HeldBack(row.label, first_back if ahead == 0 else None)

    def _own(self, holder: str) -> dict[str, Row]:
        own = _OF_RUN.where(permits.c.holder == holder)
        return {row.name: row for row in self._tx.execute(own, {"run": self._run["id"]})}


def release_all(tx: Tx, run_id: str, now: datetime) -> None:
    lock(tx, lock_keys(tx, run_id))
    _remove(tx, _of_run(tx, run_id), now)


def _name_for(tx: Tx, limit: Limit, parent_id: str | None) -> str:
    """The descendants of a run that waits with its permit take turns with that permit.

    In the limit's own queue they could wait for ever, behind the run that waits for them.
    """
    name, ancestors = limit.name, None
    while parent_id and not limit.period and (lent := tx.execute(_LENT, {"named": name}).all()):
        ancestors = ancestors or {run.id for run in runs.lineage(tx, parent_id)}
        if (number := next((n for id, n in lent if id in ancestors), None)) is None:
            break
        name = f"{name}/{number}"
    return name


def _row(run: dict[str, Any], holder: str, limit: Limit, name: str) -> dict[str, Any]:
    return {
        "name": name,
        "run_id": run["id"],
        "holder": holder,
        "label": limit.label,
        "capacity": limit.capacity if name == limit.name else 1,
        "is_rate": limit.period is not None,
        "place": run["created_at"] - timedelta(minutes=_HEAD_START[run["priority"]]),
        "is_held": False,
        "is_called": False,
        "is_lent": limit.holds_while_waiting and holder == RUN,
    }


def _ahead(tx: Tx, row: Row, most: int | None) -> int:
    is_before = (permits.c.place < row.place) | (permits.c.number < row.number)
    before = sa.select(permits.c.number).where(_WAITING, permits.c.place <= row.place, is_before)
    counted = sa.select(sa.func.count()).select_from(before.limit(most).subquery())
    return tx.execute(counted, {"named": row.name}).scalar_one()


def _remove(tx: Tx, rows: Sequence[Row], now: datetime) -> None:
    if rows:
        tx.execute(permits.delete().where(permits.c.number.in_([row.number for row in rows])))
    for name in dict.fromkeys(row.name for row in rows):
        pass_on(tx, name, now)


def _of_run(tx: Tx, run_id: str) -> Sequence[Row]:
    return tx.execute(_OF_RUN, {"run": run_id}).all()

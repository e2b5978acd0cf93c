"""Holds runs that must not continue yet, because their parent failed or a backup was restored.

A held run is woken, so that a worker finds the hold and marks the run as blocked.
"""

from datetime import datetime

import sqlalchemy as sa

from outlast.core.runs import Run
from outlast.db.transaction import Tx
from outlast.engine import tables
from outlast.engine.store import runs

_table = tables.runs


def hold_children(tx: Tx, parent_id: str, now: datetime) -> None:
    _hold(tx, _table.c.id.in_(runs.family(parent_id, _table.c.link == "attached")), parent_id, now)


def hold_all(tx: Tx, by: str, now: datetime) -> None:
    _hold(tx, sa.true(), by, now)


def held_by(tx: Tx, holder: str) -> list[str]:
    """Return the ids of the unfinished runs that `holder` holds, oldest first."""
    held = sa.select(_table.c.id).where(_table.c.held_by == holder, runs.unfinished)
    return [*tx.scalars(held.order_by(_table.c.number))]


def release_children(tx: Tx, parent_id: str, now: datetime) -> None:
    _release(tx, _held_by(parent_id), now)


def release_run(tx: Tx, run: Run, now: datetime) -> None:
    """Release a run, and its descendants that are held for the same reason."""
    _release(tx, _table.c.id.in_(runs.family(run.id)) & (_table.c.held_by == run.held_by), now)
    runs.record_action(tx, "run.released", run.name, run.id)


def cancel(tx: Tx, run_id: str, now: datetime) -> Run:
    """Cancel a run. A failed run that holds children can be cancelled too, along with them."""
    run = runs.get(tx, run_id, for_update=True)
    if run.status != "failed" or not tx.scalar(sa.select(_table.c.id).where(_held_by(run_id))):
        return runs.cancel(tx, run_id, now)
    runs.wake(tx, _held_by(run_id) & _table.c.cancelled_at.is_(None), now, cancelled_at=now)
    runs.update(tx, run_id, status="cancelled", cancelled_at=now)
    runs.record_action(tx, "run.cancelled", run.name, run_id)
    return runs.get(tx, run_id)


def _held_by(run_id: str) -> sa.ColumnElement[bool]:
    return _table.c.id.in_(runs.family(run_id)) & (_table.c.held_by == run_id) & runs.unfinished


def _hold(tx: Tx, which: sa.ColumnElement[bool], by: str, now: datetime) -> None:
    _set_holder(tx, which & _table.c.held_by.is_(None), by, now)


def _release(tx: Tx, which: sa.ColumnElement[bool], now: datetime) -> None:
    _set_holder(tx, which & _table.c.held_by.is_not(None), None, now)


def _set_holder(tx: Tx, which: sa.ColumnElement[bool], by: str | None, now: datetime) -> None:
    runs.wake(tx, which & ~_table.c.behind, now, held_by=by)
    tx.execute(_table.update().where(which, _table.c.behind, runs.unfinished).values(held_by=by))

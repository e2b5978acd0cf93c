"""Working out why a run is or is not moving."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from outlast.core.reasons import Reason
from outlast.core.runs import FOR_PEOPLE, RESTORE, Run, Wait
from outlast.db.database import database_time
from outlast.db.transaction import Tx
from outlast.engine import tables
from outlast.engine.store import concurrency, permits, runs, stats, stop_conditions, waits
from outlast.engine.store.stats import QueueOf


@dataclass(frozen=True)
class Diagnosis:
    """A run, and the reason for its current status."""

    run: Run
    reason: Reason
    waits: list[Wait]
    """The open waits of the run and its descendants."""
    is_family_finished: bool


def diagnose(tx: Tx, run_id: str, lease: timedelta, queue_of: QueueOf, now: datetime) -> Diagnosis:
    tx.take_snapshot()  # Or a run could be shown as running, with the reason why it waits.
    row = runs.row_of(tx, run_id)
    run = Run.model_validate(row)
    pending = waits.where(tx, waits.pending, tables.waits.c.run_id.in_(runs.family(run_id)))
    is_due = (run.status != "waiting" and not run.held_back) or (
        run.wake_at is not None and run.wake_at <= now
    )
    if run.finished:
        reason = Reason(kind="ended")
    elif run.status == "blocked" and run.held_by:
        reason = Reason(kind="held", run_id=None if run.held_by == RESTORE else run.held_by)
    elif run.status == "blocked":
        reason = Reason(kind="code_changed", step=run.error.changed_step if run.error else None)
    elif (is_due or row["behind"]) and not has_worker(tx, lease):
        reason = Reason(kind="no_worker")
    elif is_due and (queue := _unserved_queue(tx, row, lease, queue_of)):
        reason = Reason(kind="no_worker", queue=queue)
    elif row["cancelled_at"]:
        reason = Reason(kind="stopping")
    elif row["behind"]:
        key = row["concurrency_key"]
        ahead = concurrency.ahead(tx, key, row["number"])
        reason = Reason(kind="behind", run_id=concurrency.holder(tx, key), ahead=ahead)
    elif run.held_back and not is_due and not any(wait.kind in FOR_PEOPLE for wait in pending):
        limit, ahead = permits.position(tx, run_id) or (run.held_back, 0)
        reason = Reason(kind="held_back", limit=limit, ahead=ahead)
    else:
        reason = _from_waits(tx, run, pending)
    is_resting = stop_conditions.resting(tx, run_id, now)
    is_finished = run.finished and not runs.unfinished_in_family(tx, run_id)
    reason = reason.model_copy(update={"is_resting": is_resting})
    return Diagnosis(run, reason, pending, is_finished)


def has_worker(tx: Tx, lease: timedelta) -> bool:
    last_seen = tx.scalar(sa.select(sa.func.max(tables.workers.c.seen_at)))
    return last_seen is not None and database_time(tx) - last_seen < lease


def _unserved_queue(tx: Tx, row: sa.RowMapping, lease: timedelta, queue_of: QueueOf) -> str | None:
    if row["folder"] or row["status"] == "running":
        return None
    queue = queue_of(row["kind"], row["name"])
    return None if any(each.serves(queue) for each in stats.workers(tx, lease)) else queue


def _from_waits(tx: Tx, run: Run, pending: list[Wait]) -> Reason:
    own = [wait for wait in pending if wait.run_id == run.id]
    needs_child = any(wait.kind == "child" for wait in own)
    for wait in pending if needs_child else own:
        if wait.kind in FOR_PEOPLE:
            return Reason(kind="needs_person", wait_id=wait.id)
    if needs_child and (blocked := _blocked_descendant(tx, run.id)):
        return Reason(kind="child_blocked", run_id=blocked)
    if run.status == "queued":
        return Reason(kind="queued")
    if run.outcome == "retrying":
        return Reason(kind="retrying")
    if not own:
        return Reason(kind="working")
    wait = min(own, key=lambda w: (w.kind == "timer", w.expires_at or w.created_at))
    if wait.kind == "child":
        return Reason(kind="child", run_id=wait.token, wait_id=wait.id)
    return Reason(kind="sleeping" if wait.kind == "timer" else "hook", wait_id=wait.id)


def _blocked_descendant(tx: Tx, run_id: str) -> str | None:
    table = tables.runs
    blocked = sa.select(table.c.id).where(table.c.id.in_(runs.family(run_id)))
    found: str | None = tx.scalar(blocked.where(table.c.status == "blocked").limit(1))
    return found

"""What an operator can do to runs that have stopped: revive, fork and prune them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from outlast.core.budgets import SPENT
from outlast.core.errors import OutlastError
from outlast.core.ids import wait_id
from outlast.core.journal import Entry, Failed
from outlast.core.runs import FOR_PEOPLE, Run
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.engine import tables
from outlast.engine.run_hooks import Cleanup, DeleteHook
from outlast.engine.store import (
    admission,
    concurrency,
    holds,
    journal,
    permits,
    run_search,
    runs,
    unknown_outcomes,
)
from outlast.engine.store.waits import close_on_child

PRUNE_BATCH = 200


@dataclass(frozen=True)
class Reset:
    """A failed run's new journal, and what has been taken out of the old one."""

    entries: Sequence[Entry]
    removed: Sequence[Failed]
    void_waits: Collection[str]


def require_latest(tx: Tx, run: Run) -> None:
    """Raise unless the run is the latest in its session.

    Resuming an earlier run would hide the session's later messages from the model.
    """
    if run.session_id is not None and run.parent_id is None:
        equal = {"name": run.name, "session_id": run.session_id}
        if runs.search(tx, equal, [runs.top_level], None, 1).data[0].id != run.id:
            problem = (
                f"The session of the run {run.id} has moved on. Send it a new message instead."
            )
            raise OutlastError("run_state_conflict", problem)


def failed_children(tx: Tx, run_id: str, call_ids: Collection[str]) -> list[str]:
    """The failed runs for which these calls waited, in workflow code or inside a step."""
    waits, table = tables.waits, tables.runs
    joins = sa.select(waits.c.id, waits.c.token).where(
        waits.c.run_id == run_id, waits.c.token == table.c.id, table.c.status == "failed"
    )
    found = (
        child
        for id, child in tx.execute(joins.where(waits.c.kind == "child"))
        if any(id in (wait_id(run_id, call), wait_id(run_id, call + child)) for call in call_ids)
    )
    return list(dict.fromkeys(found))


def children_out_of_budget(tx: Tx, run_id: str) -> list[str]:
    """The children that have failed because a budget was spent, their own or a descendant's."""
    table = tables.runs
    rows = sa.select(table.c.id, table.c.error).filter_by(parent_id=run_id, status="failed")
    return [
        id
        for id, error in tx.execute(rows.order_by(table.c.number)).all()
        if error["code"] in SPENT
        or {*failed_children(tx, id, error["step_ids"])} & {*children_out_of_budget(tx, id)}
    ]


def failed_with(tx: Tx, child: Run) -> list[str]:
    """Return the ancestors that have failed because this run has, the nearest first."""
    parent = runs.get(tx, child.parent_id) if child.parent_id else None
    if parent is None or parent.status != "failed" or parent.error is None:
        return []
    if failed_children(tx, parent.id, parent.error.step_ids) != [child.id]:
        return []
    return [parent.id, *failed_with(tx, parent)]


def revive(tx: Tx, failed: Run, reset: Reset, now: datetime) -> Run:
    """Queue a failed run again, with a journal from which its failure has been removed."""
    concurrency_key = runs.row_of(tx, failed.id)["concurrency_key"]
    concurrency.take_locks(tx, failed.id, failed.kind, failed.parent_id, concurrency_key)
    present = runs.get(tx, failed.id, for_update=True)
    if (present.status, present.ended_at) != (failed.status, failed.ended_at):
        raise OutlastError(
            "run_state_conflict", f"The run {failed.id} was just retried or cancelled."
        )
    behind = concurrency.enter(tx, failed.kind, failed.name, failed.parent_id, concurrency_key)
    journal.replace(tx, failed.id, reset.entries, reset.removed)
    step_ids, void_waits = {failure.call.id for failure in reset.removed}, reset.void_waits
    unknown_outcomes.move(tx, failed.id, step_ids, old="resolved", new="applied")
    unknown_outcomes.move(tx, failed.id, step_ids, old="open", new="recorded")
    waits = tables.waits
    # Keep a person's answer that the code never received. The other waits open again.
    undelivered = (waits.c.status == "answered") & waits.c.kind.in_(FOR_PEOPLE)
    tx.execute(waits.delete().where(waits.c.id.in_(void_waits), ~undelivered))
    tx.execute(waits.update().where(waits.c.id.in_(void_waits)).values(awaited=True))
    watching = (waits.c.kind == "child") & (waits.c.token == failed.id) & waits.c.awaited
    reopen = waits.update().where(watching, waits.c.status == "answered")
    tx.execute(reopen.values(status="pending", answer=None, closed_at=None))
    queued = {
        "status": "queued",
        "crashes": 0,
        "behind": behind,
        "wake_at": None if behind else now,
    }
    cleared = dict.fromkeys(
        ("error", "ended_at", "held_by", "suspect_steps", "crash_cause", "dismissed_at")
    )
    tx.execute(tables.runs.update().where(tables.runs.c.id == failed.id).values(queued | cleared))
    holds.release_children(tx, failed.id, now)
    runs.record_action(tx, "run.retried", failed.name, failed.id)
    return runs.get(tx, failed.id)


def fork(tx: Tx, new: admission.NewRun, entries: Sequence[Entry], now: datetime) -> Run:
    run = admission.admit(tx, new, now)
    journal.append(tx, run.id, 0, entries)
    runs.record_action(tx, "run.forked", run.name, run.id)
    return run


def prune(
    tx: Tx, before: datetime, after: int, on_delete: Sequence[DeleteHook], dry_run: bool
) -> tuple[int, list[Cleanup], int | None]:
    """Delete one batch of root runs, with their descendants, that all ended before a time.

    Returns the number of runs, the clean-ups to run, and the `after` for the next batch, if any.
    """
    table, waits = tables.runs, tables.waits
    old_roots = sa.select(table.c.number, table.c.id).where(
        table.c.parent_id.is_(None), table.c.ended_at < before, table.c.number > after
    )
    roots = tx.execute(old_roots.order_by(table.c.number).limit(PRUNE_BATCH)).all()
    count, cleanups = 0, list[Cleanup]()
    for root in roots:
        family = sa.select(table.c.id, table.c.ended_at).where(table.c.id.in_(runs.family(root.id)))
        members = tx.execute(family.with_for_update()).all()
        needed = (
            sa.select(waits.c.id)
            .where(
                waits.c.kind == "child", waits.c.awaited, waits.c.token.in_(runs.family(root.id))
            )
            .where(waits.c.run_id == table.c.id, runs.unfinished)
        )
        if any(m.ended_at is None or m.ended_at >= before for m in members) or tx.scalar(needed):
            continue
        count += len(members)
        if not dry_run:
            cleanups += erase_family(tx, root.id, on_delete)
    return count, cleanups, roots[-1].number if len(roots) == PRUNE_BATCH else None


def abort(tx: Tx, run_id: str, now: datetime) -> None:
    """End a run without its code's consent, just before it is deleted in the same transaction."""
    key = runs.row_of(tx, run_id, only=["concurrency_key"])["concurrency_key"]
    lock(tx, [run_id, key or run_id])
    permits.release_all(tx, run_id, now)
    runs.update(tx, run_id, status="cancelled", ended_at=now, wake_at=None)
    close_on_child(tx, run_id, "cancelled", now)
    if key:
        concurrency.pass_on(tx, key, now)


def erase_family(tx: Tx, root_id: str, on_delete: Sequence[DeleteHook]) -> list[Cleanup]:
    """Delete a run, its descendants, and whatever the features keep for them."""
    cleanups = [hook(tx, root_id) for hook in on_delete]
    in_family = tables.runs.c.id.in_(runs.family(root_id))
    run_search.forget(tx, sa.select(tables.runs.c.number).where(in_family))
    tx.execute(tables.runs.delete().where(in_family))
    return cleanups

"""Making a run go on that has failed, is blocked or is held."""

import itertools
from datetime import datetime

from outlast.core.budgets import SPENT
from outlast.core.errors import OutlastError
from outlast.core.ids import wait_id
from outlast.core.journal import Cancelled, Entry, Failed, History, Patched
from outlast.core.runs import RESTORE, Run
from outlast.core.timeline import timeline
from outlast.db.transaction import Tx
from outlast.engine import history_reset
from outlast.engine.context import EngineContext
from outlast.engine.handover import on_own_code
from outlast.engine.store import holds, journal, run_admin, runs


async def retry(context: EngineContext, run_id: str, *, may_repeat: bool) -> Run:
    """Resume a run from where it failed or is blocked. A failed child is retried first."""
    database, now = context.database, context.clock.now()
    run = await database.read(runs.get, run_id)
    if run.status == "failed" and run.error:
        return await _repeat(context, run, run.error.step_ids, may_repeat)
    if run.finished or not (run.held_by or run.status == "blocked"):
        problem = f"The run {run_id} is {run.status}. Only a failed or blocked one is retried."
        raise OutlastError("run_state_conflict", problem)
    if run.held_by == RESTORE and not may_repeat:
        raise _may_be_repeated(run, "may have gone on after its backup was made")
    run = await database.write(_wake, run, now)
    context.announce()
    return run


def _wake(tx: Tx, run: Run, now: datetime) -> Run:
    if run.held_by:
        holds.release_run(tx, run, now)
    else:
        runs.signal(tx, run.id, now)
    return runs.get(tx, run.id)


async def revive(context: EngineContext, run: Run, old: History, entries: list[Entry]) -> Run:
    """Queue a failed run again with a new journal."""
    kept = {e.call.id for e in entries if not isinstance(e, Cancelled | Patched)}
    void = [row for row in timeline(old.journal) if row.id not in kept and row.kind != "step"]
    surviving = {id(getattr(entry, "outcome", entry)) for entry in entries}
    removed = [e for e in old.journal if isinstance(e, Failed) and id(e) not in surviving]
    reset = run_admin.Reset(entries, removed, [wait_id(run.id, row.id) for row in void])
    queued = await context.database.write(run_admin.revive, run, reset, context.clock.now())
    context.announce()
    return queued


async def _repeat(context: EngineContext, run: Run, failed: list[str], may_repeat: bool) -> Run:
    read = context.database.read
    await read(run_admin.require_latest, run)
    history = await read(journal.history, run.id, context.clock.now())
    if not may_repeat and (name := history_reset.unknown_outcome(run, history)):
        raise _may_be_repeated(run, f"does not know whether '{name}' had its effect")
    spent = await read(run_admin.children_out_of_budget, run.id)
    failed = [*failed, *_also_out_of_budget(history, failed, spent)]
    history, entries = await _without(context, run.id, history, failed)
    seen = {
        e.call.input.get("run_id")
        for e in entries
        if isinstance(e, Failed) and e.call.kind == "child"
    }
    blamed = await read(run_admin.failed_children, run.id, failed)
    for child_id in dict.fromkeys([*blamed, *(id for id in spent if id not in seen)]):
        await retry(context, child_id, may_repeat=may_repeat)
    return await revive(context, run, history, entries)


@on_own_code
async def _without(
    context: EngineContext, run_id: str, history: History, failed: list[str]
) -> tuple[History, list[Entry]]:
    """The history comes back too, because `revive` finds the entries in it by their identity."""
    program = context.program(history.origin.kind, history.origin.name)
    return history, await history_reset.without(program, history, failed, uncancel=False)


def _also_out_of_budget(history: History, failed: list[str], children: list[str]) -> list[str]:
    """A spent budget stops all the calls in flight, but only the first is blamed."""
    failures = (e for e in history.journal if isinstance(e, Failed))
    since = itertools.dropwhile(lambda failure: failure.call.id not in failed, failures)
    return [
        each.call.id
        for each in since
        if each.error.fields.get("code") in SPENT
        or (each.call.kind == "child" and each.call.input.get("run_id") in children)
    ]


def _may_be_repeated(run: Run, doubt: str) -> OutlastError:
    resolve = "" if run.held_by else "Say what happened with `outlast runs resolve`, or "
    return OutlastError(
        "outcome_unknown",
        f"The run {run.id} {doubt}, so a retry could do something twice. Check first. "
        f"{resolve}{'retry' if resolve else 'Then retry'} it with may_repeat (--may-repeat).",
    )

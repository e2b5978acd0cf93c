"""Settling an unknown outcome, by an operator's word or by a result that arrives late.

It changes the step only if the code has not seen the `OutcomeUnknown` yet, or if the run failed
with it. Otherwise the code has acted on it, so it is recorded and the history stays as it is.
"""

import contextlib
import functools
from collections.abc import Collection, Sequence
from typing import Any

from outlast.core.codec import Codec, Encoded, Json
from outlast.core.errors import OutlastError
from outlast.core.journal import (
    STEP_KINDS,
    Completed,
    Entry,
    Failed,
    History,
    Origin,
    Outcome,
    Started,
)
from outlast.core.runs import Run
from outlast.core.timeline import timeline
from outlast.core.unknown_outcomes import LATE, UnknownOutcome
from outlast.db.paging import MAX_PAGE
from outlast.db.transaction import Tx
from outlast.durable.commands import RunStep
from outlast.durable.replay import replay
from outlast.engine import history_reset, recovery
from outlast.engine.context import EngineContext
from outlast.engine.handover import on_own_code
from outlast.engine.problems import retrying
from outlast.engine.store import journal, leases, run_admin, runs, unknown_outcomes

NOT_GIVEN: Any = object()


async def resolve(
    context: EngineContext, run_id: str, step: int | str, result: object, happened: bool, by: str
) -> UnknownOutcome:
    """`step` is a position in the run's list of steps, or a step's id."""
    if not happened and result is not NOT_GIVEN:
        raise OutlastError("request_invalid", "A step that did not happen has no result.")
    read, now = context.database.read, context.clock.now()
    run, history = await read(runs.get, run_id), await read(journal.history, run_id, now)
    item = await _unresolved(context, run, history, step)
    given = None if result is NOT_GIVEN else Codec[Json](Json, "The result").encode(result)
    stored = (
        await _accepted(context, run_id, history, item.step_id, given)
        if happened
        else Encoded(None)
    )
    learnt = {"happened": happened, "result": stored.json, "exact": stored.exact}
    item = item.model_copy(update={**learnt, "resolved_by": by, "resolved_at": now})
    if not await context.database.write(unknown_outcomes.resolve, item, run.name):
        raise OutlastError(
            "run_state_conflict", f"The step '{item.call.name}' has just been resolved."
        )
    await _apply(context, item)
    return await read(unknown_outcomes.find, run_id, item.step_id) or item


async def store_late_results(
    context: EngineContext, origin: Origin, entries: Sequence[Entry], marked: Collection[str]
) -> None:
    """For a worker that has lost a run: store how the run's `once` steps ended here."""
    for entry in entries:
        is_known = isinstance(entry, Completed) or (
            isinstance(entry, Failed) and not entry.is_in_doubt
        )
        if isinstance(entry, Completed | Failed) and is_known and entry.call.id in marked:
            item = _late(origin.run_id, entry)
            store = functools.partial(
                context.database.write, unknown_outcomes.resolve, item, origin.name
            )
            if await retrying(context.problems, store):
                with contextlib.suppress(OutlastError):  # A worker's `apply_resolved` tries again.
                    await _apply(context, item)


async def apply_resolved(context: EngineContext, foreign: Collection[str]) -> None:
    """Finish what could not be applied at once, as when the run was still on its way to failing."""
    found = await context.database.read(unknown_outcomes.search, "resolved", None, None, MAX_PAGE)
    for item in found.data:
        run = await context.database.read(runs.get, item.run_id)
        if f"{run.kind}:{run.name}" not in foreign:
            with contextlib.suppress(OutlastError):  # It is tried again, perhaps after a deploy.
                await _apply(context, item)


def _late(run_id: str, outcome: Completed | Failed) -> UnknownOutcome:
    item = _item(run_id, outcome).model_copy(
        update={"resolved_by": LATE, "resolved_at": outcome.at}
    )
    if isinstance(outcome, Completed):
        return item.model_copy(
            update={"happened": True, "result": outcome.value, "exact": outcome.exact}
        )
    if outcome.retry_at:
        return item.model_copy(update={"happened": False})
    return item.model_copy(update={"result": outcome.error.model_dump()})


def _item(run_id: str, entry: Started | Completed | Failed) -> UnknownOutcome:
    call = entry.call
    return UnknownOutcome(
        run_id=run_id, step_id=call.id, call=call, status="open", created_at=entry.at
    )


async def _unresolved(
    context: EngineContext, run: Run, history: History, step: int | str
) -> UnknownOutcome:
    ids = {row.position: row.id for row in timeline(history.journal)}
    if (step_id := step if isinstance(step, str) else ids.get(step)) is None:
        raise OutlastError("step_not_found", f"The run {run.id} has no step {step}.")
    if item := await context.database.read(unknown_outcomes.find, run.id, step_id):
        if item.status == "open":
            return item
        problem = (
            f"The step '{item.call.name}' has been resolved by {item.resolved_by or 'a retry'}."
        )
        raise OutlastError("run_state_conflict", problem)
    last = _last_entry(history, step_id)
    is_cut_off = isinstance(last, Started) and run.status in ("queued", "blocked")
    is_cut_off = is_cut_off and not await context.database.read(leases.is_held, run.id)
    is_in_doubt = isinstance(last, Failed) and last.is_in_doubt and not last.retry_at
    if last and last.call.kind in STEP_KINDS and (is_cut_off or is_in_doubt):
        return _item(run.id, last)
    raise OutlastError("run_state_conflict", f"The outcome of step {step!s:.200} is not unknown.")


@on_own_code
async def _accepted(
    context: EngineContext, run_id: str, history: History, step_id: str, given: Json
) -> Encoded:
    """Validate a result against the step's return hint, which only its code knows."""
    if (position := history_reset.last_position(history, step_id)) < 0:
        return Encoded(given)  # It is of an earlier generation, so no code will get it.
    before = [
        *history.journal[:position],
        *(e for e in history.journal[position:] if e.type == "patched"),
    ]
    program = context.program(history.origin.kind, history.origin.name)
    for command in await replay(program, history.model_copy(update={"journal": before})):
        if isinstance(command, RunStep) and command.id == step_id:
            return command.accept(given)
    return Encoded(given)  # The code had stopped waiting for it.


async def _apply(context: EngineContext, item: UnknownOutcome) -> None:
    read = context.database.read
    # In this order: a run that has failed by now has its failure in the history.
    run = await read(runs.get, item.run_id)
    history = await read(journal.history, run.id, context.clock.now())
    last = _last_entry(history, item.step_id)
    if not run.finished and (isinstance(last, Started) or getattr(last, "retry_at", None)):
        return  # The run's worker applies it when it finds the step cut off.
    is_cause = run.status == "failed" and run.error and item.step_id in run.error.step_ids
    if (
        isinstance(last, Failed)
        and last.is_in_doubt
        and is_cause
        and await _may_go_on(context, run)
    ):
        outcome = item.as_outcome(last.at, last.attempt)
        parents = await read(run_admin.failed_with, run)
        history, entries = await _replacing(context, run.id, history, outcome)
        await recovery.revive(context, run, history, entries)
        for parent_id in parents:
            with contextlib.suppress(OutlastError):  # It stays failed, for an operator to retry.
                await recovery.retry(context, parent_id, may_repeat=False)
    else:
        await context.database.write(_record, run, item.step_id)


@on_own_code
async def _replacing(
    context: EngineContext, run_id: str, history: History, outcome: Outcome
) -> tuple[History, list[Entry]]:
    program = context.program(history.origin.kind, history.origin.name)
    return history, await history_reset.replacing(program, history, outcome)


def _record(tx: Tx, seen: Run, step_id: str) -> None:
    """Unless the run has ended since it was read, because it may have failed with this step."""
    if runs.get(tx, seen.id, for_update=True).ended_at == seen.ended_at:
        unknown_outcomes.move(tx, seen.id, [step_id], old="resolved", new="recorded")


async def _may_go_on(context: EngineContext, run: Run) -> bool:
    try:
        await context.database.read(run_admin.require_latest, run)
    except OutlastError as error:
        if error.code != "run_state_conflict":
            raise
        return False
    return True


def _last_entry(history: History, step_id: str) -> Started | Completed | Failed | None:
    position = history_reset.last_position(history, step_id)
    entry = history.journal[position] if position >= 0 else None
    return entry if isinstance(entry, Started | Completed | Failed) else None

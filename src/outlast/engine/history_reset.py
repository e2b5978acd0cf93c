"""Removes calls from a journal so that they happen again. This is how runs retry and fork."""

from collections.abc import Collection, Sequence

from outlast.core.errors import OutcomeUnknown
from outlast.core.failures import Failure
from outlast.core.journal import (
    STEP_KINDS,
    Cancelled,
    Completed,
    Dropped,
    Entry,
    Failed,
    History,
    Kept,
    Outcome,
    Patched,
    Started,
)
from outlast.core.runs import Run
from outlast.durable.commands import OpenWait
from outlast.durable.instance import Program, WorkflowInstance
from outlast.durable.loop import between_tasks
from outlast.durable.replay import replay


def unknown_outcome(run: Run, history: History) -> str | None:
    """The name of a `once` step that a retry would repeat, although it may have had its effect."""
    blamed = run.error.step_ids if run.error else []
    entries = [
        e for e in history.journal if isinstance(e, Started | Failed) and e.call.id in blamed
    ]
    marked = {e.call.id for e in entries if isinstance(e, Started) and e.call.kind in STEP_KINDS}
    for entry in {entry.call.id: entry for entry in entries}.values():
        is_in_doubt = isinstance(entry, Failed) and entry.is_in_doubt
        if entry.call.id in marked and is_in_doubt:
            return entry.call.name
    return run.name if run.error and run.error.code == "step_interrupted" else None


async def without(
    program: Program, history: History, call_ids: Collection[str], *, uncancel: bool
) -> list[Entry]:
    """Return the journal as it would be if these calls had not been made yet.

    No other result is lost. The code may no longer reach some results at their old position, such
    as that of a clean-up step or of a step that queued behind the failure. Each of those becomes a
    `Kept` entry, which is delivered when the code makes that call again.
    """

    def forgotten(entry: Entry) -> bool:
        if isinstance(entry, Cancelled | Patched):
            return uncancel and isinstance(entry, Cancelled)
        return entry.call.id in call_ids

    journal = history.journal
    cut = next((n for n, entry in enumerate(journal) if forgotten(entry)), len(journal))
    return await _rebuilt(program, history, cut, [e for e in journal[cut:] if not forgotten(e)])


async def replacing(program: Program, history: History, outcome: Outcome) -> list[Entry]:
    """Return the journal as it would be if a call's last attempt had ended with this outcome."""
    cut = last_position(history, outcome.call.id)
    return await _rebuilt(program, history, cut, [outcome, *history.journal[cut + 1 :]])


def last_position(history: History, call_id: str) -> int:
    """Return the position of a call's last marker or outcome, or -1 if it has none."""
    own = (
        position
        for position, entry in enumerate(history.journal)
        if isinstance(entry, Started | Outcome) and entry.call.id == call_id
    )
    return max(own, default=-1)


async def _rebuilt(program: Program, history: History, cut: int, rest: list[Entry]) -> list[Entry]:
    """Return the entries before `cut`, followed by those of `rest` that the code still reaches."""
    journal = history.journal
    while cut and isinstance(journal[cut - 1], Dropped):
        cut -= 1
    # `Patched` and `Kept` entries apply regardless of their position.
    kept = [*journal[:cut], *(entry for entry in rest if isinstance(entry, Patched | Kept))]
    later = [entry for entry in rest if isinstance(entry, Started | Outcome | Cancelled)]
    instance = WorkflowInstance(program, history.origin)
    try:
        kept, displaced = await between_tasks(_sift, instance, kept, later)
    finally:
        await between_tasks(instance.close)
    if any(isinstance(entry, Started) and entry.call.kind in STEP_KINDS for entry in displaced):
        # Raise if the code has changed. It could call a `once` step with a different name or
        # arguments, and so repeat the step's effect.
        await replay(program, history)
    return [*kept, *_to_keep(displaced)]


def _sift(
    instance: WorkflowInstance, kept: list[Entry], later: Sequence[Started | Outcome | Cancelled]
) -> tuple[list[Entry], list[Started | Outcome]]:
    displaced: list[Started | Outcome] = []
    instance.unread = len(later)
    instance.replay(kept)
    for entry in later:
        instance.unread -= 1
        if isinstance(entry, Cancelled) or (
            entry.call.id in instance.pending and not instance.finished
        ):
            instance.apply(entry)
            kept.append(entry)
        else:
            displaced.append(entry)
    reopened = {id for id, command in instance.pending.items() if isinstance(command, OpenWait)}
    kept = [e for e in kept if not (isinstance(e, Started) and e.call.id in reopened)]
    return [*kept, *instance.patches], displaced


def _to_keep(displaced: Sequence[Started | Outcome]) -> list[Kept]:
    found = []
    for entry in {entry.call.id: entry for entry in displaced}.values():
        if isinstance(entry, Started) and entry.call.kind in STEP_KINDS:
            problem = f"The {entry.call.kind} '{entry.call.name}' was cut off by an earlier failure"
            unknown = Failure.of(OutcomeUnknown(f"{problem}, so its outcome is unknown."))
            found.append(Kept(outcome=Failed(at=entry.at, call=entry.call, error=unknown)))
        elif isinstance(entry, Completed) or (isinstance(entry, Failed) and not entry.retry_at):
            found.append(Kept(outcome=entry))
    return found

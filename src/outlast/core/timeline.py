"""A journal as people read it: one row for each step or wait, with its attempts."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from outlast.core import outcomes
from outlast.core.codec import Json, Record
from outlast.core.journal import CallKind, Completed, Dropped, Entry, Failed, Started
from outlast.core.outcomes import RunOutcome, WaitOutcome
from outlast.core.runs import FOR_PEOPLE

WORK = ("step", "turn", "tool")
"""The kinds of call that a worker executes. The others wait."""


class StepError(Record):
    type: str
    message: str
    traceback: str


class Attempt(Record):
    number: int
    started_at: datetime | None
    ended_at: datetime
    error: StepError | None = None


class StepRow(BaseModel, defer_build=True):
    position: int
    """Counted from 1, in the order in which the journal first mentions each step or wait."""
    id: str
    kind: CallKind
    name: str
    status: Literal["started", "retrying", "completed", "failed", "dropped"] = "started"
    outcome: RunOutcome | WaitOutcome = "running"
    """The status in the words for runs and waits, such as `rejected` or `outcome unknown`."""
    input: Json = None
    output: Json = None
    error: StepError | None = None
    attempts: list[Attempt] = []
    warnings: list[str] = []
    """Each `Err` that the step received, whether or not the step checked it."""
    started_at: datetime
    ended_at: datetime | None = None


def timeline(journal: Iterable[Entry], earlier: Iterable[Failed] = ()) -> list[StepRow]:
    """`earlier` has the failed attempts that retries have taken out of the journal."""
    rows: dict[str, StepRow] = {}
    for entry in journal:
        if not isinstance(entry, Started | Completed | Failed | Dropped):
            continue
        call = entry.call
        if call.id not in rows:
            began = getattr(entry, "started_at", None) or entry.at
            rows[call.id] = StepRow(position=len(rows) + 1, started_at=began, **dict(call))
        _update(rows[call.id], entry)
    for failure in reversed([*earlier]):
        if row := rows.get(failure.call.id):
            attempts = sorted([_attempt(failure), *row.attempts], key=lambda each: each.ended_at)
            row.attempts = [a.model_copy(update={"number": n}) for n, a in enumerate(attempts, 1)]
            row.started_at = min(row.started_at, failure.started_at or failure.at)
    return list(rows.values())


def _update(row: StepRow, entry: Started | Completed | Failed | Dropped) -> None:
    row.status, row.ended_at, row.error = entry.type, entry.at, None
    match entry:
        case Started():
            row.ended_at = None
        case Completed():
            row.output = entry.value
        case Failed():
            row.error = _attempt(entry).error
            if entry.retry_at:
                row.status, row.ended_at = "retrying", None
    row.outcome = _outcome(entry)
    if isinstance(entry, Completed | Failed):
        row.warnings += entry.warnings
        row.attempts.append(_attempt(entry))


def _outcome(entry: Started | Completed | Failed | Dropped) -> RunOutcome | WaitOutcome:
    kind = entry.call.kind
    match entry:
        case Started():
            return "running" if kind in WORK else "waiting"
        case Dropped():
            return "cancelled"
        case Failed():
            code = entry.error.fields.get("code")
            return "retrying" if entry.retry_at else outcomes.of_error(code)
        case Completed(value={"status": status} as closed) if kind in (*FOR_PEOPLE, "hook"):
            return outcomes.of_wait(kind, status, closed["answer"], closed.get("fallback"))
        case Completed(value={"is_cut_off": True}) if kind == "turn":
            return "cut off"
    return "completed"


def _attempt(outcome: Completed | Failed) -> Attempt:
    error = None
    if isinstance(outcome, Failed):
        failure = outcome.error
        error = StepError(type=failure.type, message=failure.message, traceback=failure.traceback)
    return Attempt(
        number=outcome.attempt, started_at=outcome.started_at, ended_at=outcome.at, error=error
    )

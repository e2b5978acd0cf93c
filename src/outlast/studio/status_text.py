"""One sentence that explains why a run is or is not making progress."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from outlast.core.errors import OutlastError
from outlast.core.runs import Run
from outlast.core.timeline import WORK, StepRow
from outlast.engine.store.diagnostics import Diagnosis
from outlast.studio.formatting import TimeFormat, lasting
from outlast.studio.request_context import RequestContext

_AWAITED = {"approval": "approval", "question": "an answer", "confirmation": "confirmation"}


@dataclass(frozen=True)
class StatusText:
    sentence: str
    detail: str = ""
    other_run: str | None = None
    """The run to look at next."""


def status_text(visit: RequestContext, diagnosis: Diagnosis, rows: Sequence[StepRow]) -> StatusText:
    run, reason, when = diagnosis.run, diagnosis.reason, visit.when
    wait = next((wait for wait in diagnosis.waits if wait.id == reason.wait_id), None)
    since, message = when(wait.created_at) if wait else "", run.error.message if run.error else ""
    match reason.kind:
        case "ended":
            return _ended(run, when)
        case "held":
            return StatusText("Held", message, reason.run_id)
        case "code_changed":
            cause = f"step {reason.step} changed" if reason.step else "the code no longer fits it"
            return StatusText(f"Blocked: {cause}", message)
        case "no_worker" if reason.queue:
            advice = f"The run is intact. Start one with `outlast worker --queue {reason.queue}`."
            return StatusText(f"No worker serves the queue {reason.queue}", advice)
        case "no_worker":
            return StatusText(
                "No worker is running", "The run is intact, and goes on when one starts."
            )
        case "stopping":
            return StatusText("Stopping", "It was cancelled, and is cleaning up.")
        case "behind":
            return StatusText("Queued behind another run", _ahead(reason.ahead), reason.run_id)
        case "held_back":
            turn = (
                f" Its turn comes at {when(run.wake_at, seconds=True)}."
                if run.wake_at and not reason.ahead
                else ""
            )
            return StatusText(f"Held back by {reason.limit}", _ahead(reason.ahead) + turn)
        case "needs_person" if wait:
            return StatusText(f"Waiting for {_AWAITED[wait.kind]} since {since}")
        case "child_blocked":
            return StatusText("Waiting for a child that is blocked", other_run=reason.run_id)
        case "queued":
            return StatusText("Queued for a worker")
        case _ if busy := _busy_step(visit, run, rows):
            return busy
        case "child" if wait:
            return StatusText(f"{wait.title} since {since}", other_run=reason.run_id)
        case "hook":
            return StatusText(f"Waiting for a call from outside since {since}")
    until = wait.expires_at if wait else run.wake_at
    return StatusText(f"Sleeping until {when(until)}" if until else "Running")


def _ahead(count: int | None) -> str:
    return f"{count:,} {'is' if count == 1 else 'are'} ahead of it." if count else "It is next."


def _ended(run: Run, when: TimeFormat) -> StatusText:
    assert run.ended_at
    took = lasting(run.ended_at - run.created_at)
    sentence = f"{run.outcome.capitalize()} at {when(run.ended_at)}, after {took}"
    return StatusText(sentence, run.error.summary if run.error and run.status == "failed" else "")


def _busy_step(visit: RequestContext, run: Run, rows: Sequence[StepRow]) -> StatusText | None:
    steps, when = [row for row in rows if row.kind in WORK], visit.when
    for row in (row for row in steps if row.status == "started"):
        doing = "Waiting for the model" if row.kind == "turn" else f"Running {row.name}"
        failed = row.attempts[-1] if row.attempts else None
        notes = [
            f"Attempt {failed.number} failed: {failed.error.message}"
            if failed and failed.error
            else "",
            _patience(visit, run) if row.kind == "turn" else "",
        ]
        return StatusText(f"{doing} since {when(row.started_at)}", " ".join(filter(None, notes)))
    for row in (row for row in steps if row.status == "retrying"):
        again = (
            f" at {when(run.retry_at, seconds=True)}"
            if run.outcome == "retrying" and run.retry_at
            else ""
        )
        what = "The model did not answer" if row.kind == "turn" else f"Step {row.position} failed"
        return StatusText(
            f"{what}, and is tried again{again}", row.error.message if row.error else ""
        )
    return None


def _patience(visit: RequestContext, run: Run) -> str:
    agent = visit.runtime.workspace.agents.get(run.name)
    if run.kind != "agent" or agent is None or agent.on_message or run.parent_id:
        return "If it stays silent, it is tried again."  # The turn may have a model of its own.
    try:
        silence = visit.runtime.model(agent.model).route.binding.silence
    except OutlastError:
        return ""
    return f"If it is silent for {lasting(timedelta(seconds=silence))}, it is tried again."

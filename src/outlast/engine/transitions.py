"""Builds the transitions by which a run leaves its worker: ended, blocked or held."""

import asyncio

from outlast.core.runs import RESTORE, RunError
from outlast.durable import continuation
from outlast.durable.instance import WorkflowInstance
from outlast.durable.nondeterminism import NondeterminismError
from outlast.engine.crash_record import CrashRecord
from outlast.engine.store.claims import Claim
from outlast.engine.store.commit import Signals, Transition

MAX_CRASHES = 5


def before_replay(claim: Claim, signals: Signals, crashes: CrashRecord) -> Transition | None:
    """Return how a claimed run leaves without any of its code running, or None if it should run."""
    if signals.cancelled_at and (claim.behind or not claim.begun):
        return Transition("cancelled")
    if signals.held_by and not signals.cancelled_at:
        return held(signals.held_by)
    if crashes.count >= MAX_CRASHES:
        cause = crashes.cause or "Look for a step that exits or runs out of memory."
        message = f"The run was stopped, because its worker died {MAX_CRASHES} times. {cause}"
        return Transition(
            "failed", error=RunError(code="crash_loop", message=f"{message} Then retry it.")
        )
    return None


def ended(instance: WorkflowInstance) -> Transition:
    if (error := instance.error) is None:
        return Transition("completed", output=instance.output.json, exact=instance.output.exact)
    request = continuation.requested_by(error)
    if instance.cancelled and (request or isinstance(error, asyncio.CancelledError)):
        return Transition("cancelled")
    if request:
        return Transition("queued", wake_at=instance.now, next_input=request.input)
    return Transition("failed", error=instance.failure(error))


def blocked(divergence: NondeterminismError) -> Transition:
    return Transition(
        "blocked",
        error=RunError(
            code=divergence.code, message=divergence.message, changed_step=divergence.step
        ),
    )


def held(by: str) -> Transition:
    why = (
        "its database was restored, so it may already have done what comes next. Check that, and "
        "then release it with `outlast release`, or cancel it"
        if by == RESTORE
        else f"the run {by}, which started it, has failed. It goes on if that run is retried, and "
        "ends if that run is cancelled"
    )
    return Transition(
        "blocked", error=RunError(code="run_held", message=f"It is held, because {why}.")
    )

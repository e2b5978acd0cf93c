"""Builds the transitions by which a run leaves its worker: ended, blocked or held."""

import asyncio

from outlast.core.runs import RESTORE, RunError
from outlast.durable.instance import WorkflowInstance
from outlast.durable.nondeterminism import NondeterminismError
from outlast.engine.store.commit import Signals, Transition
from outlast.engine.store.leases import Claim

MAX_CRASHES = 5


def before_replay(claim: Claim, signals: Signals) -> Transition | None:
    """Return a transition if a claimed run must leave without executing, or else None."""
    if signals.cancelled_at and (claim.behind or not claim.begun):
        return Transition("cancelled")
    if signals.held_by and not signals.cancelled_at:
        return held(signals.held_by)
    if claim.crashes >= MAX_CRASHES:
        message = (
            f"The run's worker died {MAX_CRASHES} times in a row without progress, so the run was "
            "stopped. Look for a step that exits or runs out of memory, then retry the run."
        )
        return Transition("failed", error=RunError(code="crash_loop", message=message))
    return None


def ended(instance: WorkflowInstance) -> Transition:
    if (error := instance.error) is None:
        return Transition("completed", output=instance.output.json, exact=instance.output.exact)
    if instance.cancelled and isinstance(error, asyncio.CancelledError):
        return Transition("cancelled")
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

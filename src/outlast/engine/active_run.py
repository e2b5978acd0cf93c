"""A run while a worker holds it: its workflow code, its steps in flight and its open waits."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from outlast.core.runs import RunError
from outlast.core.unknown_outcomes import UnknownOutcome
from outlast.durable.commands import RunStep, Timer
from outlast.durable.instance import WorkflowInstance
from outlast.engine import transitions
from outlast.engine.crash_record import CrashRecord
from outlast.engine.permit_tracker import PermitTracker
from outlast.engine.quarantine import Need, Quarantine
from outlast.engine.step_executor import StepExecutor
from outlast.engine.store.commit import Transition
from outlast.engine.wait_tracker import WaitTracker

MAX_IN_FLIGHT = 1_000
"""The limit on one run's running steps. Further steps wait, with no marker and no timeout yet."""


@dataclass
class ActiveRun:
    instance: WorkflowInstance
    steps: StepExecutor
    waits: WaitTracker
    crashes: CrashRecord
    quarantine: Quarantine
    permits: PermitTracker
    resolved: dict[str, UnknownOutcome] = field(default_factory=dict)
    """By id, the steps that were cut off and whose outcome has been learnt since."""
    held_back: set[str] = field(default_factory=set)
    """The ids of the steps that wait for the quarantine."""
    held_by: str | None = None
    is_draining: bool = False
    """Whether the worker is stopping."""

    @property
    def may_start_steps(self) -> bool:
        return not (self.is_draining or self.held_by or self.steps.blocked_by)

    @property
    def room(self) -> int:
        """How many more steps may start now."""
        return MAX_IN_FLIGHT - len(self.steps.running) if self.may_start_steps else 0

    def need(self, starting: Sequence[RunStep] = ()) -> Need:
        """What its running steps, and these, need of the quarantine."""
        running = (self.instance.pending.get(id) for id in self.steps.running)
        steps = [*(step for step in running if isinstance(step, RunStep)), *starting]
        return functools.reduce(operator.or_, set(map(self.crashes.need_of, steps)), Need())

    def admitted(self, ready: list[RunStep]) -> list[RunStep]:
        """Return those of the steps that the quarantine lets start now."""
        needs = {step.id: self.crashes.need_of(step) for step in ready}
        refused = {need for need in set(needs.values()) if not self.may(need)}
        self.held_back = {id for id, need in needs.items() if need in refused}
        return [step for step in ready if step.id not in self.held_back]

    def may(self, need: Need) -> bool:
        return self.quarantine.request(self.instance.origin.run_id, need)

    def deadline(self, now: datetime) -> datetime | None:
        """When the next timer, wait or retry is due."""
        times, running = self.waits.deadlines + self.permits.deadlines, self.steps.running
        has_room = len(running) < MAX_IN_FLIGHT
        for id, command in self.instance.pending.items():
            if isinstance(command, Timer) and not command.started:
                times.append(command.due)
            elif isinstance(command, RunStep) and id not in running and has_room:
                is_deferred = id in self.held_back or id in self.permits.deferred
                times += [] if is_deferred else [command.not_before or now]
        return min(times, default=None)

    def is_idle(self, starting: Sequence[RunStep] = ()) -> bool:
        """Whether the run has steps, and all of them are idle (see `RunStep.is_idle`)."""
        ids = [*self.steps.running, *(step.id for step in starting)]
        commands = [self.instance.pending.get(id) for id in ids]
        return bool(ids) and all(isinstance(c, RunStep) and c.is_idle for c in commands)

    def transition(self, now: datetime, linger: float) -> Transition | None:
        """Return how the run leaves this worker, or None if it stays.

        It stays while a step is running, or if something is due within `linger` seconds.
        """
        if (
            (why := self.steps.blocked_by)
            and not self.steps.running
            and not self.instance.cancelled
        ):
            return Transition("blocked", error=RunError(code=why.code, message=why.message))
        if self.instance.finished:
            return transitions.ended(self.instance)
        if self.steps.running:
            return (
                Transition("queued", wake_at=now) if self.is_draining and self.is_idle() else None
            )
        if self.held_by:
            return transitions.held(self.held_by)
        if self.held_back:
            return None
        deadline = self.deadline(now)
        if deadline is None or deadline > now + timedelta(seconds=linger):
            steps = (c for c in self.instance.pending.values() if isinstance(c, RunStep))
            retry_at = min((step.not_before for step in steps if step.not_before), default=None)
            return Transition(
                "waiting", wake_at=deadline, retry_at=retry_at, held_back=self.permits.held_back
            )
        return Transition("queued", wake_at=deadline) if self.is_draining else None

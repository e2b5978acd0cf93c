"""A run while a worker holds it: its workflow code, its steps in flight and its open waits."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from outlast.durable.commands import RunStep, Timer
from outlast.durable.instance import WorkflowInstance
from outlast.engine import transitions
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
    held_by: str | None = None
    is_draining: bool = False
    """Whether the worker is stopping."""

    @property
    def may_start_steps(self) -> bool:
        return not self.is_draining and not self.held_by

    @property
    def room(self) -> int:
        """How many more steps may start now."""
        return MAX_IN_FLIGHT - len(self.steps.running) if self.may_start_steps else 0

    def deadline(self, now: datetime) -> datetime | None:
        """When the next timer, wait or retry is due."""
        times, running = self.waits.deadlines, self.steps.running
        has_room = len(running) < MAX_IN_FLIGHT
        for id, command in self.instance.pending.items():
            if isinstance(command, Timer) and not command.started:
                times.append(command.due)
            elif isinstance(command, RunStep) and id not in running and has_room:
                times.append(command.not_before or now)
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
        if self.instance.finished:
            return transitions.ended(self.instance)
        if self.steps.running:
            return (
                Transition("queued", wake_at=now) if self.is_draining and self.is_idle() else None
            )
        if self.held_by:
            return transitions.held(self.held_by)
        deadline = self.deadline(now)
        if deadline is None or deadline > now + timedelta(seconds=linger):
            return Transition("waiting", wake_at=deadline)
        return Transition("queued", wake_at=deadline) if self.is_draining else None

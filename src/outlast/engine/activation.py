"""One round of the executor's cycle: what has happened goes in, and a batch to commit comes out.

Nothing here does I/O, and no step starts before the batch is committed.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from outlast.core.events import StepEnded
from outlast.core.journal import STEP_KINDS, Cancelled, Completed, Dropped, Failed, Outcome, Started
from outlast.durable.commands import Command, OpenWait, RunStep, Timer
from outlast.engine.active_run import ActiveRun
from outlast.engine.quarantine import Need
from outlast.engine.step_attempt import failed, outcome_unknown
from outlast.engine.store.commit import CommitBatch, Signals
from outlast.engine.wait_tracker import Arrival


@dataclass(frozen=True)
class Activation:
    """Delivers new entries to a run's code, and records the resulting changes in a batch."""

    run: ActiveRun
    batch: CommitBatch
    now: datetime

    def arrivals(self, signals: Signals | None) -> list[Arrival]:
        """What has happened since the last round, in the order in which it happened."""
        steps = self.run.steps
        found = [*self._signalled(signals)] if signals else []
        if steps.has_markers and self.run.may(Need(once=True)):
            found += [Arrival(marker.at, marker) for marker in steps.take_markers()]
        found += [Arrival(outcome.at, outcome) for outcome in steps.take_outcomes()]
        return sorted(found, key=lambda arrival: arrival.happened_at)

    def deliver(self, arrivals: list[Arrival]) -> None:
        """Deliver arrivals one at a time: each may make the code abandon a later one's call."""
        instance, batch, waiting = self.run.instance, self.batch, deque(arrivals)
        try:
            while waiting or (waiting := self._kept_outcomes()):
                arrival = waiting.popleft()
                entry = arrival.entry
                if entry.at < instance.now:  # The code's clock must never go back.
                    entry = entry.model_copy(update={"at": instance.now})
                batch.entries.append(entry)
                instance.events += arrival.events
                if isinstance(entry, Failed) and _is_unknown(
                    entry, instance.pending.get(entry.call.id)
                ):
                    batch.unknown.append(entry.call)
                instance.apply(entry)
        finally:  # After a NondeterminismError, the undelivered results are still stored.
            batch.entries += [arrival.entry for arrival in waiting]
        batch.entries += instance.patches
        batch.events += instance.events
        instance.patches, instance.events = [], []

    def drop_abandoned(self) -> None:
        """Stop the steps and close the waits that the code no longer awaits."""
        instance, batch = self.run.instance, self.batch
        unwanted = [*instance.dropped, *(instance.pending.values() if instance.finished else ())]
        instance.dropped = []
        answered = {e.call.id for e in batch.entries if isinstance(e, Completed | Failed)}
        for command in unwanted:
            self.run.waits.withdraw(command, batch, self.now)
            was_running = self.run.steps.drop(command.id)
            retrying = isinstance(command, RunStep) and command.attempt > 1
            if (was_running or retrying or command.started) and command.id not in answered:
                batch.entries.append(Dropped(at=self.now, call=command.call))
                if isinstance(command, RunStep):
                    batch.events.append(_dropped(command))

    def begin_commands(self, has_signals: bool) -> list[RunStep]:
        """Open new waits, and return the steps to launch. `once` steps get a `Started` marker."""
        run, room, ready = self.run, self.run.room, list[RunStep]()
        pending, changes = {} if run.instance.finished else run.instance.pending, self.batch.permits
        run.permits.begin_round(changes, pending, run.steps.running, self.now, has_signals)
        for id, command in pending.items():
            if isinstance(command, OpenWait) and not command.started:
                run.waits.open(command, self.batch, self.now)
            elif isinstance(command, RunStep) and id not in run.steps.running and len(ready) < room:
                is_due = (command.not_before or self.now) <= self.now
                ready += [command] if is_due and run.permits.may_start(command, changes) else []
        ready = run.admitted(ready)
        for step in ready:
            self.batch.columns |= step.stamp if step.attempt == 1 else {}
            if step.effect == "once":
                step.started = True
                self.batch.entries.append(Started(at=self.now, call=step.call))
        return ready

    def _signalled(self, signals: Signals) -> Iterator[Arrival]:
        """Yield any cancel, closed waits, due timers, and steps interrupted by a worker's stop."""
        run, now = self.run, self.now
        if signals.cancelled_at and not run.instance.cancelled:
            yield Arrival(signals.cancelled_at, Cancelled(at=now))
        yield from run.waits.arrivals(signals, self.batch, now)
        for id, command in run.instance.pending.items():
            if isinstance(command, Timer) and not command.started and command.due <= now:
                yield Arrival(command.due, Completed(at=now, call=command.call))
            elif isinstance(command, RunStep) and command.started and id not in run.steps.running:
                yield Arrival(now, self._after_cut_off(command))

    def _after_cut_off(self, step: RunStep) -> Outcome:
        if known := self.run.resolved.pop(step.id, None):
            self.batch.applied.append(step.id)
            return known.as_outcome(self.now, step.attempt)
        error = outcome_unknown(step, "was cut off when its worker stopped", self.run.crashes.cause)
        failure = failed(step, error, self.now, None)
        # A crash is no fault of the step, so the attempt that checks uses up no retry.
        checked = failure.model_copy(update={"retry_at": self.now, "is_outage": True})
        return checked if step.check_outcome else failure

    def _kept_outcomes(self) -> deque[Arrival]:
        """Outcomes from before a retry of the run, for calls that the code has now made again."""
        instance = self.run.instance
        asked = [] if instance.finished else [id for id in instance.kept if id in instance.pending]
        return deque(Arrival(outcome.at, outcome) for outcome in map(instance.kept.pop, asked))


def _dropped(step: RunStep) -> StepEnded:
    return StepEnded(step_id=step.id, name=step.name, attempt=step.attempt, status="dropped")


def _is_unknown(failure: Failed, command: Command | None) -> bool:
    """Whether a person has to find out what happened."""
    is_marked = command is not None and command.started
    is_stated = failure.error.fields.get("code") == "outcome_unknown"
    is_final = failure.call.kind in STEP_KINDS and failure.retry_at is None
    return is_final and (is_stated or (is_marked and failure.is_in_doubt))

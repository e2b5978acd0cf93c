"""Running a run's steps on the real event loop."""

import asyncio
import contextvars
import functools
import logging
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from datetime import datetime
from typing import Any

from outlast.core import threads
from outlast.core.clock import Clock
from outlast.core.codec import Encoded
from outlast.core.errors import OutlastError
from outlast.core.events import Event, Notice, StepStarted
from outlast.core.ids import derived_id
from outlast.core.journal import Completed, Origin, Outcome, Started
from outlast.durable import scope
from outlast.durable.commands import RunStep
from outlast.durable.runner import Runner
from outlast.engine.lease_watch import LeaseWatch
from outlast.engine.permit_tracker import PermitTracker
from outlast.engine.step_attempt import attempt, failed, fenced, have_ended

MAX_WARNINGS = 20

log = logging.getLogger("outlast")


class StepExecutor:
    """Runs each attempt of a step as a task, and collects the outcomes for the run's executor."""

    def __init__(
        self,
        origin: Origin,
        clock: Clock,
        lease: LeaseWatch,
        runner: Runner,
        emit: Callable[[Event], None],
        on_outcome: Callable[[], None],
        permits: PermitTracker,
    ) -> None:
        self.blocked_by: OutlastError | None = None
        """Why a step has blocked the run."""
        self._to_repeat: set[str] = set()
        self._permits = permits
        self.running: dict[str, asyncio.Task[None]] = {}
        """The task of each step by call id, kept until `take_outcomes` returns the step's outcome.
        """
        self.marked: set[str] = set()
        """The ids of the steps that have been started here with a marker."""
        self._outcomes: list[Outcome] = []
        self._markers: list[tuple[Started, Future[None]]] = []
        self._being_stored: list[Future[None]] = []
        self._warnings: dict[str, list[str]] = {}
        self._dropped: set[asyncio.Task[None]] = set()
        self._origin = origin
        self._clock = clock
        self._lease = lease
        self._runner = runner
        self._emit = emit
        self._on_outcome = on_outcome

    def launch(self, command: RunStep, held_at: float, *, resumed: bool) -> None:
        """`held_at` is a monotonic time at which this worker is known to have held the run."""
        key = derived_id("step", self._origin.identity, command.id)
        step = scope.ActiveStep(command.id, command.name, command.attempt, key)
        repeated = resumed or command.attempt > 1
        context = command.context.copy()
        inside = scope.StepScope(
            self._origin, step, repeated, self._emitter(command.id), self._runner
        )
        inside.is_tool, command.writes = command.kind == "tool", 0
        inside.permit = functools.partial(self._permits.permit, command.id, self._runner.idling)
        inside.block = functools.partial(self._block, command.id)
        self.marked |= {command.id} if command.started else set()
        if not command.is_effect_stated:
            self._watch_writes(command, inside)
        context.run(scope.current.set, inside)
        started = StepStarted(
            step_id=command.id, kind=command.kind, name=command.name, attempt=command.attempt
        )
        context.run(self._emit, started)  # So that a listener can give the step its span.
        self.running[command.id] = asyncio.create_task(
            self._attempt(command, held_at), context=context
        )

    @property
    def has_markers(self) -> bool:
        return bool(self._markers)

    def take_markers(self) -> list[Started]:
        """Return the markers of steps that wait to send a write. `markers_stored` resumes them."""
        taken, self._markers = self._markers, []
        self._being_stored += [stored for _, stored in taken]
        return [marker for marker, _ in taken if marker.call.id in self.running]

    def markers_stored(self) -> None:
        while self._being_stored:
            if (stored := self._being_stored.pop()).set_running_or_notify_cancel():
                stored.set_result(None)

    def take_outcomes(self) -> list[Outcome]:
        outcomes, self._outcomes = self._outcomes, []
        return [outcome for outcome in outcomes if self.running.pop(outcome.call.id, None)]

    def drop(self, call_id: str) -> bool:
        """Cancel a step, and return whether it was running. Its outcome will never be taken."""
        if task := self.running.pop(call_id, None):
            task.cancel()
            self._dropped.add(task)
            task.add_done_callback(self._forget)
        return task is not None

    async def finish(self, call_ids: Collection[str]) -> list[Outcome]:
        """Cancel all steps but these, and return the outcomes of these."""
        for call_id in self.running.keys() - set(call_ids):
            self.drop(call_id)
        if self.running:
            await asyncio.wait(self.running.values())
        return self.take_outcomes()

    async def close(self) -> None:
        for call_id in list(self.running):
            self.drop(call_id)
        if self._dropped:
            await asyncio.wait(self._dropped, timeout=1)

    def _block(self, call_id: str, why: OutlastError, is_repeated: bool) -> None:
        self.blocked_by = why
        self._to_repeat |= {call_id} if is_repeated else set()

    def _watch_writes(self, command: RunStep, inside: scope.StepScope) -> None:
        loop, is_marked = asyncio.get_running_loop(), False

        def mark(stored: Future[None]) -> None:
            self._markers.append((Started(at=self._clock.now(), call=command.call), stored))
            self._on_outcome()

        async def before_write() -> None:
            nonlocal is_marked
            if not is_marked:
                loop.call_soon_threadsafe(mark, stored := Future[None]())
                await asyncio.wrap_future(stored)
                self.marked.add(command.id)
            is_marked, command.writes = True, command.writes + 1

        def write_refused() -> None:
            command.writes -= 1

        inside.before_write, inside.write_refused = before_write, write_refused

    def _forget(self, task: "asyncio.Task[None]") -> None:
        self._dropped.discard(task)
        if not task.cancelled():
            task.exception()  # Retrieve the exception, so that asyncio does not log it.

    async def _attempt(self, command: RunStep, held_at: float) -> None:
        began = self._clock.now()
        outcome: Outcome
        threads.started.set(started := list[Future[Any]]())
        try:
            with fenced(command, self._lease, held_at, started):
                value = Encoded.of(await attempt(command))
            scope.require_step().raise_unread_error()
        except BaseException as error:
            if command.id not in self.running or isinstance(
                error, KeyboardInterrupt | GeneratorExit
            ):
                raise
            outcome = failed(command, error, self._clock.now(), began)
            if outcome.retry_at and not await have_ended(command, started):
                outcome = outcome.model_copy(update={"retry_at": None})
            if outcome.is_outage and outcome.retry_at and isinstance(error, OutlastError):
                self._report_outage(command, error, outcome.retry_at)
        else:
            outcome = Completed(
                at=self._clock.now(),
                call=command.call,
                value=value.json,
                exact=value.exact,
                attempt=command.attempt,
                started_at=began,
            )
        if warnings := self._warnings.pop(command.id, None):
            outcome = outcome.model_copy(update={"warnings": warnings[:MAX_WARNINGS]})
        if command.id in self._to_repeat and not command.is_once:
            del self.running[command.id]
        else:
            self._outcomes.append(outcome)
        self._on_outcome()

    def _report_outage(self, command: RunStep, error: OutlastError, retry_at: datetime) -> None:
        why = f"{error.message.rstrip('.')}. The run waits until {retry_at:%Y-%m-%d %H:%M:%S} UTC."
        self._emit(Notice(level="warning", message=why, code=error.code, step_id=command.id))
        # Outside the step's context, where a log line would become a second notice.
        about = {"run_id": self._origin.run_id}
        contextvars.Context().run(log.warning, "%s", why, extra=about)

    def _emitter(self, call_id: str) -> Callable[[Event], None]:
        loop, home = asyncio.get_running_loop(), threading.get_ident()

        def emit(event: Event) -> None:
            if call_id not in self.running:
                return
            if threading.get_ident() == home:
                if isinstance(event, Notice) and event.code:
                    self._warnings.setdefault(call_id, []).append(event.message)
                self._emit(event)
            else:
                loop.call_soon_threadsafe(emit, event)

        return emit

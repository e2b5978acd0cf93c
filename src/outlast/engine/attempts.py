"""Running a run's steps on the real event loop, and deciding whether a failure is final."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from datetime import datetime

from outlast.core.clock import Clock
from outlast.core.codec import Json
from outlast.core.durations import later
from outlast.core.errors import FatalError, OutcomeUnknown, OutlastError, RetryableError
from outlast.core.events import Event, Notice, StepStarted
from outlast.core.failures import Failure
from outlast.core.ids import derived_id
from outlast.core.journal import Completed, Failed, Origin, Outcome
from outlast.durable import scope
from outlast.durable.commands import Work
from outlast.durable.runner import Runner

FIRST_BACKOFF = 0.5
MAX_BACKOFF = 60.0
MAX_WARNINGS = 20


class Attempts:
    def __init__(
        self,
        origin: Origin,
        clock: Clock,
        runner: Runner,
        emit: Callable[[Event], None],
        on_outcome: Callable[[], None],
    ) -> None:
        self.running: dict[str, asyncio.Task[None]] = {}
        """By call id, until the outcome is taken."""
        self._outcomes: list[Outcome] = []
        self._warnings: dict[str, list[str]] = {}
        self._dropped: set[asyncio.Task[None]] = set()
        self._origin = origin
        self._clock = clock
        self._runner = runner
        self._emit = emit
        self._on_outcome = on_outcome

    def launch(self, work: Work, *, resumed: bool) -> None:
        key = derived_id("step", self._origin.run_id, work.id)
        step = scope.ActiveStep(work.id, work.name, work.attempt, key)
        repeated = resumed or work.attempt > 1
        context = contextvars.Context()
        context.run(
            scope.current.set,
            scope.StepScope(self._origin, step, repeated, self._emitter(work.id), self._runner),
        )
        self._emit(
            StepStarted(step_id=work.id, kind=work.kind, name=work.name, attempt=work.attempt)
        )
        self.running[work.id] = asyncio.create_task(self._attempt(work), context=context)

    def take_outcomes(self) -> list[Outcome]:
        outcomes, self._outcomes = self._outcomes, []
        return [outcome for outcome in outcomes if self.running.pop(outcome.call.id, None)]

    def drop(self, call_id: str) -> bool:
        """Cancel a step, and say whether it was running. Its outcome will never be taken."""
        if task := self.running.pop(call_id, None):
            task.cancel()
            self._dropped.add(task)
            task.add_done_callback(self._forget)
        return task is not None

    async def close(self) -> None:
        for call_id in list(self.running):
            self.drop(call_id)
        if self._dropped:
            await asyncio.wait(self._dropped, timeout=1)

    def _forget(self, task: "asyncio.Task[None]") -> None:
        self._dropped.discard(task)
        if not task.cancelled():
            task.exception()  # However a dropped step ends, nobody is to hear of it.

    async def _attempt(self, work: Work) -> None:
        began = self._clock.now()
        outcome: Outcome
        try:
            value = await _in_time(work)
        except BaseException as error:
            if work.id not in self.running or isinstance(error, KeyboardInterrupt | GeneratorExit):
                raise
            outcome = failed(work, error, self._clock.now(), began)
        else:
            outcome = Completed(
                at=self._clock.now(),
                call=work.call,
                value=value,
                attempt=work.attempt,
                started_at=began,
            )
        if warnings := self._warnings.pop(work.id, None):
            outcome = outcome.model_copy(update={"warnings": warnings[:MAX_WARNINGS]})
        self._outcomes.append(outcome)
        self._on_outcome()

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


async def _in_time(work: Work) -> Json:
    try:
        async with asyncio.timeout(work.timeout) as deadline:
            return await work.perform()
    except TimeoutError:
        if not deadline.expired():
            raise
    late = f"took more than {work.timeout:g} s"
    if work.effect == "once":
        raise outcome_unknown(work, late)
    raise TimeoutError(f"The {work.kind} '{work.name}' {late}.")


def outcome_unknown(work: Work, why: str) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"The {work.kind} '{work.name}' {why}, so its outcome is unknown. It may have had its "
        "effect, and was not repeated. Check before doing it again."
    )


def failed(work: Work, error: BaseException, now: datetime, began: datetime | None) -> Failed:
    retry_at = None
    if work.attempt <= work.retries and _may_retry(work, error):
        backoff = min(FIRST_BACKOFF * 2 ** min(work.attempt - 1, 20), MAX_BACKOFF)
        asked = error.retry_after if isinstance(error, RetryableError | OutlastError) else None
        retry_at = later(now, backoff if asked is None else asked)
    return Failed(
        at=now,
        call=work.call,
        error=Failure.of(error),
        attempt=work.attempt,
        started_at=began,
        retry_at=retry_at,
    )


def _may_retry(work: Work, error: BaseException) -> bool:
    if isinstance(error, RetryableError):
        return True
    if work.effect == "once" or isinstance(error, FatalError):
        return False
    return error.transient if isinstance(error, OutlastError) else work.retry_any_error

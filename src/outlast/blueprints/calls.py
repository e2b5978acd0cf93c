"""A call of a step's code, in memory. It runs in segments, each up to a wait or to its return."""

import asyncio
import contextvars
import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from outlast.blueprints import access
from outlast.blueprints.access import Access, Interaction, Request
from outlast.blueprints.storage import StorageWriter
from outlast.blueprints.visits import Visit
from outlast.core.codec import Json, Record
from outlast.core.errors import FatalError, UsageError
from outlast.core.ids import derived_id
from outlast.core.secrets import refuse_revealed
from outlast.durable import scope
from outlast.services.platform import Platform, Resource
from outlast.services.scope import step_platform

UNCLAIMED = 60.0
"""Seconds after which a waiting call is cancelled, if no step of its run has claimed it."""

Answered = list[tuple[Request, Json]]


class WaitingCalls(Resource):
    """The calls that are waiting in this process, by run id. A run has at most one such call.

    This is only a cache. The run itself is in an ordinary wait, and survives the process.
    """

    def __init__(self, platform: Platform) -> None:
        self.by_run: dict[str, CodeCall] = {}

    async def close(self) -> None:
        await asyncio.gather(*(call.abandon() for call in list(self.by_run.values())))


class Segment(Record):
    """How a segment of a call ended: with an outcome or with a request. This is a stored format."""

    state: Json = None
    outcome: str | None = None
    request: Request | None = None
    is_lost: bool = False
    """Whether nothing ran, because the waiting call was lost when its worker stopped."""


class CodeCall:
    """One call of a step's code. It runs in its own task, so that it can span several steps."""

    def __init__(
        self,
        code: Callable[[Access[Any]], Awaitable[str]],
        visit: Visit,
        state: Json,
        answered: Answered,
        key: object,
    ) -> None:
        """Start the call. `answered` has an earlier call's answers, which are not asked again."""
        step, lesser = scope.require_step(), visit.access(state)
        self.visit = visit.number
        self._run_id, self._waiting = (
            step.origin.run_id,
            step_platform().resource(WaitingCalls).by_run,
        )
        self._answered = answered
        platform, guard = step_platform(), lesser.signal._guard
        storage = StorageWriter(
            platform.store, step.origin.name, visit.stage.name, guard, platform.clock
        )
        self._access = Access(
            lesser.state, storage, Interaction(self._wait), lesser.signal, lesser.project
        )
        self._asked: asyncio.Future[Request] = asyncio.get_running_loop().create_future()
        self._answer: asyncio.Future[Json] | None = None
        self.moved_on = asyncio.Event()
        """Set when the code stops waiting without an answer, for example at its own timeout."""
        self._reaper: asyncio.TimerHandle | None = None
        self._emit = step.emit
        # The call's events go to the step of the current segment. Its idempotency key stays the
        # same when the code starts again.
        self._scope = scope.StepScope(
            step.origin, step.step, step.repeated, lambda event: self._emit(event), step.runner
        )
        self.rekey(key)
        context = contextvars.Context()
        context.run(scope.current.set, self._scope)
        context.run(access.current.set, self._access)
        self._task = asyncio.create_task(self._run(code), context=context)

    def rekey(self, key: object) -> None:
        """From now on, use the idempotency key that a new call with this `key` would have."""
        stable = derived_id("step", self._scope.origin.identity, self.visit, key)
        self._scope.step = dataclasses.replace(self._scope.step, idempotency_key=stable)

    async def go_on(self, closed: Json = None) -> Segment:
        """Run until the code waits or returns. `closed` is the result of its last wait, if any."""
        self.claim()
        self._waiting.pop(self._run_id, None)
        self._emit = scope.require_step().emit
        if self._answer and not self.moved_on.is_set():
            self._answer.set_result(closed)
            self._stop_waiting()
        self.moved_on.clear()
        asked = self._asked
        either: list[asyncio.Future[Any]] = [self._task, asked]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            await self.abandon()
            raise
        if self._task.cancelled():
            raise FatalError("The step's code raised CancelledError, though nobody cancelled it.")
        if self._task.done():
            return Segment(state=self._access.state._stored, outcome=self._task.result())
        if earlier := self._waiting.get(self._run_id):
            await earlier.abandon()
        self._waiting[self._run_id] = self
        self.release()
        return Segment(state=self._access.state._stored, request=asked.result())

    def claim(self) -> None:
        if self._reaper:
            self._reaper.cancel()

    def release(self) -> None:
        self.claim()
        self._reaper = asyncio.get_running_loop().call_later(UNCLAIMED, self._give_up)

    async def abandon(self) -> None:
        self._give_up()
        await asyncio.wait([self._task], timeout=1)

    def _give_up(self) -> None:
        self.claim()
        if self._waiting.get(self._run_id) is self:
            del self._waiting[self._run_id]
        self._access.signal._end(is_cancelled=True)
        self._task.cancel()
        self._task.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def _run(self, code: Callable[[Access[Any]], Awaitable[str]]) -> str:
        try:
            outcome = await code(self._access)
            self._scope.raise_unread_error()
        except SystemExit as error:
            raise FatalError(f"The step's code called sys.exit({error.code!r}).") from error
        finally:
            self._access.signal._end(is_cancelled=False)
            self.moved_on.set()
        if not isinstance(outcome := getattr(outcome, "value", outcome), str):
            raise FatalError(
                f"A step's code returns an outcome, as a string, and not {outcome!r:.100}."
            )
        return outcome

    async def _wait(self, request: Request) -> Json:
        self._access.signal._guard()
        if self._answer is not None:
            raise UsageError(
                "A step's code waits for one thing at a time. Put several questions in one ask."
            )
        refuse_revealed(request.model_dump(), "The question")
        if earlier := next((each for each in self._answered if each[0].asks_like(request)), None):
            self._answered.remove(earlier)
            return earlier[1]
        self._answer = answer = asyncio.get_running_loop().create_future()
        self._asked.set_result(request)
        try:
            return await asyncio.shield(answer)
        finally:
            if not answer.done():
                self._stop_waiting()
                self.moved_on.set()

    def _stop_waiting(self) -> None:
        self._answer, self._asked = None, asyncio.get_running_loop().create_future()


def found(visit: Visit) -> CodeCall | None:
    """Return the visit's call if it is waiting in this process. Call this inside a step."""
    call = step_platform().resource(WaitingCalls).by_run.get(scope.require_step().origin.run_id)
    return call if call and call.visit == visit.number else None

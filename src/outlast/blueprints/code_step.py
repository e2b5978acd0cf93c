"""The workflow code of a code step.

Each segment of the author's code is a step, whose result includes the state. Between two segments
the workflow is in an ordinary wait, while an idle step keeps the run on the worker that has the
call in memory.
"""

import asyncio
import functools
from dataclasses import dataclass, field

from outlast.blueprints import calls
from outlast.blueprints.access import Request, SavedWait
from outlast.blueprints.calls import Answered, CodeCall, Segment
from outlast.blueprints.topology import CodeStep
from outlast.blueprints.visits import Visit
from outlast.core.codec import Codec, Encoded, Json
from outlast.core.errors import OutcomeUnknown, OutlastError
from outlast.core.ids import wait_id
from outlast.durable import questions
from outlast.durable.commands import RunStep
from outlast.durable.instance import WorkflowInstance
from outlast.durable.scope import require_step
from outlast.services.scope import step_platform

_LOST = {"is_lost": True}


@dataclass
class CodeStepRun:
    """Executes one visit to a code step, segment by segment."""

    instance: WorkflowInstance
    step: CodeStep
    visit: Visit
    _answered: Answered = field(default_factory=list)
    _saved: SavedWait | None = None
    _has_moved_on: bool = False
    """Whether the code left its last wait without an answer."""
    _made: list[str] = field(default_factory=list)
    """The ids of the steps that this visit has issued."""

    async def run(self) -> str:
        entered_with = self.visit.state
        try:
            while True:
                segment = await self._segment(entered_with)
                if segment.is_lost:
                    await self._ask_to_begin_again()
                    continue
                self.visit.keep(segment.state)
                if segment.request is None:
                    return segment.outcome or ""
                await self._wait(segment.request)
        except asyncio.CancelledError:
            await self.instance.issue(RunStep(name="stop", perform=self._stop, effect="read"))
            raise
        except Exception as error:
            was_cut_off = isinstance(error, OutcomeUnknown) and self.visit.name in error.message
            failure = self._interrupted() if was_cut_off else error
            # Without `recover` the code can only begin again. The answers that it got are kept.
            self.instance.blame(failure, *(self._made[-1:] if self.step.recover else self._made))
            raise failure from None

    async def _ask_to_begin_again(self) -> None:
        asked = (
            f"The step '{self.visit.name}' was cut off while it waited. May it begin again? What "
            "it had done will be done again, and it will not ask again what has been answered."
        )
        if not (await questions.confirm(asked)).confirmed:
            raise self._interrupted()
        self._saved, self._has_moved_on = None, False

    async def _segment(self, entered_with: Json) -> Segment:
        perform = functools.partial(
            self._go_on, entered_with, self.visit.state, self._saved, [*self._answered]
        )
        work = RunStep(name=self.visit.name, perform=perform, decode=Segment.model_validate)
        work.effect, work.retry_any_error = self.step.effect, False
        work.accept = _accepted
        result: Segment = await self._issue(work)
        return result

    async def _wait(self, request: Request) -> None:
        answer = self.instance.issue(command := request.command())
        holding = self._issue(RunStep(name="hold", perform=self._hold, effect="read", is_idle=True))
        try:
            await asyncio.wait([answer, holding], return_when=asyncio.FIRST_COMPLETED)
            self._has_moved_on = not answer.done() and bool(holding.result())
            if self._has_moved_on:
                return
            closed = await answer
        finally:
            holding.cancel()
            answer.cancel()
        self._answered.append((request, closed))
        self._saved = SavedWait(
            wait_id(self.instance.origin.run_id, command.id),
            request.kind,
            request,
            _read(request, closed),
        )

    def _issue(self, work: RunStep) -> "asyncio.Future[Json]":
        future = self.instance.issue(work)
        self._made += [] if future.cancelled() else [work.id]
        return future

    # `_go_on`, `_hold` and `_stop` run inside steps.

    async def _go_on(
        self, entered_with: Json, state: Json, saved: SavedWait | None, answered: Answered
    ) -> Json:
        step, visit, recover = self.step, self.visit, self.step.recover
        if (saved or self._has_moved_on) and (call := calls.found(visit)):
            if saved and recover and not self._has_moved_on:
                call.rekey(saved.id)  # After a crash, `recover` must get the same keys.
            closed = answered[-1][1] if answered else None
            return (await call.go_on(closed)).model_dump(exclude_defaults=True)
        if self._has_moved_on and step.effect != "idempotent":
            return _LOST
        if saved and recover:
            call = CodeCall(functools.partial(recover, saved), visit, state, [], saved.id)
        elif not saved or step.effect == "idempotent":
            call = CodeCall(
                functools.partial(step.code, visit.intent), visit, entered_with, [*answered], None
            )
        else:
            return _LOST
        return (await call.go_on()).model_dump(exclude_defaults=True)

    async def _hold(self) -> bool:
        """Keep the call in memory. Returns True if it stops waiting, and False if it is gone."""
        runner = require_step().runner
        if (call := calls.found(self.visit)) is None:
            return False
        call.claim()
        patience = step_platform().environment.park_after if self.step.recover else None
        try:
            with runner.idling():
                async with asyncio.timeout(patience):
                    return await call.moved_on.wait()
        except TimeoutError:
            await call.abandon()
            return False
        finally:
            if calls.found(self.visit) is call:
                call.release()

    async def _stop(self) -> None:
        if call := calls.found(self.visit):
            await call.abandon()

    def _interrupted(self) -> OutlastError:
        return OutlastError(
            "step_interrupted",
            f"The step '{self.visit.name}' was cut off when its worker stopped, and may have had "
            "some of its effects. Check, and then retry the run. Code outlasts a wait with "
            'recover=, and any crash with effect="idempotent".',
        )


def _read(request: Request, closed: Json) -> object:
    if request.kind == "confirmation":
        return questions.confirmation_in(closed)
    return None if closed["status"] == "expired" else questions.answers_in(closed)


def _accepted(given: Json) -> Encoded:
    """An operator gives a code step's `outcome`, and the stage's `state` after it."""
    if not isinstance(given, dict) or given.keys() != {"outcome", "state"}:
        raise OutlastError("value_invalid", 'The result must be {"outcome": ..., "state": ...}.')
    return Encoded(Codec[Segment](Segment, "The result").encode(given))

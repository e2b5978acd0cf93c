"""`ctx`: what an agent's handler works with. All of this is body code, and is replayed."""

import asyncio
import functools
import itertools
from dataclasses import dataclass

from outlast.agents.assignment import Assignment
from outlast.agents.calls import Use
from outlast.agents.compaction import compact
from outlast.agents.records import Summary, TurnRecord, Verdict
from outlast.agents.turn import Place, call_model
from outlast.core.events import MessageAdded, ToolCalled, ToolReturned, Usage
from outlast.core.ids import derived_id
from outlast.core.messages import Cost, Message, ToolCall
from outlast.durable.body import Body
from outlast.durable.commands import Work

MODEL_RETRIES = 4
MAX_COMPACTIONS = 3
"""Before one turn."""


@dataclass(frozen=True)
class HistoryRef:
    """A conversation by reference. A step reads the messages, so the journal never holds them."""

    tip: str | None


@dataclass(frozen=True)
class Turn:
    message: Message
    cost: Cost
    results: list[Message]
    for_client: list[ToolCall]
    """The calls that have no result, because the chat client is to give it."""
    verdict: Verdict | None
    """Set for an answer that has to have a shape."""


class Context:
    def __init__(self, body: Body, assignment: Assignment) -> None:
        self._body = body
        self._assignment = assignment
        self._tip = assignment.setup.after
        self._messages = itertools.count(1)
        self._turns = itertools.count(1)
        self._last_turn = ""

    @property
    def history(self) -> HistoryRef:
        """The conversation so far."""
        return HistoryRef(self._tip)

    def add(self, message: Message) -> Message:
        """Append a message to the conversation."""
        added = self._linked(message, self._next_id())
        self._body.emit(MessageAdded(message=added))
        return added

    async def turn(self, *, history: HistoryRef) -> Turn:
        """Call the model once, then the tools that it asks for, in parallel and behind gates."""
        number, id = next(self._turns), self._next_id()
        record = await self._call_within_window(number, history, id)
        message = record.message
        self._body.emit(Usage(model=message.model or "", cost=record.cost))
        if not message.is_empty:
            message = self._linked(message, id)
            self._body.emit(MessageAdded(message=message))
        uses = [
            Use(self._body, self._assignment, call, ruling, f"{number}.{index}")
            for index, (call, ruling) in enumerate(
                zip(message.tool_calls, record.rulings, strict=True)
            )
        ]
        results = await asyncio.gather(*map(self._use, uses))
        owed = [use.call for use, result in zip(uses, results, strict=True) if result is None]
        return Turn(message, record.cost, list(filter(None, results)), owed, record.verdict)

    def blame_last_turn(self, error: Exception) -> Exception:
        """Mark an error, so that a retry of the run that it ends calls the model again."""
        self._body.blame(error, self._last_turn)
        return error

    async def _call_within_window(self, number: int, history: HistoryRef, id: str) -> TurnRecord:
        spare = MAX_COMPACTIONS
        while (record := await self._call(Place(number, history.tip, id, spare > 0))) is None:
            history, spare = await self._compact(history), spare - 1
        return record

    async def _call(self, place: Place) -> TurnRecord | None:
        work = Work(
            kind="turn",
            name="turn",
            fingerprint=str(place.number),
            input={"after": place.tip},
            perform=functools.partial(call_model, self._assignment, place),
            decode=lambda value: value and TurnRecord.model_validate(value),
            effect="read",
            retries=MODEL_RETRIES,
            retry_any_error=False,
        )
        record: TurnRecord | None = await self._body.issue(work)
        self._last_turn = work.id
        return record

    async def _compact(self, history: HistoryRef) -> HistoryRef:
        summary: Summary = await self._body.issue(
            Work(
                name="compact",
                input={"after": history.tip},
                perform=functools.partial(compact, self._assignment, history.tip),
                decode=Summary.model_validate,
                effect="read",
                retries=MODEL_RETRIES,
                retry_any_error=False,
            )
        )
        self._body.emit(Usage(model=summary.message.model or "", cost=summary.cost))
        self.add(summary.message)
        return self.history

    async def _use(self, use: Use) -> Message | None:
        self._body.emit(ToolCalled(call=use.call))
        if result := await use.result():
            result = self._linked(result, self._next_id())
            self._body.emit(ToolReturned(name=use.call.name, message=result))
        return result

    def _next_id(self) -> str:
        return derived_id("msg", self._body.origin.run_id, next(self._messages))

    def _linked(self, message: Message, id: str) -> Message:
        linked = message.model_copy(update={"id": id, "parent_id": self._tip})
        self._tip = id
        return linked

"""`ctx`: what an agent's handler works with. All of this is body code, and is replayed."""

import asyncio
import functools
import itertools
import json
from dataclasses import dataclass

from outlast.agents.turn import Briefing, Equipped, Ruling, TurnRecord, call_model
from outlast.core.codec import Json
from outlast.core.errors import FatalError, OutcomeUnknown
from outlast.core.events import MessageAdded, ToolCalled, ToolReturned, Usage
from outlast.core.ids import derived_id
from outlast.core.messages import Cost, Message, ToolCall
from outlast.durable.approvals import Decision, decision_on
from outlast.durable.body import Body
from outlast.durable.commands import Pause, Work

MODEL_RETRIES = 4


@dataclass(frozen=True)
class HistoryRef:
    """A conversation by reference. A step reads the messages, so the journal never holds them."""

    tip: str | None


@dataclass(frozen=True)
class Turn:
    message: Message
    cost: Cost
    results: list[Message]
    """One for each of the message's tool calls."""


class Context:
    def __init__(
        self,
        body: Body,
        equipped: Equipped,
        *,
        tip: str | None,
        briefing: Briefing,
        system: str,
        max_turns: int,
    ) -> None:
        self.max_turns = max_turns
        self._body = body
        self._equipped = equipped
        self._tip = tip
        self._briefing = briefing
        self._system = system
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
        record: TurnRecord = await self._body.issue(
            Work(
                kind="turn",
                name="turn",
                fingerprint=str(number),
                input={"after": history.tip},
                perform=functools.partial(
                    call_model, self._equipped, history.tip, self._briefing, self._system, id
                ),
                decode=TurnRecord.model_validate,
                effect="read",
                retries=MODEL_RETRIES,
                retry_any_error=False,
            )
        )
        message, self._last_turn = record.message, f"turn:{number}:1"
        self._body.emit(Usage(model=message.model or "", cost=record.cost))
        if message.text.strip() or message.tool_calls:
            message = self._linked(message, id)
            self._body.emit(MessageAdded(message=message))
        uses = [
            self._use(call, ruling, f"{number}.{index}")
            for index, (call, ruling) in enumerate(
                zip(message.tool_calls, record.rulings, strict=True)
            )
        ]
        return Turn(message, record.cost, list(await asyncio.gather(*uses)))

    def blame_last_turn(self, error: Exception) -> Exception:
        """Mark an error, so that a retry of the run that it ends calls the model again."""
        self._body.blame(error, self._last_turn)
        return error

    async def _use(self, call: ToolCall, ruling: Ruling, place: str) -> Message:
        self._body.emit(ToolCalled(call=call))
        content, is_error = await self._result(call.name, ruling, place)
        result = Message(role="tool", tool_call_id=call.id, content=content, is_error=is_error)
        result = self._linked(result, self._next_id())
        self._body.emit(ToolReturned(name=call.name, message=result))
        return result

    async def _result(self, name: str, ruling: Ruling, place: str) -> tuple[str, bool]:
        """What the model is told of a call, and whether that is an error."""
        if ruling.problem:
            return ruling.problem, True
        arguments, preface = ruling.arguments, ""
        if ruling.gated:
            decision = await self._approval(name, arguments, place)
            if decision.status == "rejected":
                why = f" The reason: {decision.reason}" if decision.reason else ""
                return f"A person rejected this call, so it did not run.{why}", True
            if decision.payload != arguments:
                arguments = decision.payload
                preface = f"A person changed the arguments to {_text(arguments)}. The result:\n"
        try:
            return preface + _text(await self._step(name, arguments, ruling, place)), False
        except OutcomeUnknown as error:
            return preface + error.message, True
        except Exception as error:
            return f"{preface}The tool failed with {type(error).__name__}: {error}", True

    async def _approval(self, name: str, arguments: Json, place: str) -> Decision:
        tool = self._equipped.agent.tools.get(name)
        pause = Pause(
            kind="approval",
            name="approval",
            fingerprint=place,
            input={"topic": name, "payload": arguments},
            title=f"Approve {name}",
            topic=name,
            payload=arguments,
            decode=decision_on(arguments),
        )
        if tool:
            pause.schema, pause.check = tool.spec.parameters, tool.signature.encode
        decision: Decision = await self._body.issue(pause)
        return decision

    async def _step(self, name: str, arguments: Json, ruling: Ruling, place: str) -> Json:
        tool = self._equipped.agent.tools.get(name)

        async def perform() -> Json:
            if tool is None:
                raise FatalError(f"The tool '{name}' has been removed, so it did not run.")
            return await tool.perform(arguments)

        return await self._body.issue(
            Work(
                kind="tool",
                name=name,
                fingerprint=place,
                input=arguments,
                perform=perform,
                effect="once" if tool and tool.effect == "once" else ruling.effect,
                retries=tool.retries if tool else 0,
                retry_any_error=False,
                timeout=tool.timeout if tool else None,
            )
        )

    def _next_id(self) -> str:
        return derived_id("msg", self._body.origin.run_id, next(self._messages))

    def _linked(self, message: Message, id: str) -> Message:
        linked = message.model_copy(update={"id": id, "parent_id": self._tip})
        self._tip = id
        return linked


def _text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

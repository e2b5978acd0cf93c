"""A run's turns, and the messages that they add. All of this is workflow code, and is replayed."""

import asyncio
import functools
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from outlast.agents.compaction import compact
from outlast.agents.model_step import Slot, call_model
from outlast.agents.records import OutputValidation, Steering, Summary, TurnRecord
from outlast.agents.run_context import AgentRunContext
from outlast.agents.tool_executor import ToolExecutor
from outlast.core.events import MessageAdded, ToolCalled, ToolReturned
from outlast.core.ids import derived_id
from outlast.core.messages import Completion, Cost, Message, ToolCall
from outlast.durable.commands import RunStep
from outlast.durable.instance import WorkflowInstance

MODEL_RETRIES = 4
MAX_COMPACTIONS = 3
"""The most compactions before one turn."""


@dataclass(frozen=True)
class Turn:
    """The result of `ctx.turn`: one reply of the model, and the results of its tool calls."""

    message: Message
    """The model's reply."""
    cost: Cost
    """The tokens and the price of the model call."""
    results: list[Message]
    """The results of the tools that the model called."""
    for_client: list[ToolCall]
    """The calls that have no result yet, because the chat client runs those tools."""
    verdict: OutputValidation | None
    """Whether the answer matches the output schema. None if there is no schema or no answer."""
    is_cut_off: bool = False
    """Whether the output limit or a content filter cut the answer short."""

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tool calls that the model asked for."""
        return self.message.tool_calls

    @property
    def completion(self) -> Completion:
        """Why the reply ended: `complete`, `tool_calls`, `length` or `filtered`."""
        return self.message.completion or "complete"

    @property
    def refusal(self) -> str | None:
        """The model's explanation, if it refused to answer."""
        return self.message.refusal

    @property
    def reasoning_content(self) -> str | None:
        """The model's reasoning, if the provider returned any."""
        return self.message.reasoning_content


class Conversation:
    """Runs the turns of one run, and links each new message to the previous message."""

    def __init__(self, instance: WorkflowInstance, after: str | None) -> None:
        self.tip = after
        self.last_shown = ""
        self.last_verdict: OutputValidation | None = None
        self.model_calls = itertools.count(1)
        self._instance = instance
        self._messages = itertools.count(1)
        self._last_turn = ""
        self._floor = asyncio.Lock()
        """Run one turn at a time, so that tool results follow their calls."""

    def add(self, message: Message) -> Message:
        added = self._linked(message, self._next_id())
        self._instance.emit(MessageAdded(message=added))
        return added

    async def turn(self, run_context: AgentRunContext) -> Turn:
        """Call the model once, then run its tool calls in parallel, each after any approval."""
        async with self._floor:
            number, id = next(self.model_calls), self._next_id()
            # The default loop of a root run has no turn beside it to race for the same budget.
            is_alone = run_context.agent.on_message is None and not self._instance.origin.parent_id
            spare = MAX_COMPACTIONS
            while True:
                slot = Slot(number, self.tip, id, spare > 0, is_counted=is_alone)
                record = await self._call(run_context, slot)
                if isinstance(record, TurnRecord):
                    break
                if record is None:
                    await self.compact(run_context)
                    spare -= 1
                for said in record.steering if record else ():
                    self._instance.emit(MessageAdded(message=self._linked(said, said.id)))
            message, self.last_verdict = record.message, record.verdict
            if not message.is_empty:
                message = self._linked(_marked(message, run_context), id)
                self._instance.emit(MessageAdded(message=message))
                self.last_shown = message.text if run_context.options.is_shown else self.last_shown
            return await self._with_results(run_context, number, record, message, self._use)

    async def aside(self, run_context: AgentRunContext) -> Turn:
        """Run a turn that neither sees the conversation nor adds to it."""
        number = next(self.model_calls)
        record = await self._call(run_context, Slot(number, None, self._next_id(), False))
        assert isinstance(record, TurnRecord)
        return await self._with_results(
            run_context, number, record, record.message, ToolExecutor.result
        )

    async def _with_results(
        self,
        run_context: AgentRunContext,
        number: int,
        record: TurnRecord,
        message: Message,
        carry_out: Callable[[ToolExecutor], Awaitable[Message | None]],
    ) -> Turn:
        asked = enumerate(zip(message.tool_calls, record.rulings, strict=True))
        uses = [
            ToolExecutor(self._instance, run_context, *pair, f"{number}.{index}")
            for index, pair in asked
        ]
        results = await asyncio.gather(*map(carry_out, uses))
        owed = [use.call for use, result in zip(uses, results, strict=True) if result is None]
        return Turn(
            message,
            record.cost,
            list(filter(None, results)),
            owed,
            record.verdict,
            record.is_cut_off,
        )

    def blame_last_turn(self, error: Exception) -> Exception:
        """Mark an error, so that if it fails the run, a retry calls the model again."""
        self._instance.blame(error, self._last_turn)
        return error

    async def _call(self, run_context: AgentRunContext, slot: Slot) -> TurnRecord | Steering | None:
        work = RunStep(
            kind="turn",
            name="turn",
            fingerprint=str(slot.number),
            input={"after": slot.tip},
            perform=functools.partial(call_model, run_context, slot),
            restore=TurnRecord.restored,
            limits=run_context.model_limits,
            stamp={"turns": slot.number} if slot.is_counted else {},
            effect="read",
            is_safe_in_trial=True,
            retries=MODEL_RETRIES,
            retry_any_error=False,
        )
        record: TurnRecord | Steering | None = await self._instance.issue(work)
        self._last_turn = work.id
        return record

    async def compact(self, run_context: AgentRunContext) -> bool:
        """Summarise the older messages. Returns whether there was anything to summarise."""
        summary: Summary | None = await self._instance.issue(
            RunStep(
                name="compact",
                input={"after": self.tip},
                perform=functools.partial(compact, run_context, self.tip),
                decode=lambda value: value and Summary.model_validate(value),
                effect="read",
                is_safe_in_trial=True,
                retries=MODEL_RETRIES,
                retry_any_error=False,
            )
        )
        if summary:
            self.add(summary.message)
        return summary is not None

    async def _use(self, use: ToolExecutor) -> Message | None:
        if not use.run_context.options.is_shown:
            result = await use.result()
            return result and self.add(_marked(result, use.run_context))
        self._instance.emit(ToolCalled(call=use.call))
        if result := await use.result():
            result = self._linked(result, self._next_id())
            self._instance.emit(ToolReturned(name=use.call.name, message=result))
        return result

    def _next_id(self) -> str:
        return derived_id("msg", self._instance.origin.identity, next(self._messages))

    def _linked(self, message: Message, id: str) -> Message:
        linked = message.model_copy(update={"id": id, "parent_id": self.tip})
        self.tip = id
        return linked


def _marked(message: Message, run_context: AgentRunContext) -> Message:
    return (
        message
        if run_context.options.is_shown
        else message.model_copy(update={"source": "working"})
    )

"""One model call, as a step.

Everything that depends on the agent's code is looked up here and recorded with the reply: which
tool calls are valid, their effects, and which need approval. So the control flow of the workflow
code depends only on the journal, and editing an agent never blocks its runs.
"""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from outlast.agents import attachments, budget, compaction, steering
from outlast.agents.built_in import memory
from outlast.agents.call_planning import plan_call
from outlast.agents.citations import cited_in
from outlast.agents.links import with_links
from outlast.agents.middleware.interface import ModelCall
from outlast.agents.middleware.models import ModelChain
from outlast.agents.notices import client_call_id
from outlast.agents.output_schema import OutputSchema
from outlast.agents.records import OutputValidation, Steering, TurnRecord
from outlast.agents.run_context import AgentRunContext
from outlast.agents.tools import AnyTool
from outlast.agents.toolsets import project
from outlast.agents.transcript import as_json, for_model
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.events import Reasoning, Text, TurnRestarted
from outlast.core.ids import derived_id
from outlast.core.messages import Message, ToolCall
from outlast.core.runs import Run
from outlast.core.secrets import masked
from outlast.db.transaction import Tx
from outlast.durable.scope import StepScope, require_step
from outlast.engine.store import runs
from outlast.models.interface import ModelReply, Stream
from outlast.services.scope import step_platform
from outlast.sessions import message_history
from outlast.sessions.branch_cache import BranchCache

_USABLE_ID = re.compile(r"[!-~]{1,200}")


@dataclass(frozen=True)
class Slot:
    """The position of a turn in its run and in the conversation."""

    number: int
    tip: str | None
    message_id: str
    may_compact: bool
    is_counted: bool = False
    """Whether the commit before the turn has counted it. Otherwise the turn counts itself."""


async def call_model(run_context: AgentRunContext, slot: Slot) -> Json:
    """Return a stored `TurnRecord`. If more must be done first: `Steering`, or None to compact."""
    step, dependencies = require_step(), run_context.dependencies
    if step.repeated and run_context.options.is_shown:
        step.emit(TurnRestarted(message_id=slot.message_id))
    claimed = None if slot.is_counted else await claim_turn(run_context, slot.number)
    if rewritten := run_context.options.rewritten:
        await dependencies.database.write(message_history.rewrite_for_model, *rewritten)
    lineage, branch, news = await dependencies.database.read_small(
        _read, run_context, step.origin.run_id, slot, claimed
    )
    if news:
        return Steering(steering=news).model_dump(exclude_defaults=True)
    shape, tools = _shape(run_context), await run_context.toolbox()
    forced = {n: tools[n] for n in run_context.given.must_call if slot.number == 1 and n in tools}
    history = await attachments.loaded(for_model(branch), run_context.setup.home)
    messages, chain = _messages(run_context.options.request, history), run_context.model_chain
    prompt = ModelCall(
        system=await _system(run_context, shape),
        messages=messages,
        new=_new_in(messages, run_context),
        tools=[tool.spec for tool in (forced or tools).values()],
        must_call=bool(forced),
        answer_schema=shape.schema if shape and not forced else None,
    )
    stream = _EventStream(slot.message_id, with_text=prompt.answer_schema is None)
    if (reply := await _reply(run_context, chain, prompt, slot, stream)) is None:
        return None
    if chain.layers and chain.offered is not None:  # Middleware may have taken tools away.
        tools = {name: tool for name, tool in tools.items() if name in chain.offered}
    record = await _recorded(run_context, slot, reply, tools, branch, lineage)
    if record.message.sent and stream.has_text:
        stream("text", record.message.content.removeprefix(reply.message.content))
    return record.stored()


def _read(
    tx: Tx, run_context: AgentRunContext, run_id: str, slot: Slot, lineage: list[Run] | None
) -> tuple[list[Run], list[Message], list[Message]]:
    """Return the lineage, the branch and any steering. A handler must see each message itself."""
    limits, now = run_context.dependencies.limits, run_context.dependencies.clock.now()
    lineage = lineage or budget.require_within(tx, runs.lineage(tx, run_id), limits, now)
    [run, *above], is_default = lineage, run_context.agent.on_message is None
    is_steered = is_default and run.kind == "agent" and run.session_id and not above
    if is_steered and (news := steering.waiting(tx, run)):
        return lineage, [], news
    conversation = (run.name, run.session_id) if run.session_id and not above else run.id
    settled = slot.tip if is_default else run_context.setup.after  # A handler may rewrite its own.
    branches = step_platform().resource(BranchCache)
    return lineage, branches.since_summary(tx, conversation, slot.tip, settled), []


async def _recorded(
    run_context: AgentRunContext,
    slot: Slot,
    reply: ModelReply,
    tools: Mapping[str, AnyTool],
    branch: Sequence[Message],
    lineage: Sequence[Run],
) -> TurnRecord:
    calls = reply.message.tool_calls and [
        *_with_own_ids(reply.message.tool_calls, branch, slot.message_id)
    ]
    gates = await run_context.gates(lineage) if calls else {}
    rulings = [await plan_call(call, tools, gates, run_context, lineage[-1]) for call in calls]
    for index, plan in enumerate(rulings):
        if plan.way == "client":
            id = client_call_id(lineage[0].id, slot.number, index)
            calls[index] = calls[index].model_copy(update={"id": id, "for_client": True})
    message = reply.message.model_copy(update={"tool_calls": calls})
    message, verdict = _shaped(message, _shape(run_context))
    message = await _with_citations(run_context, message, branch, lineage[-1].id)
    if not calls and message.text.strip() and run_context.options.is_shown:
        home, run_id = run_context.setup.home, lineage[0].id
        message = await with_links(message, branch, home, run_id, is_text=not verdict)
    is_answer = not calls and verdict is None and bool(message.text.strip())
    is_short = message.completion in ("length", "filtered") and not message.refusal
    return TurnRecord(
        message=message,
        cost=reply.cost,
        rulings=rulings,
        verdict=verdict,
        is_cut_off=is_answer and is_short,
    )


async def _with_citations(
    run_context: AgentRunContext, reply: Message, branch: Sequence[Message], root_id: str
) -> Message:
    """A reply may cite what the conversation was given, and what its subagents were."""
    citing = [message for message in branch if message.citations]
    offered = [citation for message in citing for citation in message.citations]
    searches = [message.citations for message in citing if message.role == "tool"]
    numbered = searches[0] if len(searches) == 1 and not run_context.agent.subagents else []
    if run_context.agent.subagents and "[" in reply.text:
        offered += await run_context.dependencies.database.read(message_history.citations, root_id)
    cited = cited_in(reply.text, offered, numbered)
    return reply.model_copy(update={"citations": cited}) if cited else reply


async def claim_turn(run_context: AgentRunContext, number: int) -> list[Run]:
    """Count this model call against the limits. Returns the run and its ancestors."""
    dependencies = run_context.dependencies
    claim = (require_step().origin.run_id, number, dependencies.limits, dependencies.clock.now())
    return await dependencies.database.write(budget.claim_turn, *claim)


async def _system(run_context: AgentRunContext, shape: OutputSchema | None) -> str:
    own = run_context.options.system
    texts = [await run_context.instruction(), run_context.given.system] if own is None else [own]
    if (home := run_context.setup.home).hosting and home.has_project:
        texts.append(await project.briefing(home.hosting, run_context.mode))
    has_caller = require_step().origin.caller is not None
    if run_context.agent.remembers(run_context.role, has_caller) and not run_context.trial:
        texts.append(await memory.recalled())
    return "\n\n".join(filter(None, [*texts, shape.demand if shape else ""]))


def _messages(request: str, history: list[Message]) -> list[Message]:
    asked = next((message.text for message in reversed(history) if message.role == "user"), None)
    is_new = request and request != asked
    return [*history, Message(role="user", content=masked(request))] if is_new else history


def _new_in(messages: Sequence[Message], run_context: AgentRunContext) -> int:
    """Count the last messages, as far back as they are the run's input or a handler's request."""
    has_request = bool(messages) and messages[-1].role == "user" and not messages[-1].id
    stored = messages[: len(messages) - has_request]
    steered = sum(1 for _ in itertools.takewhile(lambda m: m.steered_by, reversed(stored)))
    before = stored[: len(stored) - steered]
    sent = len(run_context.given.messages) if before and before[-1].is_input else 0
    return min(sent, len(before)) + steered + has_request


def _shape(run_context: AgentRunContext) -> OutputSchema | None:
    given = run_context.given
    if not run_context.options.is_shown:
        return None
    if (model := run_context.role.output) and given.task is None:
        return OutputSchema(model.model_json_schema(), model)
    schema = run_context.given.answer_schema
    return None if schema is None else OutputSchema(schema)


async def _reply(
    run_context: AgentRunContext, chain: ModelChain, prompt: ModelCall, slot: Slot, stream: Stream
) -> ModelReply | None:
    def can_compact() -> bool:
        stored = [m for m in prompt.messages if m.id or m.role != "user"]
        return slot.may_compact and compaction.can_shorten(stored)

    if compaction.is_due(prompt, await chain.model.route.window()) and can_compact():
        return None
    try:
        if not run_context.options.is_shown:
            return await chain.reply(prompt)
        restart = functools.partial(require_step().emit, TurnRestarted(message_id=slot.message_id))
        return await chain.reply(replace(prompt, stream=stream, restart=restart))
    except OutlastError as error:
        if error.code == "model_context_exceeded" and can_compact():
            return None
        raise


@dataclass
class _EventStream:
    """Streams a reply as events. Text that still needs validation is held back."""

    message_id: str
    with_text: bool
    has_text: bool = False
    _step: StepScope = field(default_factory=require_step)

    def __call__(self, kind: Literal["text", "reasoning"], delta: str) -> None:
        if self.with_text or kind == "reasoning":
            self.has_text |= kind == "text"
            event, attempt = Text if kind == "text" else Reasoning, self._step.step.attempt
            self._step.emit(event(message_id=self.message_id, attempt=attempt, delta=delta))


def _shaped(
    message: Message, shape: OutputSchema | None
) -> tuple[Message, OutputValidation | None]:
    """Validate the answer against the output schema, if any. A client gets only a valid answer."""
    if shape is None or not message.text.strip():
        return message, None
    if message.tool_calls:
        thoughts = "\n\n".join(filter(None, (message.reasoning_content, message.text)))
        return message.model_copy(update={"content": "", "reasoning_content": thoughts}), None
    verdict = shape.judge(message.text)
    changed = {"source": "correction"} if verdict.fault else {"content": as_json(verdict.output)}
    return message.model_copy(update=changed), verdict


def _with_own_ids(
    calls: Sequence[ToolCall], history: Sequence[Message], message_id: str
) -> Iterator[ToolCall]:
    """Give each call a unique id. Some providers send no id, or the same id every time."""
    taken = {call.id for message in history for call in message.tool_calls}
    for index, call in enumerate(calls):
        is_usable = call.id not in taken and _USABLE_ID.fullmatch(call.id)
        taken.add(id := call.id if is_usable else derived_id("call", message_id, index))
        yield call.model_copy(update={"id": id})

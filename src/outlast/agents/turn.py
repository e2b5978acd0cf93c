"""One model call, as a step.

Everything that depends on the agent's code is looked up here and recorded with the reply: which
calls are valid, their effects and their gates. So the body's control flow depends on the journal
alone, and editing an agent never blocks its runs.
"""

import contextvars
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from outlast.agents.agent import Agent
from outlast.agents.models import Model, Prompt
from outlast.agents.transcript import arguments_of, well_formed
from outlast.core.catalogue import ErrorCode
from outlast.core.codec import Json, Record
from outlast.core.errors import OutlastError
from outlast.core.events import Notice, Reasoning, Text, TurnRestarted
from outlast.core.ids import derived_id
from outlast.core.journal import Effect
from outlast.core.messages import Cost, Message, ToolCall
from outlast.core.templates import render
from outlast.durable.scope import require_step
from outlast.services.prompts import emptied
from outlast.store import ledger, versions
from outlast.store.database import Database
from outlast.store.versions import Address


@dataclass(frozen=True)
class Equipped:
    """An agent together with what a runtime gives it."""

    agent: Agent
    models: Callable[[str], Model]
    database: Database


class Briefing(Record):
    """What a run's model is told before the conversation. This is a stored format."""

    prompt_key: str = ""
    prompt_version: int | None = None
    """The version that was published when the run began, if any was."""


class Ruling(Record):
    """What is to be done with one tool call. This is a stored format."""

    problem: str | None = None
    """Why it cannot run, for the model to read."""
    arguments: Json = None
    effect: Effect = "once"
    gated: bool = False


class TurnRecord(Record):
    """A turn's journal entry. This is a stored format."""

    message: Message
    cost: Cost = Cost()
    rulings: list[Ruling] = []


async def call_model(
    equipped: Equipped, tip: str | None, briefing: Briefing, system: str, message_id: str
) -> Json:
    step, agent = require_step(), equipped.agent
    if step.repeated:
        step.emit(TurnRestarted(message_id=message_id))

    def stream(kind: Literal["text", "reasoning"], delta: str) -> None:
        event = Text if kind == "text" else Reasoning
        step.emit(event(message_id=message_id, attempt=step.step.attempt, delta=delta))

    history = well_formed(await equipped.database.read(ledger.branch, tip))
    prompt = Prompt(
        system="\n\n".join(
            part for part in (await _instruction(equipped, briefing), system) if part
        ),
        messages=history,
        tools=[tool.spec for tool in agent.tools.values()],
    )
    reply = await equipped.models(agent.model).reply(prompt, stream)
    calls = list(_with_own_ids(reply.message.tool_calls, history, message_id))
    record = TurnRecord(
        message=reply.message.model_copy(update={"tool_calls": calls}),
        cost=reply.cost,
        rulings=[_rule(agent, call) for call in calls],
    )
    return record.model_dump(exclude_defaults=True)


async def _instruction(equipped: Equipped, briefing: Briefing) -> str:
    agent, address = equipped.agent, Address("prompts", equipped.agent.name, briefing.prompt_key)
    if briefing.prompt_version is None:
        return ""
    found = await equipped.database.read(versions.get, address, briefing.prompt_version)
    text = found.value if found else ""
    if problem := emptied(agent.name, briefing.prompt_key, text, agent.prompt_variables):
        step = require_step()
        code: ErrorCode = "prompt_would_empty"
        step.emit(Notice(level="error", message=problem, code=code, step_id=step.step.step_id))
        contextvars.Context().run(logging.getLogger("outlast").error, "%s", problem)
        return ""
    return render(text, agent.prompt_variables)


def _with_own_ids(
    calls: Sequence[ToolCall], history: Sequence[Message], message_id: str
) -> Iterator[ToolCall]:
    """Some providers send no id, or the same one every time."""
    taken = {"", *(call.id for message in history for call in message.tool_calls)}
    for index, call in enumerate(calls):
        id = derived_id("call", message_id, index) if call.id in taken else call.id
        taken.add(id)
        yield call.model_copy(update={"id": id})


def _rule(agent: Agent, call: ToolCall) -> Ruling:
    if (tool := agent.tools.get(call.name)) is None:
        known = ", ".join(agent.tools) or "none"
        return Ruling(problem=f"There is no tool {call.name!r}. The tools are: {known}.")
    try:
        arguments = tool.signature.encode(arguments_of(call))
    except ValueError as error:
        return Ruling(problem=f"The tool did not run. Its arguments cannot be used: {error}.")
    except OutlastError as error:
        return Ruling(problem=f"The tool did not run. {error.message}")
    gated = agent.interrupt_on.get(tool.name, False)
    return Ruling(arguments=arguments, effect=tool.effect, gated=gated)

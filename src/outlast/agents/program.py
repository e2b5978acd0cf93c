"""An agent as something that the engine can run: one run handles one message."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pydantic import Field, ValidationError

from outlast.agents import loop
from outlast.agents.context import Context
from outlast.agents.turn import Briefing, Equipped
from outlast.core.codec import Codec, Json, Record
from outlast.core.errors import OutlastError, explain
from outlast.core.messages import Message
from outlast.core.runs import Concurrency, RunKind
from outlast.durable.commands import Work
from outlast.durable.scope import require_body, require_step
from outlast.store import ledger, versions
from outlast.store.versions import Address

HEAD = "head"
MAX_MESSAGES = 10_000

_INPUT = Codec[Json](Json, "The agent's input")


class AgentInput(Record):
    """A run's input. This is a stored format."""

    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES)
    """Only those that the session does not have yet."""
    after: str | None = HEAD
    """The message that they follow: an id, the session's latest when the run begins, or none."""
    system: str = ""
    """The caller's own system text."""


class Setup(Briefing):
    """The first step's journal entry. This is a stored format."""

    loop_version: int
    max_turns: int
    after: str | None


@dataclass(frozen=True)
class AgentProgram:
    equipped: Equipped
    kind: RunKind = "agent"
    concurrency: Concurrency = "concurrent"

    @property
    def name(self) -> str:
        return self.equipped.agent.name

    def validate(self, input: object) -> Json:
        given = input if isinstance(input, AgentInput) else _from_author(input)
        if not any(last.role == "user" and last.content.strip() for last in given.messages[-1:]):
            problem = "The last of the messages must be the user's, and not be empty."
            raise OutlastError("request_invalid", problem)
        return _INPUT.encode(given.model_dump(exclude_defaults=True))

    def prepare(self, input: Json) -> Callable[[], Awaitable[Json]]:
        given = AgentInput.model_validate(input)

        async def set_up() -> Json:
            after, session_id = given.after, require_step().origin.session_id
            read, key = self.equipped.database.read, self.equipped.agent.prompt_key
            if after == HEAD:
                after = session_id and await read(ledger.head, self.name, session_id)
            published = await read(versions.get, Address("prompts", self.name, key))
            return Setup(
                loop_version=loop.VERSION,
                max_turns=loop.MAX_TURNS,
                prompt_key=key,
                prompt_version=published.version if published else None,
                after=after,
            ).model_dump()

        async def main() -> Json:
            body = require_body("An agent")
            setup: Setup = await body.issue(
                Work(name="setup", perform=set_up, decode=Setup.model_validate, effect="read")
            )
            ctx = Context(
                body,
                self.equipped,
                tip=setup.after,
                briefing=setup,
                system=given.system,
                max_turns=setup.max_turns,
            )
            added = [ctx.add(message) for message in given.messages]
            return await loop.default_loop(added[-1], ctx)

        return main


def _from_author(input: object) -> AgentInput:
    """A string, or a list of messages as the OpenAI API spells simple ones."""
    items = [{"role": "user", "content": input}] if isinstance(input, str) else input
    if not isinstance(items, list | tuple) or not all(isinstance(item, dict) for item in items):
        problem = "An agent's input must be a string, or a list of {'role', 'content'} messages."
        raise OutlastError("request_invalid", problem)
    system = [str(item.get("content", "")) for item in items if item.get("role") == "system"]
    messages = [item for item in items if item.get("role") != "system"]
    try:
        return AgentInput.model_validate({"messages": messages, "system": "\n\n".join(system)})
    except ValidationError as error:
        problem = f"The agent's input is invalid: {explain(error)}"
        raise OutlastError("request_invalid", problem) from None

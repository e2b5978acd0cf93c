"""What the loop needs from a model, whoever provides it."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, Protocol

from outlast.agents.records import ToolSpec
from outlast.core.codec import Json, dumps
from outlast.core.messages import Cost, Message

BYTES_PER_TOKEN = 4
TOKENS_PER_MESSAGE = 4
TOKENS_PER_IMAGE = 1_000

Stream = Callable[[Literal["text", "reasoning"], str], None]
"""Takes each piece of a reply as it is written."""


def unheard(kind: str, delta: str) -> None:
    """The stream of a reply that nobody follows."""


@dataclass(frozen=True)
class Prompt:
    system: str
    messages: Sequence[Message]
    """Well formed: each tool call has an id of its own, and is followed by exactly one result."""
    tools: Sequence[ToolSpec] = ()
    must_call: bool = False
    answer_schema: Json = None
    max_tokens: int | None = None
    logprobs: bool = False

    @property
    def tokens(self) -> int:
        """An estimate, which needs no tokenizer."""
        preamble = tokens_in(self.system + "".join(map(dumps, self.tools)))
        return preamble + sum(map(tokens_of, self.messages))


def tokens_in(text: str) -> int:
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN


def tokens_of(message: Message) -> int:
    text = message.text + "".join(call.name + call.arguments for call in message.tool_calls)
    return tokens_in(text) + TOKENS_PER_MESSAGE + TOKENS_PER_IMAGE * len(message.images)


@dataclass(frozen=True)
class Reply:
    message: Message
    cost: Cost = field(default_factory=Cost)
    logprobs: Sequence[Json] = ()
    """For each token, as OpenAI's API has them, if they were asked for and given."""


class Model(Protocol):
    async def reply(self, prompt: Prompt, stream: Stream) -> Reply:
        """One whole reply. Raises OutlastError, with a transient code if a retry may help."""

    async def window(self) -> int | None:
        """How many tokens a prompt may have, if that is known."""


current: ContextVar[Callable[[], Model]] = ContextVar("outlast_model")
"""Inside a tool, the model of the agent that called it."""

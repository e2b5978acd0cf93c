"""What the loop needs from a model, whoever provides it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from outlast.core.codec import Json
from outlast.core.messages import Cost, Message

Stream = Callable[[Literal["text", "reasoning"], str], None]
"""Takes each piece of a reply as it is written."""


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json


@dataclass(frozen=True)
class Prompt:
    system: str
    messages: Sequence[Message]
    """Well formed: each tool call has an id of its own, and is followed by exactly one result."""
    tools: Sequence[ToolSpec]


@dataclass(frozen=True)
class Reply:
    message: Message
    cost: Cost = field(default_factory=Cost)


class Model(Protocol):
    async def reply(self, prompt: Prompt, stream: Stream) -> Reply:
        """One whole reply. Raises OutlastError, with a transient code if a retry may help."""

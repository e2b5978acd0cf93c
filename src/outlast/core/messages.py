"""The messages of a conversation, in a form that belongs to no provider and no protocol."""

from typing import Literal

from pydantic import ConfigDict, Field

from outlast.core.codec import Json, Record
from outlast.core.files import Attachment

Completion = Literal["complete", "tool_calls", "length", "filtered"]


class ToolSpec(Record):
    """A tool as a model is told of it."""

    name: str
    description: str = ""
    parameters: Json
    """The JSON Schema of its arguments."""


class ToolCall(Record):
    id: str
    name: str
    arguments: str
    """The text that the model wrote, which need not be valid JSON."""
    opaque: dict[str, Json] = Field(default_factory=dict)
    for_client: bool = False
    """Whether the chat client declared the tool, and so owes the result."""
    fault: str | None = None
    """Why the provider itself rejected the call. Such a call never runs."""


class Block(Record):
    """One part of a reply, with all that its provider wants back in later requests."""

    kind: Literal["text", "reasoning", "tool_call"]
    """The nth `tool_call` block stands for the message's nth call."""
    text: str = ""
    id: str | None = None
    signature: str | None = None
    provider: str | None = None
    details: dict[str, Json] | None = None


class Message(Record):
    role: Literal["user", "assistant", "tool"]
    content: str = ""
    images: list[str] = Field(default_factory=list)
    """Web or `data:` URLs, which only the provider opens."""
    files: list[Attachment] = Field(default_factory=list)
    kind: str | None = None
    payload: Json = None
    """Structured input, for a handler: what it is, and its data."""
    id: str = ""
    parent_id: str | None = None
    """The message before this one. Messages form a tree, so a conversation can branch."""
    client_id: str | None = None
    """The id by which a client knows it, if that is another."""
    source: Literal["client", "correction", "summary", "foreign", "working"] | None = None
    """Set for a result that a client gave, for an answer of the wrong shape and our complaint
    about it, for a summary that stands in for earlier messages, for a reply in a client's history
    that names a run which is not the client's, and for a handler's turn that no client is shown."""
    covers: str | None = None
    """The last message that a summary stands in for, together with that one's tool results."""

    rewritten: dict[str, Json] | None = None
    """The members that a model gets in place of these, because a handler has changed them."""

    tool_calls: list[ToolCall] = Field(default_factory=list)
    completion: Completion | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    model: str | None = None
    protocol: str | None = None
    """The provider's protocol in which the reply came. None stands for chat completions."""
    blocks: list[Block] = Field(default_factory=list)
    """The reply's parts in their order, for a model on that protocol."""
    opaque: dict[str, Json] = Field(default_factory=dict)
    """The members of a chat completion that its model wants back, such as signed reasoning."""
    prefix: str | None = None
    """A digest of all that the model had been sent, if its reasoning is bound to that."""

    tool_call_id: str | None = None
    is_error: bool = False

    @property
    def text(self) -> str:
        """What a person is shown."""
        return self.content or self.refusal or ""

    @property
    def is_empty(self) -> bool:
        has_more = self.images or self.files or self.tool_calls or self.tool_call_id
        return not (self.text.strip() or has_more or self.is_structured)

    @property
    def is_structured(self) -> bool:
        return self.kind is not None or self.payload is not None

    @property
    def is_input(self) -> bool:
        """Whether it came from the caller's side of the conversation."""
        return self.source == "client" or (self.role == "user" and self.source is None)

    @property
    def is_internal(self) -> bool:
        """Whether it is for the model alone."""
        return self.source in ("correction", "summary", "working")

    @property
    def shown_id(self) -> str:
        return self.client_id or self.id


class Tokens(Record):
    input: int = 0
    """All of the prompt, cached or not."""
    output: int = 0
    """With the model's reasoning."""
    cached: int = Field(default=0, exclude_if=lambda count: not count)
    """The part of `input` that was read from the provider's cache."""
    cache_write: int = Field(default=0, exclude_if=lambda count: not count)
    """The part of `input` that was written to that cache."""

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            input=self.input + other.input,
            output=self.output + other.output,
            cached=self.cached + other.cached,
            cache_write=self.cache_write + other.cache_write,
        )


class Cost(Record):
    tokens: Tokens = Field(default_factory=Tokens)
    usd: float | None = None
    """None when the price is unknown."""

    def __add__(self, other: "Cost") -> "Cost":
        usd = None if self.usd is None or other.usd is None else self.usd + other.usd
        return Cost(tokens=self.tokens + other.tokens, usd=usd)


class MessageInput(Record):
    """A message as a caller gives it."""

    model_config = ConfigDict(extra="forbid")

    text: str = ""
    kind: str | None = Field(default=None, min_length=1, max_length=200)
    payload: Json = None

    @property
    def message(self) -> Message:
        return Message(role="user", content=self.text, kind=self.kind, payload=self.payload)

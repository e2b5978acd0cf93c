"""The messages of a conversation, in a form that belongs to no provider and no protocol."""

from typing import Literal

from pydantic import ConfigDict, Field

from outlast.core.codec import Json, Record
from outlast.core.derived import Derivable
from outlast.core.documents import Citation
from outlast.core.files import Attachment
from outlast.core.outcomes import CallOutcome, of_call_without_one

Completion = Literal["complete", "tool_calls", "length", "filtered"]


class ToolSpec(Derivable):
    """The description of a tool that is sent to a model."""

    name: str
    description: str = ""
    parameters: Json
    """The JSON Schema of its arguments."""


class ToolCall(Record):
    """A model's request to run a tool."""

    id: str
    """The tool's result refers to this id in `Message.tool_call_id`."""
    name: str
    arguments: str
    """The arguments as the model wrote them. The text may not be valid JSON."""
    opaque: dict[str, Json] = Field(default_factory=dict)
    """Provider-specific fields, which are sent back unchanged in later requests."""
    for_client: bool = False
    """Whether the chat client declared the tool, and so must supply the result."""
    fault: str | None = None
    """Why the provider itself rejected the call. Such a call never runs."""


class Block(Record):
    """One part of a reply, with the data that its provider needs back in later requests."""

    kind: Literal["text", "reasoning", "tool_call"]
    """The nth `tool_call` block stands for the message's nth call."""
    text: str = ""
    id: str | None = None
    signature: str | None = None
    provider: str | None = None
    details: dict[str, Json] | None = None


class Message(Derivable):
    """One message of a conversation: a user's input, a model's reply or a tool's result."""

    role: Literal["user", "assistant", "tool"]
    content: str = ""
    images: list[str] = Field(default_factory=list)
    """Web or `data:` URLs, which only the provider opens."""
    files: list[Attachment] = Field(default_factory=list)
    """The files that are attached to the message."""
    sent: list[Attachment] = Field(default_factory=list, exclude_if=lambda sent: not sent)
    """The files that a tool has handed to the user, or to which a reply links."""
    steered_by: str | None = Field(default=None, exclude_if=lambda run_id: not run_id)
    """For a message that reached a run under way: the id of the run that it was queued as."""
    citations: list[Citation] = Field(default_factory=list, exclude_if=lambda cited: not cited)
    """For a reply, the passages that it cites. For a tool's result, those that it offers."""
    kind: str | None = None
    """For structured input to a handler: a label that says what `payload` is."""
    payload: Json = None
    """For structured input to a handler: the data."""
    id: str = ""
    parent_id: str | None = None
    """The message before this one. Messages form a tree, so a conversation can branch."""
    client_id: str | None = None
    """The id that a client uses for this message, if it differs from `id`."""
    source: (
        Literal["client", "correction", "summary", "foreign", "working", "decision", "refusal"]
        | None
    ) = None
    """Where the message came from, if it is not an ordinary message.

    - `client`: a tool result that a client supplied.
    - `correction`: an answer that did not fit the output schema, or the request to correct it.
    - `summary`: a summary that replaces earlier messages.
    - `foreign`: a reply in a client's history that names a run which is not that client's.
    - `working`: a handler's turn that is not shown to clients.
    - `decision`: what became of a call that has waited for approval beside the conversation.
    - `refusal`: the set reply of a middleware that has refused.
    """
    covers: str | None = None
    """For a summary: the id of the last message that it replaces, with its tool results."""

    rewritten: dict[str, Json] | None = None
    """Fields that a handler has changed. The model gets these values in place of the originals."""

    tool_calls: list[ToolCall] = Field(default_factory=list)
    completion: Completion | None = None
    """Why the model stopped writing."""
    refusal: str | None = None
    """The model's explanation, if it refused to answer."""
    reasoning_content: str | None = None
    """The model's reasoning as text, if the provider returned it."""
    model: str | None = None
    """The model that wrote the reply."""
    protocol: str | None = None
    """The provider's protocol in which the reply came. None stands for chat completions."""
    blocks: list[Block] = Field(default_factory=list)
    """The reply's parts in order. They are sent back only to the same model and protocol."""
    opaque: dict[str, Json] = Field(default_factory=dict)
    """Fields of a chat completion that must be sent back to its model, such as signed reasoning."""
    prefix: str | None = None
    """A digest of the request, if the reply's reasoning is valid only after that exact request."""

    tool_call_id: str | None = None
    """For a tool's result: the id of the call that it answers."""
    is_error: bool = False
    """For a tool's result: whether the call failed."""
    outcome: CallOutcome | None = Field(default=None, exclude_if=lambda outcome: not outcome)
    """For a tool's result: what became of the call, unless it was simply done."""

    @property
    def call_outcome(self) -> CallOutcome:
        return self.outcome or of_call_without_one(self.content, self.is_error)

    @property
    def text(self) -> str:
        """The text to show to a person: the content, or else the refusal."""
        return self.content or self.refusal or ""

    @property
    def text_with_file_names(self) -> str:
        return "\n".join(filter(None, [self.text, *(f"[{file.name}]" for file in self.files)]))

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
        """Whether only the model sees this message."""
        return self.source in ("correction", "summary", "working", "decision")

    @property
    def shown_id(self) -> str:
        return self.client_id or self.id


class Tokens(Record):
    """The token counts of one or more model calls. Counts can be added with `+`."""

    input: int = 0
    """All tokens of the prompt, including cached tokens."""
    output: int = 0
    """All tokens that the model wrote, including its reasoning."""
    cached: int = Field(default=0, exclude_if=lambda count: not count)
    """The part of `input` that was read from the provider's cache."""
    cache_write: int = Field(default=0, exclude_if=lambda count: not count)
    """The part of `input` that was written to that cache."""
    reasoning: int = Field(default=0, exclude_if=lambda count: not count)
    """The part of `output` that was reasoning, if the provider says."""

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            input=self.input + other.input,
            output=self.output + other.output,
            cached=self.cached + other.cached,
            cache_write=self.cache_write + other.cache_write,
            reasoning=self.reasoning + other.reasoning,
        )


class Cost(Record):
    """The tokens and the money that one or more model calls used. Costs can be added with `+`."""

    tokens: Tokens = Field(default_factory=Tokens)
    usd: float | None = None
    """The price in US dollars, or None if it is unknown."""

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

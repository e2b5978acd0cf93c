"""What an agent needs from a model, whoever provides it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from outlast.core.codec import Json, dumps
from outlast.core.derived import derived
from outlast.core.messages import Cost, Message, ToolSpec
from outlast.models.tokens import tokens_in, tokens_of

if TYPE_CHECKING:
    from pydantic_ai.models import Model as PydanticAiModel

Stream = Callable[[Literal["text", "reasoning"], str], None]
"""A callback that takes each piece of a reply as it is written: `stream("text", "Hel")`.

The first argument is `"text"` or `"reasoning"`.
"""


def discard(kind: str, delta: str) -> None:
    """A `Stream` that ignores every piece."""


@dataclass(frozen=True)
class ModelRequest:
    """Everything that is sent to a model for one reply."""

    system: str
    """The system prompt. It may be empty."""
    messages: Sequence[Message]
    """The conversation. Each tool call has a unique id, and is followed by exactly one result."""
    tools: Sequence[ToolSpec] = ()
    """The tools that the model may call."""
    must_call: bool = False
    """Whether the reply has to call one of the tools."""
    answer_schema: Json = None
    """The JSON Schema that a final answer has to fit. The caller checks the answer."""
    max_tokens: int | None = None
    """The most tokens that the reply may have."""
    logprobs: bool = False
    """Whether the caller could use `ModelReply.logprobs`. A model may ignore this."""
    options: Mapping[str, Json] = field(default_factory=dict)
    """Other options that a caller of `ambient.ai` has passed, such as `temperature`."""

    @property
    def tokens(self) -> int:
        """An estimate of the request's size in tokens, made without a tokenizer."""
        preamble = tokens_in(self.system + "".join(derived(tool, dumps) for tool in self.tools))
        return preamble + sum(derived(message, tokens_of) for message in self.messages)


@dataclass(frozen=True)
class ModelReply:
    """A model's complete reply to one `ModelRequest`."""

    message: Message
    """The reply. It must have the role `assistant`, and holds text, tool calls or both."""
    cost: Cost = field(default_factory=Cost)
    """The tokens that the call used, and its price if known."""
    logprobs: Sequence[Json] = ()
    """The log probabilities of each token, in OpenAI's format, if requested and available."""


class Model(Protocol):
    """The interface that an agent calls. Implement it to use any provider.

    Three attributes are optional. `name` is shown in runs. `context_window` is the model's limit in
    tokens, so that compaction can start in time. With `takes_pdf = True`, PDFs arrive in
    `Message.files`, and not as extracted text.

    Example:
        ```python
        class Echo:
            async def reply(self, request: ModelRequest, stream: Stream) -> ModelReply:
                text = request.messages[-1].text
                stream("text", text)
                return ModelReply(Message(role="assistant", content=text))


        agent = Agent(name="echo", model=Echo())
        ```
    """

    async def reply(self, request: ModelRequest, stream: Stream) -> ModelReply:
        """Return the model's complete reply.

        For a temporary failure, raise `OutlastError("model_unavailable", "why")`. The call is then
        retried.

        Args:
            request: The system prompt, the messages and the tools.
            stream: Call this with each piece of the reply, to show it while it is written.
        """


ModelChoice: TypeAlias = "str | Model | PydanticAiModel[Any]"
"""What `model=` takes: a binding's name, a provider's id for a model, or a model itself."""


def is_pydantic_ai(model: object) -> bool:
    """Whether this is a Pydantic AI model. The check does not import that library."""
    classes = {(each.__module__, each.__name__) for each in type(model).__mro__}
    return ("pydantic_ai.models", "Model") in classes


def is_model_choice(model: object) -> bool:
    if isinstance(model, str | type):
        return isinstance(model, str) and bool(model)
    return is_pydantic_ai(model) or inspect.iscoroutinefunction(getattr(model, "reply", None))


def name_of(model: ModelChoice) -> str:
    if isinstance(model, str):
        return model
    attribute = "model_name" if is_pydantic_ai(model) else "name"
    return str(getattr(model, attribute, None) or type(model).__name__)

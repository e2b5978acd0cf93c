"""What an author's middleware sees of a model call and of a tool call."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from outlast.core.callers import Caller
from outlast.core.errors import FatalError, UsageError
from outlast.core.events import Notice
from outlast.core.messages import Message
from outlast.core.secrets import masked
from outlast.durable.scope import current_step
from outlast.models.interface import ModelChoice, ModelReply, ModelRequest, Stream, discard

if TYPE_CHECKING:
    from outlast.core.evaluation import Choice, Noul, Score

Purpose = Literal["turn", "compaction", "evaluation", "tool", "side"]


class Refused(FatalError):
    """Raise this in middleware to refuse a call. Its text is the reply, or the tool's result."""


async def _as_they_are(messages: Sequence[Message]) -> Sequence[Message]:
    return messages


@dataclass(frozen=True)
class ModelCall(ModelRequest):
    """A request on its way to a model. Change it with `dataclasses.replace`."""

    model: "ModelChoice | None" = None
    """Another model than the one that would be called."""
    purpose: Purpose = "turn"
    """`tool` is a tool's own use of the model, and `side` a chat client's request for a title."""
    caller: Caller | None = None
    new: int = 0
    """How many of the last messages have come from outside since the model last replied."""
    questions: "Mapping[str, Choice | Score | Noul] | None" = None
    """For an evaluation. The one message is then the state, and the reply is an `Evaluation`."""
    stream: Stream = discard
    restart: Callable[[], None] = lambda: None
    """Called when what has been streamed is void, because a fallback begins again."""
    salt: str = field(default="", repr=False)
    """A secret for making pseudonyms. It stays the same for one tenant."""
    files_as_text: Callable[[Sequence[Message]], Awaitable[Sequence[Message]]] = _as_they_are
    """Moves the text of attached files and PDFs into their messages' content."""


@dataclass(frozen=True)
class ToolUse:
    """A call on its way to a tool. Change its arguments with `dataclasses.replace`."""

    name: str
    arguments: dict[str, Any]
    """The validated arguments, as JSON."""
    caller: Caller | None
    has_gate: bool
    """If so, the arguments cannot be changed. Any approval has been given by now."""


ToModel = Callable[[ModelCall], Awaitable[ModelReply]]
ToTool = Callable[[ToolUse], Awaitable[Any]]


class Middleware:
    """Sees, and may change or refuse, an agent's calls. Define either method, or both.

    They run inside the call's step, so they may do I/O and are not repeated by a replay.

    Example:
        ```python
        class Frugal(Middleware):
            streams = True

            async def wrap_model(self, request, proceed):
                return await proceed(replace(request, model="small"))
        ```
    """

    streams = False
    """Set this if `wrap_model` leaves the reply's text as it is, or changes `request.stream` to
    match. Otherwise no text reaches the client before `wrap_model` has returned."""

    async def wrap_model(self, request: ModelCall, proceed: ToModel) -> ModelReply:
        """Return the model's reply, which `await proceed(request)` gives."""
        return await proceed(request)

    async def wrap_tool(self, call: ToolUse, proceed: ToTool) -> Any:
        """Return the tool's result, which `await proceed(call)` gives as JSON."""
        return await proceed(call)


def defining(method: str, layers: Iterable[Middleware]) -> list[Middleware]:
    """Return those that have a method of their own. They need not derive from `Middleware`."""
    unchanged = None, getattr(Middleware, method)
    found = ((layer, getattr(layer, method, None)) for layer in layers)
    return [layer for layer, own in found if getattr(own, "__func__", own) not in unchanged]


def checked_middleware(layers: Sequence[Middleware]) -> list[Middleware]:
    for layer in layers:
        own = [getattr(layer, m) for m in ("wrap_model", "wrap_tool") if defining(m, [layer])]
        if isinstance(layer, type) or not own or not all(map(inspect.iscoroutinefunction, own)):
            raise UsageError(
                f"{layer!r:.100} is no middleware. Give an instance that has "
                "`async def wrap_model(self, request, proceed)` or "
                "`async def wrap_tool(self, call, proceed)`."
            )
    return [*layers]


def record(layer: Middleware, refusal: Refused, what: str) -> None:
    """Put a refusal among the run's events, once, under the name of the layer that raised it."""
    if hasattr(refusal, "__notes__"):
        return
    refusal.add_note(message := masked(f"{type(layer).__name__} has refused {what}: {refusal}"))
    if step := current_step():
        step.emit(Notice(level="warning", message=message, step_id=step.step.step_id))

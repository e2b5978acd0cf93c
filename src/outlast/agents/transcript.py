"""Turning a branch of the message history into messages that the strictest provider accepts."""

import itertools
import json
from collections.abc import Iterator, Sequence

from outlast.core.codec import Json
from outlast.core.derived import derived
from outlast.core.messages import Message, ToolCall

CANCELLED = (
    "This call was cancelled before it returned. If it had already begun, it may have had its "
    "effect."
)
UNANSWERED = "The client has given no result for this call."


def for_model(branch: Sequence[Message]) -> list[Message]:
    """Return the latest summary and the messages that follow it, with one result for each call."""
    said = [derived(m, _changed) or m for m in branch if m.source != "summary"]
    said = list(_well_formed(said))
    if summary := next((m for m in reversed(branch) if m.source == "summary"), None):
        covered = next(n for n, message in enumerate(said) if message.id == summary.covers)
        said = [summary, *itertools.dropwhile(_is_result, said[covered + 1 :])]
    if not any(message.source in ("refusal", "working") for message in said):
        return said
    said = without_refusals(said)
    return [m for m, then in itertools.zip_longest(said, said[1:]) if not _is_draft_of(m, then)]


def without_refusals(messages: Sequence[Message]) -> list[Message]:
    """Leave out what middleware has refused, or the next turn would show it to the model."""
    kept: list[Message] = []
    for message in messages:
        is_refusal = message.source == "refusal"
        while is_refusal and kept and kept[-1].role == "user" and kept[-1].is_input:
            kept.pop()
        kept += [] if is_refusal and not (kept and _is_result(kept[-1])) else [message]
    return kept


def _changed(message: Message) -> Message | None:
    """The message as a model gets it, or None if that is how it is stored."""
    said = _spoken(as_rewritten(message))
    if (calls := [_parsable(call) for call in said.tool_calls]) != said.tool_calls:
        said = said.model_copy(update={"tool_calls": calls})
    return None if said is message else said


def as_rewritten(message: Message) -> Message:
    return (
        Message.model_validate(dict(message) | message.rewritten) if message.rewritten else message
    )


def _spoken(message: Message) -> Message:
    if not message.is_structured:
        return message
    data = as_json(message.model_dump(include={"kind", "payload"}, exclude_none=True))
    return message.model_copy(update={"content": f"{message.content}\n{data}".strip()})


def _is_draft_of(message: Message, following: Message | None) -> bool:
    """A handler often returns what its last turn wrote, and the model need not read it twice."""
    is_text = message.source == "working" and message.role == "assistant" and not message.tool_calls
    return (
        is_text
        and following is not None
        and (following.role, following.text) == (message.role, message.text)
    )


def _well_formed(branch: Sequence[Message]) -> Iterator[Message]:
    """Put one result after each tool call, in the order of the calls.

    A result in any other place is dropped, unless it is a client's late result for an earlier call.
    """
    owed: dict[str | None, ToolCall] = {}
    for position, message in enumerate(branch, 1):
        if message.role == "tool":
            if owed and (late := owed.pop(message.tool_call_id, None)):
                text = f"[The earlier call of {late.name} has now returned]\n{message.content}"
                yield Message(role="user", id=message.id, content=text)
            continue
        yield message
        for call in message.tool_calls:
            if (result := _result_of(call, branch, position)) is None and call.for_client:
                owed[call.id] = call
            why = UNANSWERED if call.for_client else CANCELLED
            yield result or Message(role="tool", tool_call_id=call.id, content=why, is_error=True)


def _result_of(call: ToolCall, branch: Sequence[Message], start: int) -> Message | None:
    """Look among the results that begin at `start`. A client may give only its own tools'."""
    for position in range(start, len(branch)):
        if (result := branch[position]).role != "tool":
            break
        if result.tool_call_id == call.id and (call.for_client or result.source != "client"):
            return result
    return None


def _is_result(message: Message) -> bool:
    return message.role == "tool"


def as_json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else as_json(value)


def arguments_of(call: ToolCall) -> dict[str, Json]:
    """Parse a call's arguments. Raises `ValueError` unless they are a JSON object or empty."""
    try:
        arguments = json.loads(call.arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"they are not valid JSON ({error})") from None
    if not isinstance(arguments, dict):
        raise ValueError("they must be a JSON object of arguments by name")
    return arguments


def _parsable(call: ToolCall) -> ToolCall:
    try:
        if arguments_of(call):
            return call
    except ValueError:
        pass
    return call.model_copy(update={"arguments": "{}"})


def squeezed(text: str) -> str:
    """Remove all whitespace for a comparison, because clients trim and rewrap text."""
    return "".join(text.split())

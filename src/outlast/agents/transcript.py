"""Turning a branch of the ledger into a history that the strictest provider accepts."""

import json
from collections.abc import Iterator, Sequence

from outlast.core.codec import Json
from outlast.core.messages import Message, ToolCall

NO_RESULT = (
    "This call was cancelled before it returned. If it had already begun, it may have had its "
    "effect."
)


def well_formed(branch: Sequence[Message]) -> list[Message]:
    """Each call gets one result, in the order of the calls, and a stray result is left out."""
    return list(_repaired(branch))


def _repaired(branch: Sequence[Message]) -> Iterator[Message]:
    for position, message in enumerate(branch):
        if message.role == "tool":
            continue
        if not message.tool_calls:
            yield message
            continue
        yield message.model_copy(update={"tool_calls": [_parsable(c) for c in message.tool_calls]})
        results = {}
        for later in range(position + 1, len(branch)):
            if branch[later].role != "tool":
                break
            results[branch[later].tool_call_id] = branch[later]
        for call in message.tool_calls:
            missing = Message(role="tool", tool_call_id=call.id, content=NO_RESULT, is_error=True)
            yield results.get(call.id, missing)


def arguments_of(call: ToolCall) -> dict[str, Json]:
    """Raises ValueError unless the model wrote a JSON object, or nothing."""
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

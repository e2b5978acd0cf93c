"""A conversation as it is shown: each call together with its result."""

from collections.abc import Sequence
from dataclasses import dataclass

from outlast.agents.transcript import EDITED
from outlast.core.messages import Message, ToolCall


@dataclass(frozen=True)
class Entry:
    """A message, with each of its tool calls and that call's result."""

    message: Message
    calls: list[tuple[ToolCall, Message | None]]

    @staticmethod
    def was_edited(result: Message) -> bool:
        return result.content.startswith(EDITED)


def transcript(messages: Sequence[Message]) -> list[Entry]:
    results = {message.tool_call_id: message for message in messages if message.role == "tool"}
    called = {call.id for message in messages for call in message.tool_calls}
    return [
        Entry(message, [(call, results.get(call.id)) for call in message.tool_calls])
        for message in messages
        if message.tool_call_id not in called
    ]

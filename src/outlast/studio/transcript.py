"""A conversation as it is shown: each call together with its result."""

from collections.abc import Sequence
from dataclasses import dataclass

from outlast.core.messages import Message, ToolCall
from outlast.core.unknown_outcomes import UnknownOutcome
from outlast.runtime.runtime import Runtime
from outlast.sessions.exchanges import Exchange


@dataclass(frozen=True)
class Entry:
    """A message, with each of its tool calls and that call's result."""

    message: Message
    calls: list[tuple[ToolCall, Message | None]]


def transcript(messages: Sequence[Message]) -> list[Entry]:
    results = {message.tool_call_id: message for message in messages if message.role == "tool"}
    called = {call.id for message in messages for call in message.tool_calls}
    return [
        Entry(message, [(call, results.get(call.id)) for call in message.tool_calls])
        for message in messages
        if message.tool_call_id not in called
    ]


@dataclass(frozen=True)
class ChatPart:
    """One exchange of a chat, with all that is shown of it."""

    exchange: Exchange
    entries: list[Entry]
    is_interrupted: bool
    """Whether the last entry is a reply that was never finished, and is not in the history."""
    unknown: list[UnknownOutcome]


async def chat_parts(
    runtime: Runtime, messages: Sequence[Message], exchanges: Sequence[Exchange], count: int
) -> tuple[list[ChatPart], bool]:
    """Return the last exchanges that have `count` entries, and whether there are earlier ones."""
    stored, parts = {entry.message.id: entry for entry in transcript(messages)}, list[ChatPart]()
    for exchange in reversed(exchanges):
        if count <= 0:
            break
        entries = [stored[id] for id in exchange.message_ids if id in stored]
        entries += transcript(exchange.left_out)
        has_text = exchange.outcome not in ("completed", "queued") and not exchange.is_pruned
        draft = await runtime.chat.draft(exchange.run_id) if has_text else None
        drafts = transcript([draft]) if draft and draft.id not in stored else []
        is_interrupted = bool(drafts) and exchange.outcome != "running"
        unknown = await _unknown(runtime, exchange, entries)
        parts.append(ChatPart(exchange, entries + drafts, is_interrupted, unknown))
        count -= len(entries)
    return parts[::-1], len(parts) < len(exchanges)


async def _unknown(
    runtime: Runtime, exchange: Exchange, entries: Sequence[Entry]
) -> list[UnknownOutcome]:
    results = (result for entry in entries for _, result in entry.calls if result)
    if "outcome unknown" not in {exchange.outcome, *(result.call_outcome for result in results)}:
        return []
    return (await runtime.runs.unknown_outcomes(run_id=exchange.run_id, resolved=True)).data

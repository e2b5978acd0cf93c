"""Stored messages as the messages and parts that `useChat` shows."""

from collections.abc import Iterator, Sequence

from outlast.core.codec import Json, loads
from outlast.core.messages import Message, ToolCall
from outlast.protocols.ai_sdk.request import REPLY

Chunk = dict[str, Json]


def ui_messages(stored: Sequence[Message]) -> list[Json]:
    """All that follows a user's message is one reply."""
    shown: list[Json] = []
    calls: dict[str | None, Chunk] = {}
    for message in stored:
        if message.role == "user":
            shown.append({"id": message.shown_id, "role": "user", "parts": [*_sent(message)]})
        elif message.role == "tool":
            result = result_of(message)
            state = "output-error" if "errorText" in result else "output-available"
            calls.get(message.tool_call_id, {}).update(result, state=state)
        else:
            if not shown or shown[-1]["role"] == "user":
                id = REPLY + (shown[-1]["id"] if shown else "first")
                shown.append({"id": id, "role": "assistant", "parts": []})
            made = {call.id: _call_part(call) for call in message.tool_calls}
            calls.update(made.items())
            shown[-1]["parts"] += [*_said(message), *sources_of(message), *made.values()]
    return shown


def call_of(call: ToolCall) -> Chunk:
    given = {"toolCallId": call.id, "input": _parsed(call.arguments or "{}")}
    return given | ({} if call.for_client else {"providerExecuted": True})


def result_of(message: Message) -> Chunk:
    if message.is_error or message.call_outcome == "rejected":
        return {"errorText": message.content}
    return {"output": _parsed(message.content)}


def sources_of(message: Message) -> Iterator[Chunk]:
    for cited in message.citations:
        yield {"type": "source-url", "sourceId": cited.url, "url": cited.url, "title": cited.source}


def _call_part(call: ToolCall) -> Chunk:
    return {"type": f"tool-{call.name}", "state": "input-available", **call_of(call)}


def _sent(message: Message) -> Iterator[Chunk]:
    yield {"type": "text", "text": message.text_with_file_names}
    yield from ({"type": "file", "mediaType": "image/*", "url": url} for url in message.images)


def _said(message: Message) -> Iterator[Chunk]:
    yield {"type": "step-start"}
    for kind, text in (("reasoning", message.reasoning_content), ("text", message.text)):
        if text:
            yield {"type": kind, "text": text, "state": "done"}


def _parsed(text: str) -> Json:
    """A tool's result is stored as the text that the model gets."""
    try:
        return loads(text) if text.startswith(("{", "[")) else text
    except (ValueError, RecursionError):
        return text

"""Converts between Outlast's messages and Pydantic AI's. Pydantic AI's types are never stored."""

from collections.abc import Iterator, Sequence
from typing import Any

import pydantic_ai.messages as theirs
from pydantic_core import to_jsonable_python

from outlast.core.messages import Block, Completion, Message, ToolCall
from outlast.models.provider import MALFORMED_CALL

_CUT_SHORT: dict[object, Completion] = {"length": "length", "content_filter": "filtered"}


def history_of(messages: Sequence[Message], provider: str) -> list[theirs.ModelMessage]:
    history: list[theirs.ModelMessage] = []
    tool_of = {call.id: call.name for message in messages for call in message.tool_calls}
    for message in messages:
        if message.role == "assistant":
            writer = provider if message.blocks else None
            parts = list(_reply_parts(message))
            history.append(
                theirs.ModelResponse(parts, model_name=message.model, provider_name=writer)
            )
            continue
        part = _result(message, tool_of) if message.role == "tool" else _request(message)
        if history and isinstance(last := history[-1], theirs.ModelRequest):
            last.parts = [*last.parts, part]  # The results of parallel calls must come together.
        else:
            history.append(theirs.ModelRequest([part]))
    return history


def _result(message: Message, tool_of: dict[str, str]) -> theirs.ModelRequestPart:
    id = message.tool_call_id or ""
    return theirs.ToolReturnPart(
        tool_of.get(id, "unnamed"),
        message.text,
        id,
        outcome="failed" if message.is_error else "success",
    )


def _request(message: Message) -> theirs.ModelRequestPart:
    media: list[theirs.UserContent] = [
        theirs.BinaryContent.from_data_uri(url) if url.startswith("data:") else theirs.ImageUrl(url)
        for url in message.images
    ]
    media += [theirs.BinaryContent(f.data or b"", media_type=f.media_type) for f in message.files]
    return theirs.UserPromptPart([*filter(None, [message.text]), *media] if media else message.text)


def _reply_parts(message: Message) -> Iterator[theirs.ModelResponsePart]:
    plain = [Block(kind="text", text=message.text)] if message.text else []
    calls = iter(message.tool_calls)
    for block in message.blocks or plain:
        origin: dict[str, Any] = {
            "id": block.id,
            "provider_name": block.provider,
            "provider_details": block.details,
        }
        if block.kind == "text":
            yield theirs.TextPart(block.text, **origin)
        elif block.kind == "reasoning":
            yield theirs.ThinkingPart(block.text, signature=block.signature, **origin)
        elif call := next(calls, None):
            yield theirs.ToolCallPart(call.name, call.arguments, call.id, **origin)
    yield from (theirs.ToolCallPart(call.name, call.arguments, call.id) for call in calls)


def message_of(response: theirs.ModelResponse) -> Message:
    details = response.provider_details or {}
    calls = [
        ToolCall(
            id=part.tool_call_id,
            name=part.tool_name or "unnamed",
            arguments=part.args_as_json_str(),
        )
        for part in response.tool_calls
    ]
    if details.get("finish_reason") == "MALFORMED_FUNCTION_CALL":
        calls.append(MALFORMED_CALL)
    blocks = [block for part in response.parts if (block := _block(part))]
    is_plain = not any(b.kind == "reasoning" or b.id or b.details for b in blocks)
    return Message(
        role="assistant",
        content="".join(block.text for block in blocks if block.kind == "text"),
        tool_calls=calls,
        completion=_CUT_SHORT.get(response.finish_reason, "tool_calls" if calls else "complete"),
        refusal=details.get("refusal") or None,
        reasoning_content=response.thinking or None,
        blocks=[] if is_plain else blocks,
    )


def _block(part: theirs.ModelResponsePart) -> Block | None:
    if not isinstance(part, theirs.TextPart | theirs.ThinkingPart | theirs.ToolCallPart):
        return None
    details = {name: v for name, v in (part.provider_details or {}).items() if name != "logprobs"}
    origin: dict[str, Any] = {
        "id": part.id,
        "provider": part.provider_name,
        "details": to_jsonable_python(details, bytes_mode="base64") or None,
    }
    if isinstance(part, theirs.ThinkingPart):
        return Block(kind="reasoning", text=part.content, signature=part.signature, **origin)
    if isinstance(part, theirs.TextPart):
        return Block(kind="text", text=part.content, **origin)
    return Block(kind="tool_call", **origin)

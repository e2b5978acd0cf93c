"""Formats a reply as a chat completion, whole or in chunks."""

from collections.abc import AsyncGenerator

from starlette.responses import Response

from outlast.chat.replies import ReplyEnd, TextDelta
from outlast.core.codec import Json, dumps
from outlast.core.error_codes import CATALOGUE
from outlast.core.errors import OutlastError
from outlast.core.messages import Tokens, ToolCall
from outlast.protocols.chat import Exchange, refusal
from outlast.protocols.http import frame

_FINISH = {"length": "length", "filtered": "content_filter"}


def completion(exchange: Exchange, reasoning: str, text: str, ending: ReplyEnd) -> Json:
    message: Json = {"role": "assistant", "content": text, "refusal": None}
    message["annotations"] = annotations_of(text, ending)
    if reasoning:
        message["reasoning_content"] = reasoning
    if ending.calls:
        message |= {"content": text or None, "tool_calls": list(map(_call, ending.calls))}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish(ending)}
    return _envelope(exchange, "chat.completion", [choice]) | _usage(ending.tokens)


async def chunks(exchange: Exchange, *, with_usage: bool) -> AsyncGenerator[bytes]:
    def chunk(delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return frame(_envelope(exchange, "chat.completion.chunk", [choice]))

    yield chunk({"role": "assistant", "content": ""})
    written: list[str] = []
    before, _, after = chunk({"content": ""}).rpartition(b'""')  # Encoded once, for every token.
    try:
        async for part in exchange.reply:
            if isinstance(part, TextDelta):
                if part.is_reasoning:
                    yield chunk({"reasoning_content": part.text})
                else:
                    yield before + dumps(part.text).encode() + after
                    written.append(part.text)
                continue
            if annotations := annotations_of("".join(written), part):
                yield chunk({"annotations": annotations})
            for index, call in enumerate(part.calls):
                yield chunk({"tool_calls": [{"index": index, **_call(call)}]})
            yield chunk({}, _finish(part))
            if with_usage:
                yield frame(_envelope(exchange, "chat.completion.chunk", []) | _usage(part.tokens))
    except OutlastError as error:
        yield frame(error_body(error))
    else:
        yield frame("[DONE]")


def error_response(error: OutlastError) -> Response:
    return refusal(error, error_body(error))


def error_body(error: OutlastError) -> Json:
    kind = "server_error" if CATALOGUE[error.code].status >= 500 else "invalid_request_error"
    return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}


def annotations_of(text: str, ending: ReplyEnd) -> list[Json]:
    found = []
    for citation in ending.citations:
        if (start := text.find(words := citation.cited_as or "")) >= 0:
            span = {"start_index": start, "end_index": start + len(words)}
            cited = {"url": citation.url, "title": citation.source, **span}
            found.append({"type": "url_citation", "url_citation": cited})
    return found


def _finish(ending: ReplyEnd) -> str:
    return "tool_calls" if ending.calls else _FINISH.get(ending.completion, "stop")


def _call(call: ToolCall) -> dict[str, Json]:
    function = {"name": call.name, "arguments": call.arguments.strip() or "{}"}
    return {"id": call.id, "type": "function", "function": function}


def _envelope(exchange: Exchange, kind: str, choices: list[Json]) -> dict[str, Json]:
    return {
        "id": f"chatcmpl-{exchange.id}",
        "object": kind,
        "created": int(exchange.began_at.timestamp()),
        "model": exchange.agent,
        "choices": choices,
    }


def _usage(tokens: Tokens) -> dict[str, Json]:
    counts = {"prompt_tokens": tokens.input, "completion_tokens": tokens.output}
    return {"usage": counts | {"total_tokens": tokens.input + tokens.output}}

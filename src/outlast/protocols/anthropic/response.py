"""Formats a reply as an Anthropic message or event stream. Strict clients need the null fields."""

from collections.abc import AsyncGenerator, Iterator

from starlette.responses import Response

from outlast.agents.transcript import arguments_of, as_json
from outlast.chat.replies import ReplyEnd, TextDelta
from outlast.core.codec import Json
from outlast.core.error_codes import CATALOGUE
from outlast.core.errors import OutlastError
from outlast.core.messages import Tokens, ToolCall
from outlast.protocols.chat import Exchange, refusal
from outlast.protocols.http import frame

_STOP = {"length": "max_tokens", "filtered": "refusal"}
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
_COUNTS = (
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens_details",
    "server_tool_use",
)
_CIRCUMSTANCES = ("cache_creation", "inference_geo", "service_tier", "speed")


def message(
    exchange: Exchange, reasoning: str, text: str, ending: ReplyEnd, *, thinking: bool
) -> Json:
    blocks = [_block("thinking", reasoning)] if reasoning and thinking else []
    blocks += [_block("text", text) | {"citations": _citations(ending) or None}] if text else []
    blocks += [_tool_use(call, arguments_of(call)) for call in ending.calls]
    return _envelope(exchange, ending.tokens) | _stop(ending) | {"content": blocks}


async def events(exchange: Exchange, *, thinking: bool) -> AsyncGenerator[bytes]:
    yield _event("message_start", message=_envelope(exchange, Tokens()))
    blocks = _Blocks()
    try:
        async for part in exchange.reply:
            if isinstance(part, ReplyEnd):
                yield b"".join(blocks.finish(part))
            elif thinking or not part.is_reasoning:
                yield b"".join(blocks.write(part))
    except OutlastError as error:
        yield frame(_error(error), event="error")


class _Blocks:
    """Opens, fills and closes the content blocks of a streamed message."""

    def __init__(self) -> None:
        self._index = -1
        self._open: str | None = None

    def write(self, piece: TextDelta) -> Iterator[bytes]:
        kind = "thinking" if piece.is_reasoning else "text"
        if kind != self._open:
            yield from self._start(_block(kind, ""))
        yield self._delta({"type": f"{kind}_delta", kind: piece.text})

    def finish(self, ending: ReplyEnd) -> Iterator[bytes]:
        for citation in _citations(ending) if self._open == "text" else ():
            yield self._delta({"type": "citations_delta", "citation": citation})
        for call in ending.calls:
            yield from self._start(_tool_use(call, {}))
            yield self._delta(
                {"type": "input_json_delta", "partial_json": as_json(arguments_of(call))}
            )
        yield from self._close()
        yield _event("message_delta", delta=_stop(ending), usage=_usage(ending.tokens))
        yield _event("message_stop")

    def _start(self, block: Json) -> Iterator[bytes]:
        yield from self._close()
        self._index, self._open = self._index + 1, block["type"]
        yield _event("content_block_start", index=self._index, content_block=block)

    def _delta(self, delta: Json) -> bytes:
        return _event("content_block_delta", index=self._index, delta=delta)

    def _close(self) -> Iterator[bytes]:
        if self._open:
            yield _event("content_block_stop", index=self._index)


def error_response(error: OutlastError) -> Response:
    return refusal(error, _error(error))


def _error(error: OutlastError) -> Json:
    status = CATALOGUE[error.code].status
    kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
    detail = {"type": kind, "message": error.message, "code": error.code}
    return {"type": "error", "error": detail, "request_id": None}


def _event(type: str, **fields: Json) -> bytes:
    return frame({"type": type, **fields}, event=type)


def _envelope(exchange: Exchange, tokens: Tokens) -> dict[str, Json]:
    return {
        "id": f"msg_{exchange.id}",
        "type": "message",
        "role": "assistant",
        "model": exchange.agent,
        "content": [],
        "usage": _usage(tokens) | dict.fromkeys(_CIRCUMSTANCES),
        "diagnostics": None,
        **_stop(None),
    }


def _stop(ending: ReplyEnd | None) -> dict[str, Json]:
    reason = ending and ("tool_use" if ending.calls else _STOP.get(ending.completion, "end_turn"))
    sequence = ending.stop_sequence if ending and not ending.calls else None
    reason = "stop_sequence" if sequence else reason
    return {
        "stop_reason": reason,
        "stop_sequence": sequence,
        "stop_details": None,
        "container": None,
    }


def _usage(tokens: Tokens) -> dict[str, Json]:
    return {"input_tokens": tokens.input, "output_tokens": tokens.output, **dict.fromkeys(_COUNTS)}


def _block(kind: str, text: str) -> Json:
    return {"type": kind, kind: text} | (
        {"citations": None} if kind == "text" else {"signature": ""}
    )


def _citations(ending: ReplyEnd) -> list[Json]:
    return [
        {
            "type": "search_result_location",
            "source": citation.url,
            "title": citation.source,
            "cited_text": citation.quote,
            "search_result_index": index,
            "start_block_index": 0,
            "end_block_index": 1,
        }
        for index, citation in enumerate(ending.citations)
    ]


def _tool_use(call: ToolCall, input: Json) -> Json:
    return {
        "type": "tool_use",
        "id": call.id,
        "name": call.name,
        "input": input,
        "caller": {"type": "direct"},
    }

"""One call of `ambient.ai.chat.completions.create`, in the protocol that its binding uses."""

import asyncio
import importlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.messages import Tokens
from outlast.models.bound import BoundModel, plain_errors
from outlast.models.chat_completions import ChatCompletions
from outlast.models.completions_format import STATE, Completion, request_from
from outlast.models.endpoint import Endpoint
from outlast.models.interface import ModelReply, discard
from outlast.models.openai_calls import charge_for
from outlast.models.prices import cost_in
from outlast.models.route import Route
from outlast.models.tokens import tokens_in

if TYPE_CHECKING:
    from openai import AsyncStream
    from openai.types.chat import ChatCompletion, ChatCompletionChunk

_NOT_IN_RESPONSES = {
    *("n", "stop", "seed", "logit_bias", "frequency_penalty", "presence_penalty", "audio"),
    *("modalities", "prediction", "functions", "function_call", "web_search_options"),
}
"""Options that the Responses API lacks. A request that has any of them uses chat completions."""

Chunks = AsyncIterator["ChatCompletionChunk"]


async def complete(model: BoundModel, request: dict[str, Any]) -> "ChatCompletion | Chunks":
    async def attempt(route: Route) -> "ChatCompletion | Chunks":
        target = await route.model()
        if isinstance(target, ChatCompletions) or (
            _is_chat_only(request) and getattr(target, "endpoint", None)
        ):
            return await _passed_on(route, request)
        return await (_translated_stream if request.get("stream") else _translated)(
            model, route, request
        )

    def size() -> Tokens:
        most = request.get("max_completion_tokens") or request.get("max_tokens") or 0
        sent = [request["messages"], request.get("tools")]
        return Tokens(input=tokens_in(repr(sent)), output=most * (request.get("n") or 1))

    return await model.call(attempt, size)


def _is_chat_only(request: dict[str, Any]) -> bool:
    """Return whether the request has an option that only chat completions support.

    A request with tools never counts, because OpenAI's newer models call no tools on that API.
    """
    given = {name for name, value in request.items() if value and (name, value) != ("n", 1)}
    return bool(given & _NOT_IN_RESPONSES) and "tools" not in given


async def import_openai() -> None:
    # The import takes about a second, so keep it off the event loop.
    await asyncio.to_thread(importlib.import_module, "openai.lib._parsing")


async def _passed_on(route: Route, request: dict[str, Any]) -> "ChatCompletion | Chunks":
    endpoint = await route.endpoint()
    defaults = {name: v for name, v in route.binding.options.items() if name not in request}
    sent: dict[str, Any] = request | {
        "messages": [{k: v for k, v in m.items() if k != STATE} for m in request["messages"]],
        "extra_body": defaults | (request.get("extra_body") or {}),
    }
    if request.get("stream"):
        sent["stream_options"] = {"include_usage": True, **(request.get("stream_options") or {})}
    client = await endpoint.client()
    with endpoint.failures():
        reply: Any = await client.chat.completions.create(model=route.binding.model, **sent)
    if request.get("stream"):
        return _chunks(route, endpoint, reply)
    await charge_for(route, endpoint, reply, "choices")
    _require_whole(reply.choices[0].finish_reason or "stop")
    whole: ChatCompletion = reply
    return whole


async def _chunks(
    route: Route, endpoint: Endpoint, stream: "AsyncStream[ChatCompletionChunk]"
) -> Chunks:
    usage = finish_reason = None
    try:
        with plain_errors(), endpoint.failures():
            async with stream:
                async for chunk in stream:
                    usage = chunk.usage or usage
                    for choice in chunk.choices or ():
                        finish_reason = choice.finish_reason or finish_reason
                    yield chunk
    finally:
        await route.charge(cost_in(usage.model_dump(warnings=False) if usage else {}))
    _require_whole(finish_reason)


async def _translated(model: BoundModel, route: Route, request: dict[str, Any]) -> "ChatCompletion":
    from openai.types.chat import ChatCompletion

    whole = Completion().whole(await model.reply_from(route, request_from(request), discard))
    _require_whole(whole["choices"][0]["finish_reason"])
    return ChatCompletion.construct(**whole)


async def _translated_stream(model: BoundModel, route: Route, request: dict[str, Any]) -> Chunks:
    """Wait for the first chunk before returning, so that a refusal makes the call itself fail."""
    from openai.types.chat import ChatCompletionChunk

    completion, pieces = Completion(), asyncio.Queue[Json]()

    def stream(kind: str, text: str) -> None:
        pieces.put_nowait(completion.chunk(route.binding.model, kind, text))

    def end(done: "asyncio.Task[ModelReply]") -> None:
        pieces.put_nowait(None)
        if not done.cancelled():
            done.exception()  # Mark the error as seen: the caller may stop reading early.

    async def chunks(piece: Json) -> Chunks:
        try:
            while piece:
                yield ChatCompletionChunk.construct(**piece)
                piece = await pieces.get()
            with plain_errors():
                ending, usage = completion.last_chunks(replying.result())
            yield ChatCompletionChunk.construct(**ending)
            yield ChatCompletionChunk.construct(**usage)
            _require_whole(ending["choices"][0]["finish_reason"])
        finally:
            replying.cancel()

    replying = asyncio.create_task(model.reply_from(route, request_from(request), stream))
    replying.add_done_callback(end)
    try:
        if (first := await pieces.get()) is None:
            replying.result()
    except BaseException:
        replying.cancel()
        raise
    return chunks(first)


def _require_whole(finish_reason: str | None) -> None:
    if finish_reason == "content_filter":
        raise OutlastError("model_moderated", "The provider's filter cut the reply off.")
    if finish_reason in (None, "error"):
        raise OutlastError("model_unavailable", "The model's reply broke off before its end.")

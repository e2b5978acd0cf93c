"""`ambient.ai`: the configured provider, with OpenAI's own types and our error codes."""

from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from pydantic import BaseModel, ValidationError

from outlast.core.codec import Json
from outlast.core.errors import OutlastError, explain
from outlast.core.events import Usage
from outlast.core.results import Result
from outlast.core.secrets import masked
from outlast.durable.scope import current_step
from outlast.services.bindings import EMBEDDING, Bound
from outlast.services.client import Scope
from outlast.services.member import Member, operation
from outlast.services.settings import read_settings
from outlast.services.workspace_file import ModelBinding

if TYPE_CHECKING:
    from openai import AsyncStream
    from openai.types import CreateEmbeddingResponse, ImagesResponse, Model
    from openai.types.chat import (
        ChatCompletion,
        ChatCompletionChunk,
        ChatCompletionMessageParam,
        ParsedChatCompletion,
    )

M = TypeVar("M", bound=BaseModel)


class Ai:
    def __init__(self, scope: Scope) -> None:
        self.chat = Chat(scope)
        self.embeddings = Embeddings(scope)
        self.images = Images(scope)
        self.models = Models(scope)


class Chat:
    def __init__(self, scope: Scope) -> None:
        self.completions = Completions(scope)


class _Route(Member):
    capability = "ai.provider"

    async def _bound(self, model: str | None, setting: str) -> Bound:
        platform = self._platform
        name = model or getattr(await read_settings(platform), setting)
        is_bound = platform.environment.embedding_model or EMBEDDING in platform.toml.models
        if name is None and setting == "embedding_model" and is_bound:
            name = EMBEDDING
        if name is None:
            problem = f"Pass model=, or choose one with `outlast settings set {setting} MODEL`."
            raise OutlastError("model_not_configured", problem)
        return platform.bind(name)


class Completions(_Route):
    @overload
    def create(
        self,
        /,
        *,
        messages: Iterable["ChatCompletionMessageParam"],
        model: str | None = None,
        stream: Literal[True],
        **options: Any,
    ) -> Coroutine[Any, Any, Result[AsyncIterator["ChatCompletionChunk"]]]: ...
    @overload
    def create(
        self,
        /,
        *,
        messages: Iterable["ChatCompletionMessageParam"],
        model: str | None = None,
        stream: Literal[False] = False,
        response_format: type[M],
        **options: Any,
    ) -> Coroutine[Any, Any, Result["ParsedChatCompletion[M]"]]: ...
    @overload
    def create(
        self,
        /,
        *,
        messages: Iterable["ChatCompletionMessageParam"],
        model: str | None = None,
        stream: Literal[False] = False,
        **options: Any,
    ) -> Coroutine[Any, Any, Result["ChatCompletion"]]: ...
    @operation
    async def create(self, /, **request: Any) -> Any:
        """As in OpenAI's SDK. With a Pydantic class as `response_format`, read `message.parsed`."""
        bound = await self._bound(request.pop("model", None), "chat_model")
        client = await bound.provider.client()
        from openai.lib._parsing import type_to_response_format_param

        shape = request.get("response_format")
        if isinstance(shape, type):
            request["response_format"] = type_to_response_format_param(shape)
        if request.get("stream"):
            wanted = request.get("stream_options") or {}
            request["stream_options"] = {"include_usage": True, **wanted}
        request["messages"] = [
            message.model_dump(exclude_unset=True) if isinstance(message, BaseModel) else message
            for message in request["messages"]
        ]
        defaults = {name: value for name, value in bound.options.items() if name not in request}
        request["extra_body"] = defaults | (request.get("extra_body") or {})
        with bound.provider.failures():
            reply = await client.chat.completions.create(model=bound.model, **_masked(request))
        if request.get("stream"):
            return _chunks(bound, reply)
        await _settle(bound, reply, "choices")
        _require_whole(reply.choices[0].finish_reason or "stop")
        return _parsed(reply, shape) if isinstance(shape, type) else reply


class Embeddings(_Route):
    @operation
    async def create(
        self, /, *, input: str | list[str], model: str | None = None, **options: Any
    ) -> "CreateEmbeddingResponse":
        return await create_embeddings(await self._bound(model, "embedding_model"), input, options)


async def create_embeddings(
    bound: Bound, input: str | list[str], options: dict[str, Any]
) -> "CreateEmbeddingResponse":
    client = await bound.provider.client()
    defaults = {name: value for name, value in bound.options.items() if name not in options}
    # Not every provider knows base64.
    request = {"encoding_format": "float", "extra_body": defaults, **options, "input": input}
    with bound.provider.failures():
        reply = await client.embeddings.create(model=bound.model, **_masked(request))
    await _settle(bound, reply, "data")
    return reply


class Images(_Route):
    @operation
    async def generate(
        self, /, *, prompt: str, model: str | None = None, **options: Any
    ) -> "ImagesResponse":
        bound = await self._bound(model, "image_model")
        client = await bound.provider.client()
        with bound.provider.failures():
            reply: ImagesResponse = await client.images.generate(
                model=bound.model, **_masked({"prompt": prompt, **options})
            )
        await _settle(bound, reply, "data")
        return reply


class Models(_Route):
    @operation
    async def list(self) -> "list[Model]":
        platform = self._platform
        provider = platform.providers.provider(platform.environment, ModelBinding(model=""))
        listing = await provider.call("GET", "/models")
        await provider.client()  # Which imports the next without holding up the loop.
        from openai.types import Model

        match listing:
            case {"data": [*models]} if all(isinstance(model, dict) for model in models):
                return [Model.construct(**model) for model in models]
            case {"error": error}:
                raise provider.failure(None, error)
        raise provider.failure(None, "its reply is no list of models")


def _masked(request: dict[str, Any]) -> dict[str, Any]:
    """No secret reaches a model. Headers and the query are for the provider, and may hold one."""
    return {
        k: v if k in ("extra_headers", "extra_query") else masked(v) for k, v in request.items()
    }


def _require_whole(finish_reason: str | None) -> None:
    if finish_reason == "content_filter":
        raise OutlastError("model_moderated", "The provider's filter cut the reply off.")
    if finish_reason in (None, "error"):
        raise OutlastError("model_unavailable", "The model's reply broke off before its end.")


async def _settle(bound: Bound, reply: Any, member: str) -> None:
    """Refuse a reply that has status 200 and no content, and charge the run for any other."""
    if not getattr(reply, member, None):
        raise bound.provider.failure(None, getattr(reply, "error", f"its reply has no {member}"))
    await _charge(bound, reply.usage)


async def _charge(bound: Bound, usage: BaseModel | None) -> None:
    if step := current_step():
        counted: Json = usage.model_dump(warnings=False) if usage else {}
        cost = await bound.provider.cost(bound.model, counted)
        step.emit(Usage(model=bound.model, cost=cost))


async def _chunks(
    bound: Bound, stream: "AsyncStream[ChatCompletionChunk]"
) -> AsyncIterator["ChatCompletionChunk"]:
    usage = finish_reason = None
    try:
        with bound.provider.failures():
            async with stream:
                async for chunk in stream:
                    usage = chunk.usage or usage
                    for choice in chunk.choices or ():
                        finish_reason = choice.finish_reason or finish_reason
                    yield chunk
    finally:
        await _charge(bound, usage)
    _require_whole(finish_reason)


def _parsed(reply: "ChatCompletion", shape: Any) -> "ParsedChatCompletion[Any]":
    from openai import LengthFinishReasonError, omit
    from openai.lib._parsing import parse_chat_completion

    message = reply.choices[0].message
    if message.refusal:
        raise OutlastError("model_moderated", f"The model refused: {message.refusal[:2_000]}")
    if not message.content and not message.tool_calls:
        raise OutlastError("model_reply_invalid", f"The reply is no {shape.__name__}: it is empty.")
    try:
        return parse_chat_completion(response_format=shape, input_tools=omit, chat_completion=reply)
    except LengthFinishReasonError:
        problem = "it was cut off at the limit of tokens"
    except ValidationError as error:
        problem = explain(error)
    raise OutlastError("model_reply_invalid", f"The reply is no {shape.__name__}: {problem}")

"""`ambient.ai`: the configured provider, with OpenAI's own types and our error codes."""

from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, overload

from pydantic import BaseModel, ValidationError

from outlast.ambient_client.ai_chat import complete, import_openai
from outlast.core.errors import OutlastError, explain
from outlast.core.results import Result
from outlast.models.answers import json_in
from outlast.models.bound import BoundModel, plain_errors
from outlast.models.config import EMBEDDING, ModelBinding
from outlast.models.openai_calls import charge_for, create_embeddings, masked_request
from outlast.models.route import Route
from outlast.services.scope import Scope
from outlast.services.service import Service, operation
from outlast.services.settings import read_settings

if TYPE_CHECKING:
    from openai.types import CreateEmbeddingResponse, ImagesResponse, Model
    from openai.types.chat import (
        ChatCompletion,
        ChatCompletionChunk,
        ChatCompletionMessageParam,
        ParsedChatCompletion,
    )

M = TypeVar("M", bound=BaseModel)


class Ai:
    """Model calls, with the arguments and reply types of OpenAI's SDK."""

    def __init__(self, scope: Scope) -> None:
        self.chat = AiChat(scope)
        self.embeddings = Embeddings(scope)
        self.images = Images(scope)
        self.models = Models(scope)


class AiChat:
    """`ambient.ai.chat`, which holds `completions` as OpenAI's SDK does."""

    def __init__(self, scope: Scope) -> None:
        self.completions = Completions(scope)


class _AiService(Service):
    """The base of the `ambient.ai` services. It chooses the model for a call."""

    capability = "ai.provider"

    async def _name(self, model: str | None, setting: str) -> str:
        platform = self._platform
        name = model or getattr(await read_settings(platform), setting)
        is_bound = platform.environment.embedding_model or EMBEDDING in platform.toml.models
        if name is None and setting == "embedding_model" and is_bound:
            name = EMBEDDING
        if name is None:
            problem = f"Pass model=, or choose one with `outlast settings set {setting} MODEL`."
            raise OutlastError("model_not_configured", problem)
        return str(name)

    async def _without_fallback(self, model: str | None, setting: str) -> BoundModel:
        models = self._platform.models
        return models.alone(models.config().binding(await self._name(model, setting)))


class Completions(_AiService):
    """`ambient.ai.chat.completions`: replies from a chat model."""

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
        """Ask a chat model for a reply. Takes the same arguments as in OpenAI's SDK.

        Args:
            model: A binding or a model name. By default, the workspace setting `chat_model`.
            stream: Return an async iterator of chunks instead of the whole reply.
            response_format: With a Pydantic class and no stream, the reply's `message.parsed` holds
                an instance of that class.
        """
        model = self._platform.models.bind(
            await self._name(request.pop("model", None), "chat_model")
        )
        await import_openai()
        from openai.lib._parsing import type_to_response_format_param

        shape = request.get("response_format")
        if isinstance(shape, type):
            request["response_format"] = type_to_response_format_param(shape)
        request["messages"] = [
            message.model_dump(exclude_unset=True) if isinstance(message, BaseModel) else message
            for message in request["messages"]
        ]
        reply = await complete(model, masked_request(request))
        is_parsed = isinstance(shape, type) and not isinstance(reply, AsyncIterator)
        return _parsed(cast("ChatCompletion", reply), shape) if is_parsed else reply


class Embeddings(_AiService):
    """`ambient.ai.embeddings`: vectors for texts."""

    @operation
    async def create(
        self, /, *, input: str | list[str], model: str | None = None, **options: Any
    ) -> "CreateEmbeddingResponse":
        """Embed one text or a list of texts. No fallback model is tried.

        Args:
            model: A binding or a model name. By default, the workspace setting `embedding_model`,
                or else the binding `embedding`.
            options: Other arguments, as in OpenAI's SDK.
        """
        return await create_embeddings(
            await self._without_fallback(model, "embedding_model"), input, options
        )


class Images(_AiService):
    """`ambient.ai.images`: image generation."""

    @operation
    async def generate(
        self, /, *, prompt: str, model: str | None = None, **options: Any
    ) -> "ImagesResponse":
        """Generate images from a prompt.

        Args:
            model: A binding or a model name. By default, the workspace setting `image_model`.
            options: Other arguments, as in OpenAI's SDK.
        """

        async def attempt(route: Route) -> "ImagesResponse":
            client = await (endpoint := await route.endpoint()).client()
            with endpoint.failures():
                reply: ImagesResponse = await client.images.generate(
                    model=route.binding.model, **masked_request({"prompt": prompt, **options})
                )
            await charge_for(route, endpoint, reply, "data")
            return reply

        return await self._platform.models.bind(await self._name(model, "image_model")).call(
            attempt
        )


class Models(_AiService):
    """`ambient.ai.models`: the models that the provider offers."""

    @operation
    async def list(self) -> "list[Model]":
        """List the models of the default provider."""
        models = self._platform.models
        config = models.config()
        usual = ModelBinding(model=config.model or "", provider=config.provider)
        with plain_errors():
            endpoint = await models.route(usual).endpoint()
            listing = await endpoint.call("GET", "/models")
            await import_openai()
            from openai.types import Model

            match listing:
                case {"data": [*found]} if all(isinstance(model, dict) for model in found):
                    return [Model.construct(**model) for model in found]
                case {"error": error}:
                    raise endpoint.errors.failure(None, error)
            raise endpoint.errors.failure(None, "its reply is no list of models")


def _parsed(reply: "ChatCompletion", shape: Any) -> "ParsedChatCompletion[Any]":
    from openai import LengthFinishReasonError, omit
    from openai.lib._parsing import parse_chat_completion

    message = reply.choices[0].message
    if message.refusal:
        raise OutlastError("model_moderated", f"The model refused: {message.refusal[:2_000]}")
    if not message.content and not message.tool_calls:
        raise OutlastError("model_reply_invalid", f"The reply is no {shape.__name__}: it is empty.")
    for choice in reply.choices:
        choice.message.content = choice.message.content and json_in(choice.message.content)
    try:
        return parse_chat_completion(response_format=shape, input_tools=omit, chat_completion=reply)
    except LengthFinishReasonError:
        problem = "it was cut off at the limit of tokens"
    except ValidationError as error:
        problem = explain(error)
    raise OutlastError("model_reply_invalid", f"The reply is no {shape.__name__}: {problem}")

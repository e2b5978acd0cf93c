"""A Pydantic AI model behind our own interface."""

import json
import logging
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any, cast

import httpx2
import pydantic_ai.messages as theirs
from openai import AsyncOpenAI
from pydantic_ai import exceptions
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from outlast.core.codec import MAX_VALUE_BYTES, Json
from outlast.core.errors import OutlastError
from outlast.core.files import PDF
from outlast.core.messages import Cost, Tokens
from outlast.models.config import ModelBinding
from outlast.models.endpoint import Endpoint
from outlast.models.errors import ErrorReader, ModelError, too_large
from outlast.models.interface import ModelReply, ModelRequest, Stream
from outlast.models.native.messages import history_of, message_of
from outlast.models.native.settings import settings_from
from outlast.models.provider import ProviderModel, Workaround

log = logging.getLogger("outlast")


@dataclass(frozen=True)
class _Payload:
    request: ModelRequest
    settings: dict[str, Any] = field(repr=False)


class NativeModel(ProviderModel[_Payload]):
    """Adapts a Pydantic AI model to Outlast's `Model` interface."""

    def __init__(
        self,
        model: Model[Any],
        binding: ModelBinding,
        headers: Mapping[str, str],
        errors: ErrorReader,
        http: httpx2.AsyncClient | None = None,
    ) -> None:
        super().__init__()
        self._model, self._binding, self._headers, self._errors = model, binding, headers, errors
        self._http = http
        self._profile: Mapping[str, Any] = _profile_of(model)
        is_responses = "OpenAIResponsesModel" in (each.__name__ for each in type(model).__mro__)
        self.protocol: str = "responses" if is_responses else model.system
        self.name, self.provider = model.model_name, model.system
        self.context_window = self._profile.get("context_window")
        self.takes_pdf = bool(
            self._profile.get("supports_document_input")
        ) and PDF in self._profile.get("supported_document_media_types", [PDF])
        self.constrains_with_tools = model.system in ("openai", "anthropic") or bool(
            self._profile.get("google_supports_tool_combination")
        )
        if not self._profile.get("supports_json_schema_output"):
            self.workarounds = {Workaround.UNCONSTRAINED}
        self.ignored = sorted(self._settings(binding.options).keys() & model.unsupported_settings)
        """The binding's options that the provider's protocol does not have."""
        if self.ignored:
            log.warning(
                "%s has no option %s, so it is left out.", self.name, ", ".join(self.ignored)
            )

    @property
    def endpoint(self) -> Endpoint | None:
        """The endpoint for other OpenAI calls, such as embeddings, if this provider has one."""
        sdk = getattr(self._model, "client", None)
        if self._http is None or not isinstance(sdk, AsyncOpenAI):
            return None
        return Endpoint(
            base_url=str(sdk.base_url).rstrip("/"),
            key=sdk.api_key,
            headers=self._headers,
            http=self._http,
            errors=self._errors,
            sdk=sdk.with_options(max_retries=0, default_headers=self._headers),
        )

    def _settings(self, options: Mapping[str, Json]) -> dict[str, Any]:
        return settings_from(options, self._model, self.protocol)

    def _can_constrain(self, request: ModelRequest) -> bool:
        # Claude's structured output forbids undeclared keys, so a free-form object would be empty.
        is_claude = self.protocol in ("anthropic", "bedrock")
        return super()._can_constrain(request) and not (
            is_claude and _has_free_keys(request.answer_schema)
        )

    def _payload(self, request: ModelRequest, workarounds: Set[Workaround]) -> _Payload:
        # The step does the retries. Outlast stores the history, so the provider need not store it.
        usual: dict[str, Any] = (
            {"max_retries": 0, "openai_store": False}
            if self.protocol == "responses"
            else {"max_retries": 0}
        )
        if self._profile.get("supports_cache") and Workaround.NO_CACHE not in workarounds:
            usual["cache"] = True
        if (
            request.logprobs
            and self.protocol in ("responses", "openai")
            and not self._profile.get("thinking_enabled_by_default")
        ):
            usual |= {"openai_logprobs": True, "openai_top_logprobs": 20}
        settings = {
            name: v for name, v in usual.items() if name not in (self._model.settings or {})
        }
        settings |= self._settings({**self._binding.options, **request.options})
        if headers := {**self._headers, **settings.get("extra_headers", {})}:
            settings["extra_headers"] = headers
        if request.max_tokens:
            settings["max_tokens"] = request.max_tokens
        if request.must_call:
            settings["tool_choice"] = "required"
        unsupported = self._model.unsupported_settings
        return _Payload(
            request, {name: v for name, v in settings.items() if name not in unsupported}
        )

    async def _send(self, payload: _Payload, stream: Stream) -> ModelReply:
        try:
            async with self._errors.watchdog(self._binding.silence) as feed:
                response = await self._response(payload, stream, feed)
        except OutlastError:
            raise
        except Exception as error:  # A provider's SDK may raise any exception.
            raise self._failure(error) from None
        message, cost = message_of(response), _cost_of(response)
        is_broken = response.finish_reason == "error" or response.state != "complete"
        if is_broken and not any(call.fault for call in message.tool_calls):
            broken = self._errors.failure(None, "its reply broke off before its end")
            broken.cost = cost
            raise broken
        texts = (part for part in response.parts if isinstance(part, theirs.TextPart))
        details = [response.provider_details, *(part.provider_details for part in texts)]
        logprobs = next((d["logprobs"] for d in details if d and d.get("logprobs")), ())
        return ModelReply(message, cost, logprobs)

    async def _response(
        self, payload: _Payload, stream: Stream, feed: Callable[[], None]
    ) -> theirs.ModelResponse:
        history = history_of(payload.request.messages, self.provider)
        how: dict[str, Any] = {
            "model_settings": cast(ModelSettings, payload.settings),
            "model_request_parameters": _parameters(payload.request),
        }
        if not _can_stream(self._model):
            response = await model_request(self._model, history, **how)
            for part in response.parts:
                _forward(part, stream)
            return response
        async with model_request_stream(self._model, history, **how) as events:
            size = 0
            try:
                async for event in events:
                    feed()
                    if isinstance(event, theirs.PartStartEvent):
                        size += _forward(event.part, stream)
                    elif isinstance(event, theirs.PartDeltaEvent):
                        size += _forward(event.delta, stream)
                    if size > MAX_VALUE_BYTES:
                        raise too_large()
            except (exceptions.AgentRunError, httpx2.HTTPError) as error:
                failure, cost = self._failure(error), _cost_of(events.get())
                failure.cost = cost if cost.tokens.input else None
                raise failure from None
            return events.get()

    def _failure(self, error: Exception) -> ModelError:
        errors, silence = self._errors, self._binding.silence if self._http else None
        if isinstance(error, ExceptionGroup):  # From a model that has fallbacks of its own.
            return self._failure(error.exceptions[0])
        if isinstance(error, httpx2.HTTPError):
            return errors.of_transport(error, silence)
        if isinstance(error, exceptions.ModelConnectionError):
            if error.phase == "connect":
                return errors.unreachable(error)
            is_silent = isinstance(error, exceptions.ModelTimeoutError) and not isinstance(
                error, exceptions.ModelHTTPError
            )
            return errors.silent(silence) if is_silent else errors.broken(error)
        if isinstance(error, json.JSONDecodeError):
            return errors.failure(None, f"its reply is not JSON ({error})")
        if isinstance(error, exceptions.UserError) or not isinstance(
            error, exceptions.AgentRunError
        ):
            return errors.refusal(f"{type(error).__name__}: {error}")
        if isinstance(error, exceptions.ContentFilterError):
            return errors.failure(None, {"code": "content_filter", "message": error.message})
        if not isinstance(error, exceptions.ModelAPIError):
            return errors.failure(None, str(error))
        status = error.status_code if isinstance(error, exceptions.ModelHTTPError) else None
        failure = errors.failure(
            status if (status or 0) >= 400 else None,
            error.body or error.message,
            getattr(error, "headers", None),
        )
        if isinstance(error, exceptions.ModelContextWindowExceededError):
            failure.code = "model_context_exceeded"
        if failure.transient and failure.retry_after is None:
            failure.retry_after = error.retry_after
        return failure


def _can_stream(model: Model[Any]) -> bool:
    has_method = type(model).request_stream is not Model.request_stream
    return has_method and getattr(model, "stream_function", True) is not None  # FunctionModel


def _profile_of(model: Model[Any]) -> Mapping[str, Any]:
    try:
        return model.profile
    except NotImplementedError:  # A model that delegates to other models has no profile.
        return {}


def _parameters(request: ModelRequest) -> ModelRequestParameters:
    schema = request.answer_schema
    return ModelRequestParameters(
        instruction_parts=[theirs.InstructionPart(request.system)] if request.system else [],
        function_tools=[
            ToolDefinition(
                name=t.name,
                description=t.description,
                parameters_json_schema=t.parameters,
                strict=False,
            )
            for t in request.tools
        ],
        output_mode="text" if schema is None else "native",
        output_object=None if schema is None else OutputObjectDefinition(schema, name="answer"),
    )


def _forward(piece: object, stream: Stream) -> int:
    """Stream a part or a delta, and return its length."""
    match piece:
        case theirs.TextPart(content=text) | theirs.TextPartDelta(content_delta=text) if text:
            stream("text", text)
            return len(text)
        case (
            theirs.ThinkingPart(content=thoughts) | theirs.ThinkingPartDelta(content_delta=thoughts)
        ) if thoughts:
            stream("reasoning", thoughts)
            return len(thoughts)
        case theirs.ToolCallPartDelta(args_delta=str(arguments)):
            return len(arguments)
    return 0


_REASONING = ("reasoning_tokens", "thoughts_tokens", "thinking_tokens")
"""What OpenAI, Google and Anthropic call that count."""


def _cost_of(response: theirs.ModelResponse) -> Cost:
    usage = response.usage
    tokens = Tokens(
        input=usage.input_tokens,
        output=usage.output_tokens,
        cached=usage.cache_read_tokens,
        cache_write=usage.cache_write_tokens,
        reasoning=next(filter(None, map(usage.details.get, _REASONING)), 0),
    )
    return Cost(tokens=tokens, usd=None if usage.cost is None else float(usage.cost))


def _has_free_keys(schema: Json) -> bool:
    if isinstance(schema, list):
        return any(map(_has_free_keys, schema))
    if not isinstance(schema, dict):
        return False
    is_open = schema.get("type") == "object" and (
        schema.get("additionalProperties") or not schema.get("properties")
    )
    return bool(is_open) or any(map(_has_free_keys, schema.values()))

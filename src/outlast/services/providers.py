"""Model providers: from a binding's name to an endpoint, with its errors and its prices."""

import asyncio
import contextlib
import importlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from dotenv import dotenv_values

from outlast.core.catalogue import ErrorCode
from outlast.core.codec import Json
from outlast.core.durations import retry_after
from outlast.core.errors import OutlastError
from outlast.core.messages import Cost, Tokens
from outlast.core.secrets import MASK, masked
from outlast.services.environment import Environment
from outlast.services.project import ModelBinding, Project

if TYPE_CHECKING:
    from openai import AsyncOpenAI

OPENROUTER = "https://openrouter.ai/api/v1"
EMBEDDING = "embedding"
LOCAL = "local:"
"""How the id of an embedding model that runs in this process begins."""
SILENCE = 300.0
"""Seconds for which a provider may send nothing before the call counts as failed."""

_NO_CREDIT = ("insufficient_quota", "billing_hard_limit_reached")
_MODERATED = ("content_policy_violation", "content_filter", "moderation_blocked")
_TOO_LONG = re.compile(
    r"context.(length|window|size)|(prompt|input) is too long|maximum prompt length"
    r"|input token count.*exceeds",
    re.IGNORECASE,
)
"""Providers have no common code for a prompt that does not fit."""


class Provider:
    """One OpenAI-compatible endpoint, and the pool of connections to it."""

    def __init__(self, base_url: str, api_key: str | None) -> None:
        self.base_url = base_url
        self._api_key = api_key
        self._client: AsyncOpenAI | None = None

    async def client(self) -> "AsyncOpenAI":
        if self._client is None:
            await asyncio.to_thread(importlib.import_module, "openai")  # It takes about a second.
        import httpx2
        import openai

        # Retries are the step's, so that they are journalled and can outlast this process.
        self._client = self._client or openai.AsyncOpenAI(
            base_url=self.base_url,
            api_key=self._api_key or "none",
            max_retries=0,
            timeout=httpx2.Timeout(SILENCE, connect=10),
        )
        return self._client

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    @contextlib.contextmanager
    def failures(self) -> Iterator[None]:
        """Turn whatever goes wrong with a request into an error with one of our codes."""
        import httpx2
        import openai

        try:
            yield
        except openai.APIStatusError as error:
            wait = retry_after(error.response.headers.get("retry-after", ""))
            raise self.failure(error.status_code, error.body or error.message, wait) from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            where = httpx2.URL(self.base_url).copy_with(userinfo=b"")
            cause = f"{where} cannot be reached ({error.__cause__ or error!r})"
            raise self.failure(None, cause) from None
        except openai.APIError as error:
            raise self.failure(None, error.body or error.message) from None
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise self.failure(None, f"its reply is not JSON ({error})") from None

    def failure(self, status: int | None, said: Json, wait: float | None = None) -> OutlastError:
        details = said if isinstance(said, dict) else {}
        label = str(details.get("code"))
        status = status or (int(label) if label.isdecimal() else None)
        text = masked(str(details.get("message") or said))
        text = text.replace(self._api_key, MASK) if self._api_key else text
        problem = f"The model provider failed{f' ({status})' if status else ''}: {text[:2_000]}"
        if status in (None, 400, 413, 422) and _TOO_LONG.search(f"{label} {text[:2_000]}"):
            return OutlastError("model_context_exceeded", problem)
        return OutlastError(_code(status, label, details), problem, retry_after=wait)

    def window(self, model: str) -> int | None:
        """A model's context limit, if the price list has it. Slow the first time."""
        from genai_prices import Usage, calc_price

        try:
            listed = calc_price(Usage(input_tokens=1), model, provider_api_url=self.base_url)
        except (LookupError, ValueError):
            return None
        return listed.model.context_window

    def cost(self, model: str, usage: Mapping[str, Json]) -> Cost:
        """The provider's own figure, or else one from the price list. Slow the first time."""
        from genai_prices import Usage, calc_price

        tokens = Tokens(
            input=usage.get("prompt_tokens") or usage.get("input_tokens") or 0,
            output=usage.get("completion_tokens") or usage.get("output_tokens") or 0,
        )
        if isinstance(usage.get("cost"), int | float):
            return Cost(tokens=tokens, usd=usage["cost"])
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        with contextlib.suppress(LookupError, ValueError):
            if tokens.input or tokens.output:
                used = Usage(
                    input_tokens=tokens.input, cache_read_tokens=cached, output_tokens=tokens.output
                )
                price = calc_price(used, model, provider_api_url=self.base_url)
                return Cost(tokens=tokens, usd=float(price.total_price))
        return Cost(tokens=tokens)


def _code(status: int | None, label: str, details: Mapping[str, Json]) -> ErrorCode:
    if status == 402 or label in _NO_CREDIT:
        return "model_credit_exhausted"
    metadata = details.get("metadata")
    if label in _MODERATED or (isinstance(metadata, dict) and "flagged_input" in metadata):
        return "model_moderated"
    if status == 429:
        return "model_rate_limited"
    if status is None or status in (408, 409) or status >= 500:
        return "model_unavailable"
    return "model_request_refused"


@dataclass(frozen=True)
class Bound:
    provider: Provider
    model: str
    options: Mapping[str, Json] = field(default_factory=dict)
    """More members for each request, such as `temperature`."""
    window: int | None = None
    protocol: str = "chat"


class NoProvider(OutlastError):
    def __init__(self) -> None:
        super().__init__(
            "model_not_configured",
            "No model provider is configured. Set MODEL_PROVIDER_API_KEY (for OpenRouter) or "
            "MODEL_PROVIDER_BASE_URL (for any OpenAI-compatible server), and OUTLAST_MODEL.",
        )


def binding_for(environment: Environment, project: Project, name: str) -> ModelBinding:
    """Its model is "" if a variable should have named one."""
    by_variable = {"default": environment.model, EMBEDDING: environment.embedding_model}
    if (binding := project.models.get(name)) is None:
        return ModelBinding(model=by_variable.get(name, name) or "")
    usual = by_variable.get(name, environment.model) or ""
    return binding if binding.model else binding.model_copy(update={"model": usual})


class Bindings:
    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._providers: dict[tuple[str, str | None], Provider] = {}

    def resolve(self, environment: Environment, project: Project, name: str) -> Bound:
        return self.bound(environment, binding_for(environment, project, name))

    def bound(self, environment: Environment, binding: ModelBinding) -> Bound:
        if binding.model.startswith(LOCAL):
            problem = f"{binding.model} runs in this process, so only ambient.rag can use it."
            raise OutlastError("model_not_configured", problem)
        provider = self.provider(environment, binding)
        if not binding.model:
            problem = "Set OUTLAST_MODEL to the id of one of your provider's models."
            raise OutlastError("model_not_configured", problem)
        return Bound(
            provider, binding.model, binding.options, binding.context_window, binding.protocol
        )

    def provider(self, environment: Environment, binding: ModelBinding) -> Provider:
        key = self._key(environment, binding)
        url = binding.base_url or environment.provider_url or (OPENROUTER if key else None)
        if url is None:
            raise NoProvider
        return self._providers.setdefault((url, key), Provider(url, key))

    async def close(self) -> None:
        for provider in self._providers.values():
            await provider.close()

    def _key(self, environment: Environment, binding: ModelBinding) -> str | None:
        if variable := binding.api_key_env:
            in_file = dotenv_values(self._workspace / ".env", encoding="utf-8-sig")
            if key := os.environ.get(variable) or in_file.get(variable):
                return key
            problem = f"outlast.toml names the variable {variable} for a key, and it is not set."
            raise OutlastError("model_not_configured", problem)
        # One provider's key is never sent to another.
        is_same = binding.base_url in (None, environment.provider_url or OPENROUTER)
        given = environment.provider_key
        return given.get_secret_value() if given and is_same else None

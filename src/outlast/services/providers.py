"""A model provider: requests to it, its errors and its prices."""

import asyncio
import contextlib
import importlib
import json
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from outlast.core.catalogue import ErrorCode
from outlast.core.codec import MAX_VALUE_BYTES, Json, dumps
from outlast.core.durations import retry_after
from outlast.core.errors import OutlastError
from outlast.core.messages import Cost, Tokens
from outlast.core.secrets import MASK, masked

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, PriceCalculation
    from httpx2 import AsyncClient, Response
    from openai import AsyncOpenAI

SILENCE = 300.0
"""Seconds for which a provider may send nothing before the call counts as failed."""
LAST_BYTES = 0.1
"""Seconds for which a stream may stay open after its last chunk."""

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
        self._pool: AsyncClient | None = None
        self._client: AsyncOpenAI | None = None
        self._listings: dict[str, ModelInfo | None] = {}

    async def call(self, method: str, path: str, body: Json = None) -> Json:
        async with self._request(method, path, body) as response:
            return json.loads(await response.aread())

    async def stream(self, path: str, body: Json, read: Callable[[Json], None]) -> None:
        """Give `read` each chunk, or the whole reply of a server that does not stream.

        Not through OpenAI's SDK, whose types assume more than providers keep to, and which takes
        as much CPU as all the rest of a turn.
        """
        async with self._request("POST", path, body) as response:
            import httpx2

            if "json" in response.headers.get("content-type", ""):
                read(json.loads(await response.aread()))
                return
            response.headers["content-type"] = "text/event-stream"  # Not every server says so.
            events = aiter(httpx2.EventSource(response, MAX_VALUE_BYTES))
            async for event in events:
                if event.data.startswith("[DONE]"):
                    break
                if event.data:
                    read(json.loads(event.data))
            # A connection is used again only if its reply was read to the end.
            with contextlib.suppress(TimeoutError, httpx2.HTTPError):
                async with asyncio.timeout(LAST_BYTES):
                    async for _ in events:
                        pass

    async def client(self) -> "AsyncOpenAI":
        """For those who want OpenAI's own types."""
        if self._client is None:
            await asyncio.to_thread(importlib.import_module, "openai")  # It takes about a second.
        import openai

        # Retries are the step's, so that they are journalled and can outlast this process.
        self._client = self._client or openai.AsyncOpenAI(
            base_url=self.base_url,
            api_key=self._api_key or "none",
            max_retries=0,
            timeout=self._connections().timeout,
            http_client=self._connections(),
        )
        return self._client

    async def close(self) -> None:
        if self._pool:
            await self._pool.aclose()

    @contextlib.contextmanager
    def failures(self) -> Iterator[None]:
        """Turn whatever goes wrong inside `client()` into an error with one of our codes."""
        import openai

        try:
            with self._unreadable():
                yield
        except openai.APIStatusError as error:
            raise self._refusal(error.response) from None
        except openai.APIConnectionError as error:
            raise self._unreachable(error) from None
        except openai.APIError as error:
            raise self.failure(None, error.body or error.message) from None

    def _connections(self) -> "AsyncClient":
        import httpx2

        self._pool = self._pool or httpx2.AsyncClient(
            timeout=httpx2.Timeout(SILENCE, connect=10),
            limits=httpx2.Limits(max_connections=1_000, max_keepalive_connections=100),
            follow_redirects=True,
        )
        return self._pool

    @contextlib.asynccontextmanager
    async def _request(self, method: str, path: str, body: Json) -> AsyncIterator["Response"]:
        base = urlsplit(self.base_url)
        url = base._replace(path=base.path.rstrip("/") + path).geturl()
        key = self._api_key or "none"
        headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
        content = None if body is None else dumps(body)  # ASCII, which can spell any string.
        with self._unreadable():
            sent = self._connections().stream(method, url, content=content, headers=headers)
            async with sent as response:
                if not response.is_success:
                    await response.aread()
                    raise self._refusal(response)
                yield response

    @contextlib.contextmanager
    def _unreadable(self) -> Iterator[None]:
        import httpx2

        try:
            yield
        except httpx2.HTTPError as error:
            raise self._unreachable(error) from None
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise self.failure(None, f"its reply is not JSON ({error})") from None

    def _unreachable(self, error: Exception) -> OutlastError:
        base = urlsplit(self.base_url)
        where = base._replace(netloc=base.netloc.rpartition("@")[2]).geturl()
        return self.failure(None, f"{where} cannot be reached ({error.__cause__ or error!r})")

    def _refusal(self, response: "Response") -> OutlastError:
        said: Json = response.text.strip() or response.reason_phrase
        with contextlib.suppress(ValueError):
            said = json.loads(said)
        said = said.get("error") or said if isinstance(said, dict) else said
        wait = retry_after(response.headers.get("retry-after", ""))
        return self.failure(response.status_code, said, wait)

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

    async def window(self, model: str) -> int | None:
        """A model's context limit, if the price list has it."""
        listed = await self._listed(model)
        return listed.context_window if listed else None

    async def cost(self, model: str, usage: Mapping[str, Json]) -> Cost:
        """The provider's own figure, or else one from the price list."""
        tokens = Tokens(
            input=usage.get("prompt_tokens") or usage.get("input_tokens") or 0,
            output=usage.get("completion_tokens") or usage.get("output_tokens") or 0,
        )
        if isinstance(usage.get("cost"), int | float):
            return Cost(tokens=tokens, usd=usage["cost"])
        if (tokens.input or tokens.output) and await self._listed(model):
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
            used = {"input_tokens": tokens.input, "output_tokens": tokens.output}
            if price := self._price(model, cache_read_tokens=cached, **used):
                return Cost(tokens=tokens, usd=float(price.total_price))
        return Cost(tokens=tokens)

    async def _listed(self, model: str) -> "ModelInfo | None":
        if model not in self._listings:  # The list is slow to load, and quick from then on.
            price = await asyncio.to_thread(self._price, model, input_tokens=1)
            self._listings[model] = price.model if price else None
        return self._listings[model]

    def _price(self, model: str, **tokens: Any) -> "PriceCalculation | None":
        from genai_prices import Usage, calc_price

        try:
            return calc_price(Usage(**tokens), model, provider_api_url=self.base_url)
        except (LookupError, ValueError):
            return None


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

"""A model behind any OpenAI-compatible endpoint."""

import asyncio
import contextlib
import email.utils
import importlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from outlast.agents.chunks import Assembly
from outlast.agents.models import Prompt, Reply, Stream
from outlast.core.catalogue import ErrorCode
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.messages import Cost, Message, Tokens

if TYPE_CHECKING:
    from openai import AsyncOpenAI

SILENCE = 300.0
"""Seconds for which a provider may send nothing before the call counts as failed."""


class Provider:
    """One endpoint, and the pool of connections to it."""

    def __init__(self, base_url: str, api_key: str | None) -> None:
        self.base_url = base_url
        self._api_key = api_key
        self._client: AsyncOpenAI | None = None

    async def complete(self, request: dict[str, Json], assembly: Assembly) -> None:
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
        try:
            chunks = await self._client.post(
                "/chat/completions",
                content=json.dumps(request).encode(),  # ASCII, which can spell any string.
                cast_to=object,
                stream=True,
                stream_cls=openai.AsyncStream[object],
            )
            async with chunks:
                if "json" in chunks.response.headers.get("content-type", ""):
                    self._read(json.loads(await chunks.response.aread()), assembly)
                else:
                    async for chunk in chunks:
                        self._read(chunk, assembly)
        except openai.APIStatusError as error:
            wait = _retry_after(error.response.headers.get("retry-after", ""))
            raise self._failure(error.status_code, error.body or error.message, wait) from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            cause, where = error.__cause__ or error, self._client.base_url.copy_with(userinfo=b"")
            raise self._failure(None, f"{where} cannot be reached ({cause!r})") from None
        except openai.APIError as error:
            raise self._failure(None, error.body or error.message) from None
        except (ValueError, TypeError, AttributeError) as error:
            raise self._failure(502, f"its reply is not a chat completion ({error})") from None

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    def _read(self, chunk: Json, assembly: Assembly) -> None:
        if chunk.get("error"):
            raise self._failure(None, chunk["error"])
        assembly.add(chunk)

    def _failure(self, status: int | None, said: Json, wait: float | None = None) -> OutlastError:
        if isinstance(said, dict):
            number = str(said.get("code"))
            status = status or (int(number) if number.isdigit() else None)
            said = said.get("message") or said
        code: ErrorCode = "model_request_refused"
        if status == 429:
            code = "model_rate_limited"
        elif status is None or status in (408, 409) or status >= 500:
            code = "model_unavailable"
        text = str(said).replace(self._api_key, "***") if self._api_key else str(said)
        problem = f"The model provider failed{f' ({status})' if status else ''}: {text[:2_000]}"
        return OutlastError(code, problem, retry_after=wait)


@dataclass(frozen=True)
class ProviderModel:
    provider: Provider
    id: str
    options: Mapping[str, Json] = field(default_factory=dict)
    """More members for each request, such as `temperature`."""

    def __str__(self) -> str:
        return f"{self.id} at {urlsplit(self.provider.base_url).hostname}"

    async def reply(self, prompt: Prompt, stream: Stream) -> Reply:
        system = [{"role": "system", "content": prompt.system}] if prompt.system else []
        request = {
            **self.options,
            "model": self.id,
            "messages": system + [self._spelled(message) for message in prompt.messages],
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if prompt.tools:
            request["tools"] = [{"type": "function", "function": vars(t)} for t in prompt.tools]
        assembly = Assembly(stream)
        await self.provider.complete(request, assembly)
        message = assembly.message(self.id)
        return Reply(message, await asyncio.to_thread(self._cost, assembly.usage))

    def _spelled(self, message: Message) -> dict[str, Json]:
        spelled: dict[str, Json] = {"role": message.role, "content": message.text}
        own = message.model == self.id  # Another model would refuse this one's signatures.
        if message.role == "tool":
            spelled["tool_call_id"] = message.tool_call_id
        if message.tool_calls:
            spelled["content"] = message.text or None
            spelled["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                    **(call.opaque if own else {}),
                }
                for call in message.tool_calls
            ]
        return spelled | (message.opaque if own else {})

    def _cost(self, usage: Mapping[str, Json]) -> Cost:
        from genai_prices import Usage, calc_price

        tokens = Tokens(
            input=usage.get("prompt_tokens") or 0, output=usage.get("completion_tokens") or 0
        )
        if isinstance(usage.get("cost"), int | float):
            return Cost(tokens=tokens, usd=usage["cost"])
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        with contextlib.suppress(LookupError, ValueError):
            if usage:
                used = Usage(
                    input_tokens=tokens.input, cache_read_tokens=cached, output_tokens=tokens.output
                )
                price = calc_price(used, self.id, provider_api_url=self.provider.base_url)
                return Cost(tokens=tokens, usd=float(price.total_price))
        return Cost(tokens=tokens)


def _retry_after(header: str) -> float | None:
    """The header is a number of seconds or a date."""
    with contextlib.suppress(ValueError):
        return max(0.0, float(header))
    with contextlib.suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(header).timestamp() - time.time())
    return None

"""Requests to an OpenAI-compatible server."""

import asyncio
import contextlib
import importlib
import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from outlast.core.codec import MAX_VALUE_BYTES, Json, dumps
from outlast.core.iterators import closing_iterator
from outlast.models.errors import ErrorReader, ModelError

if TYPE_CHECKING:
    from httpx2 import AsyncClient, Response
    from openai import AsyncOpenAI

NO_KEY = "none"
"""Sent where there is no key, because an SDK would otherwise look for one by itself."""
LAST_BYTES = 0.1
"""Seconds for which a stream may stay open after its last chunk."""


@dataclass(kw_only=True)
class Endpoint:
    """An OpenAI-compatible server, with the key and the HTTP client for calling it."""

    base_url: str
    key: str | None = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    http: "AsyncClient"
    errors: ErrorReader
    sdk: "AsyncOpenAI | None" = None

    async def call(self, method: str, path: str, body: Json = None) -> Json:
        content = None if body is None else dumps(body)  # Escaped ASCII can encode any string.
        async with self._watchdog(), self._request(method, path, content) as response:
            return json.loads(await response.aread())

    async def stream(self, path: str, body: str, read: Callable[[Json], None]) -> None:
        """Give `read` each chunk, or the whole reply of a server that does not stream.

        This does not use OpenAI's SDK. Many providers do not match its types, and it takes as much
        CPU as all the rest of a turn.
        """
        async with self._watchdog() as feed, self._request("POST", path, body) as response:
            import httpx2

            if "json" in response.headers.get("content-type", ""):
                read(json.loads(await response.aread()))
                return
            response.headers["content-type"] = "text/event-stream"  # Not every server says so.
            async with closing_iterator(httpx2.EventSource(response, MAX_VALUE_BYTES)) as events:
                async for event in events:
                    if event.data.startswith("[DONE]"):
                        break
                    if event.data:
                        feed()
                        read(json.loads(event.data))
                # A connection is used again only if its reply was read to the end.
                with contextlib.suppress(TimeoutError, httpx2.HTTPError):
                    async with asyncio.timeout(LAST_BYTES):
                        async for _ in events:
                            pass

    async def client(self) -> "AsyncOpenAI":
        """Return OpenAI's SDK client, for calls that need its types. Use it in `failures()`."""
        if self.sdk is None:
            await asyncio.to_thread(importlib.import_module, "openai")  # It takes about a second.
        import openai

        # The step does the retries, so that they are journalled and survive a restart.
        self.sdk = self.sdk or openai.AsyncOpenAI(
            base_url=self.base_url,
            api_key=self.key or NO_KEY,
            default_headers=self.headers,
            max_retries=0,
            timeout=self.http.timeout,
            http_client=self.http,
        )
        return self.sdk

    @contextlib.contextmanager
    def failures(self) -> Iterator[None]:
        """Turn whatever goes wrong inside `client()` into an error with one of our codes."""
        import openai

        try:
            with self._transport_failures():
                yield
        except openai.APIStatusError as error:
            raise self._refusal(error.response) from None
        except openai.APIConnectionError as error:
            raise self.errors.of_transport(
                error.__cause__ or error, self.http.timeout.read
            ) from None
        except openai.APIError as error:
            raise self.errors.failure(None, error.body or error.message) from None

    def _watchdog(self) -> contextlib.AbstractAsyncContextManager[Callable[[], None]]:
        return self.errors.watchdog(self.http.timeout.read)

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, path: str, content: str | None
    ) -> AsyncIterator["Response"]:
        base = urlsplit(self.base_url)
        url = base._replace(path=base.path.rstrip("/") + path).geturl()
        headers = {
            "authorization": f"Bearer {self.key or NO_KEY}",
            "content-type": "application/json",
        }
        headers |= {name.lower(): value for name, value in self.headers.items()}
        with self._transport_failures():
            async with self.http.stream(method, url, content=content, headers=headers) as response:
                if not response.is_success:
                    await response.aread()
                    raise self._refusal(response)
                yield response

    @contextlib.contextmanager
    def _transport_failures(self) -> Iterator[None]:
        import httpx2

        try:
            yield
        except httpx2.HTTPError as error:
            raise self.errors.of_transport(error, self.http.timeout.read) from None
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise self.errors.failure(None, f"its reply is not JSON ({error})") from None

    def _refusal(self, response: "Response") -> ModelError:
        said = response.text.strip() or response.reason_phrase
        return self.errors.failure(response.status_code, said, response.headers)

"""HTTP requests to providers, with limits on time and size."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2

from outlast.connect.errors import failure
from outlast.core.codec import dumps, loads
from outlast.core.iterators import closing_iterator
from outlast.core.secrets import masked

MAX_RESPONSE_BYTES = 16 * 2**20

_OF_THE_HOP = {
    "connection",
    "content-encoding",
    "content-length",
    "transfer-encoding",
    "set-cookie",
}


class ProviderHttp:
    """The HTTP client for providers. It keeps no cookies and follows no redirects."""

    @cached_property
    def _http(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())))

    async def send(self, request: httpx2.Request) -> httpx2.Response:
        request.headers.setdefault("user-agent", "outlast")
        request.extensions["timeout"] = httpx2.Timeout(None, connect=10).as_dict()
        return await self._http.send(request, stream=True)

    async def whole(
        self, id: str, response: httpx2.Response, *, mask: bool = True
    ) -> httpx2.Response:
        content = bytearray()
        async with (
            contextlib.aclosing(response),
            closing_iterator(response.aiter_bytes()) as chunks,
        ):
            async for chunk in chunks:
                content += chunk
                if len(content) > MAX_RESPONSE_BYTES:
                    problem = f"The answer of '{id}' is over {MAX_RESPONSE_BYTES // 2**20} MiB."
                    raise failure(
                        "connection_request_refused", problem, status=response.status_code
                    )
        kept = [
            (k, masked(v)) for k, v in response.headers.raw if k.decode().lower() not in _OF_THE_HOP
        ]
        body = _masked(bytes(content)) if mask else bytes(content)
        return httpx2.Response(response.status_code, headers=kept, content=body)

    @contextlib.asynccontextmanager
    async def within(self, id: str, seconds: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            problem = f"The provider of '{id}' took over {seconds:g} s. It may have acted."
            raise failure("connection_timeout", problem) from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            problem = f"The provider of '{id}' cannot be reached, or broke off: {error!r}"
            raise failure("connection_provider_failed", problem) from None

    async def close(self) -> None:
        if "_http" in vars(self):
            await self._http.aclose()


def _masked(body: bytes) -> bytes:
    """Mask secrets in a body. JSON escapes can hide a secret, so decode such a body first."""
    if b"\\u" in body:
        with contextlib.suppress(ValueError, RecursionError):
            if (safe := masked(value := loads(body))) != value:
                return dumps(safe).encode()
    return bytes(masked(body))

"""Requests to the API, with its errors raised as `OutlastError`.

`_Requests` decides what is sent and what a reply means. Its subclasses only add how they wait.
"""

import contextlib
import functools
import json
import ssl
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from typing import Any, TypedDict, Unpack
from urllib.parse import quote

import httpx2

from outlast.core.codec import Json, dumps, loads
from outlast.core.durations import retry_after
from outlast.core.errors import OutlastError, error_in
from outlast.core.iterators import closing_iterator

PAGE = 1_000
SILENCE = 45
"""Seconds after which a stream counts as broken. The server sends something every ten."""


class RequestOptions(TypedDict, total=False):
    body: Json
    """Sent as JSON."""
    content: Iterable[bytes]
    files: Sequence[tuple[str, Any]]
    """The parts of a multipart form, as httpx takes them."""
    params: Mapping[str, Json]
    """The query parameters. A parameter whose value is None is left out."""
    headers: Mapping[str, str]
    timeout: float


class _Requests:
    def __init__(
        self,
        url: str,
        key: str | None = None,
        *,
        user: str | None = None,
        params: Mapping[str, Json] | None = None,
        headers: Mapping[str, str] | None = None,
        read_error: Callable[[Json], OutlastError] = error_in,
    ) -> None:
        """
        Args:
            user: The name for the audit log, if the server has no keys.
            params: Query parameters for every request.
            headers: Headers for every request.
            read_error: Turns the body of an error response into the exception to raise.
        """
        self.url, self._read_error = url.rstrip("/"), read_error
        self._headers = {"authorization": f"Bearer {key}"} if key else {}
        self._headers |= {} if user is None else {"x-outlast-user": quote(user)}
        self._headers |= headers or {}
        self._params = dict(params or {})

    def _arguments(self, method: str, path: str, options: RequestOptions) -> dict[str, Any]:
        headers = self._headers | dict(options.get("headers", {}))
        content: Iterable[bytes] | str | None = options.get("content")
        if method != "GET" and "files" not in options:
            headers.setdefault("content-type", "application/json")
            content = content or dumps(options.get("body"))
        params = self._params | dict(options.get("params", {}))
        return {
            "method": method,
            "url": self.url + path,
            "params": {k: v for k, v in params.items() if v is not None},
            "content": content,
            "files": options.get("files"),
            "headers": {k.encode(): v.encode(errors="replace") for k, v in headers.items()},
            "timeout": httpx2.Timeout(options.get("timeout", 120), connect=5),
        }

    def _error(self, response: httpx2.Response, body: bytes) -> OutlastError:
        error, after = self._read_error(loads(body)), response.headers.get("retry-after", "")
        error.retry_after = retry_after(after)
        return error

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (
            httpx2.HTTPError,
            httpx2.InvalidURL,
            json.JSONDecodeError,
            UnicodeDecodeError,
        ) as error:
            raise OutlastError(
                "runtime_unreachable",
                f"No Outlast runtime answers at {self.url} ({str(error) or type(error).__name__}). "
                "Start one with `outlast dev`, or set OUTLAST_URL.",
            ) from None


class Api(_Requests):
    """A blocking client of the HTTP API."""

    def get(self, path: str, **params: Json) -> Json:
        return self.call("GET", path, params=params)

    def get_all(self, path: str, **params: Json) -> list[Json]:
        """The rows of every page of a list."""
        page = self.get(path, limit=PAGE, **params)
        rows: list[Json] = page["data"]
        while page["next_cursor"]:
            page = self.get(path, limit=PAGE, cursor=page["next_cursor"], **params)
            rows += page["data"]
        return rows

    def post(self, path: str, body: Json = None, headers: Mapping[str, str] | None = None) -> Json:
        return self.call("POST", path, body=body, headers=headers or {})

    def call(self, method: str, path: str, **options: Unpack[RequestOptions]) -> Json:
        with self.open(method, path, **options) as response:
            return loads(response.read() or "null")

    def events(self, path: str, **params: Json) -> Iterator[Json]:
        """The JSON of each server-sent event."""
        with self.open("GET", path, params=params) as response:
            yield from (loads(event.data) for event in httpx2.EventSource(response, None))

    @contextlib.contextmanager
    def open(
        self, method: str, path: str, **options: Unpack[RequestOptions]
    ) -> Iterator[httpx2.Response]:
        """A successful response, whose body is still to be read."""
        with self._reaching(), httpx2.stream(**self._arguments(method, path, options)) as response:
            if not response.is_success:
                raise self._error(response, response.read())
            yield response


class AsyncApi(_Requests):
    """An async client. It keeps no connection, so it works on any loop and needs no closing."""

    async def call(self, method: str, path: str, **options: Unpack[RequestOptions]) -> Json:
        async with self.open(method, path, **options) as response:
            return loads(await response.aread() or "null")

    async def events(self, path: str, **params: Json) -> AsyncGenerator[Json]:
        """The JSON of each server-sent event."""
        async with (
            self.open("GET", path, params=params, timeout=SILENCE) as response,
            closing_iterator(httpx2.EventSource(response, None)) as events,
        ):
            async for event in events:
                yield loads(event.data)

    @contextlib.asynccontextmanager
    async def open(
        self, method: str, path: str, **options: Unpack[RequestOptions]
    ) -> AsyncIterator[httpx2.Response]:
        """A successful response, whose body is still to be read."""
        arguments = self._arguments(method, path, options)
        with self._reaching():
            async with (
                httpx2.AsyncClient(verify=_tls()) as http,
                http.stream(**arguments) as response,
            ):
                if not response.is_success:
                    raise self._error(response, await response.aread())
                yield response


@functools.cache
def _tls() -> ssl.SSLContext:
    """Return a shared TLS context, because loading certificates takes longer than a request."""
    return httpx2.create_ssl_context()


def path_segment(name: str) -> str:
    """Escape a name for use as one segment of a URL's path."""
    return quote(name, safe="", errors="replace").replace(".", "%2E") or "%20"

"""How a command reaches the runtime at `OUTLAST_URL`."""

import contextlib
import getpass
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

import httpx2

from outlast.core.codec import Json
from outlast.core.errors import error_in
from outlast.services.environment import Environment
from outlast.services.remote import unreachable


class Client:
    def __init__(self) -> None:
        environment = Environment.of(Path.cwd())
        self._url = environment.url
        self._headers = {"content-type": "application/json", **environment.authorization}
        self._headers["x-outlast-user"] = quote(user_name())

    def get(self, path: str, **params: Json) -> Json:
        return self.call("GET", path, params=params)

    def get_all(self, path: str, **params: Json) -> list[Json]:
        page = self.get(path, limit=1_000, **params)
        rows: list[Json] = page["data"]
        while page["next_cursor"]:
            page = self.get(path, limit=1_000, cursor=page["next_cursor"], **params)
            rows += page["data"]
        return rows

    def post(self, path: str, body: Json = None, headers: Mapping[str, str] | None = None) -> Json:
        return self.call("POST", path, body=body, headers=headers)

    def call(self, method: str, path: str, **options: Json) -> Json:
        with self.open(method, path, **options) as response:
            return json.loads(response.read() or "null")

    @contextlib.contextmanager
    def open(
        self,
        method: str,
        path: str,
        *,
        body: Json = None,
        content: Iterable[bytes] | None = None,
        params: Json = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[httpx2.Response]:
        given = {**self._headers, **(headers or {})}
        try:
            with httpx2.stream(
                method,
                self._url + path,
                params={k: v for k, v in (params or {}).items() if v is not None},
                content=content or (None if method == "GET" else json.dumps(body)),
                headers={k.encode(): v.encode(errors="replace") for k, v in given.items()},
                timeout=httpx2.Timeout(120, connect=5),
            ) as response:
                if not response.is_success:
                    error = error_in(json.loads(response.read()))
                    if error.code == "unauthorized":
                        error.message += " Commands send OUTLAST_API_KEY."
                    raise error
                yield response
        except (httpx2.HTTPError, httpx2.InvalidURL, json.JSONDecodeError) as error:
            raise unreachable(self._url, error) from None


def user_name() -> str:
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return ""


def segment(name: str) -> str:
    """A name as one part of a path."""
    return quote(name, safe="", errors="replace").replace(".", "%2E") or "%20"

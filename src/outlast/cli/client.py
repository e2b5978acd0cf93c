"""How a command reaches the runtime at `OUTLAST_URL`."""

import contextlib
import getpass
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

import httpx2

from outlast.core.catalogue import CATALOGUE
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.runtime.settings import Settings


class Client:
    def __init__(self) -> None:
        settings = Settings.of(Path.cwd())
        self._url = settings.url
        self._headers = {"content-type": "application/json"}
        with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
            self._headers["x-outlast-user"] = quote(getpass.getuser())
        if settings.api_key:
            self._headers["authorization"] = f"Bearer {settings.api_key.get_secret_value()}"

    def get(self, path: str, **params: Json) -> Json:
        return self.call("GET", path, params={k: v for k, v in params.items() if v is not None})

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
            return json.loads(response.read())

    @contextlib.contextmanager
    def open(
        self,
        method: str,
        path: str,
        *,
        body: Json = None,
        params: Json = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[httpx2.Response]:
        given = {**self._headers, **(headers or {})}
        try:
            with httpx2.stream(
                method,
                self._url + path,
                params=params,
                content=None if method == "GET" else json.dumps(body),
                headers={k.encode(): v.encode(errors="replace") for k, v in given.items()},
                timeout=httpx2.Timeout(120, connect=5),
            ) as response:
                if not response.is_success:
                    raise error_in(json.loads(response.read()))
                yield response
        except (httpx2.HTTPError, httpx2.InvalidURL, json.JSONDecodeError) as error:
            raise OutlastError(
                "runtime_unreachable",
                f"No Outlast runtime answers at {self._url} ({error or type(error).__name__}). "
                "Start one with `outlast dev`, or set OUTLAST_URL.",
            ) from None


def error_in(body: Json) -> OutlastError:
    error = body.get("error") if isinstance(body, dict) else None
    if isinstance(error, dict) and error.get("code") in CATALOGUE:
        return OutlastError(error["code"], error["message"])
    return OutlastError("runtime_unreachable", f"The reply is not Outlast's: {body!r:.200}")


def segment(name: str) -> str:
    """A name as one part of a path."""
    return quote(name, safe="", errors="replace").replace(".", "%2E") or "%20"

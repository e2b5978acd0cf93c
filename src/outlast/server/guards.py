"""ASGI middleware that places or refuses a request before any route sees it."""

import re
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, QueryParams
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outlast.auth.permissions import is_for_clients
from outlast.core.errors import OutlastError
from outlast.core.url_policy import LOOPBACK
from outlast.protocols.chat import RUN_HEADER
from outlast.protocols.http import route
from outlast.server.errors import response_for
from outlast.services.environment import Environment

_PORT = re.compile(r":\d+$")
_PROBES = ("/health", "/ready")
_FOR_FRONTENDS = re.compile(r"/(openai|anthropic|agui|ai-sdk)/v1/.+|/api/runs/[^/]+/events")
_SIGNED = re.compile(r"POST /api/hooks/.+/resume|(GET|PUT) /api/signed/object|GET /citation")
_WEBHOOK = re.compile(r"POST /api/webhooks/[^/]+")
_UPLOAD = re.compile(r"PUT /api/(signed/object|storage/[^/]+/.+)|POST /api/rag/[^/]+/files")


def request_line(scope: Scope) -> str:
    return f"{scope['method']} {route(scope)}"


def is_signed(scope: Scope) -> bool:
    """Return whether the request uses a signed URL. The route itself verifies the signature.

    Signed URLs are for outside callers, who may arrive through a tunnel with another host name.
    """
    is_signable = _SIGNED.fullmatch(request_line(scope))
    return bool(is_signable and QueryParams(scope["query_string"]).get("signature"))


class PathPrefix:
    """ASGI middleware that serves the app under the path of `OUTLAST_URL`, if that has one.

    A proxy may pass the prefix on or strip it. An app that is mounted has its prefix already.
    """

    def __init__(self, app: ASGIApp, environment: Callable[[], Environment]) -> None:
        self._app, self._environment = app, environment

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not scope.get("root_path"):
            prefix, path = urlsplit(self._environment().url).path.rstrip("/"), scope["path"]
            is_there = f"{path}/".startswith(f"{prefix}/")
            scope = {**scope, "root_path": prefix, "path": path if is_there else prefix + path}
        await self._app(scope, receive, send)


class HostAndOriginCheck:
    """ASGI middleware that refuses unknown `Host` and `Origin` headers.

    Without it, any web page that an operator visits could send requests through their browser.
    """

    def __init__(
        self,
        app: ASGIApp,
        environment: Callable[[], Environment],
        has_keys: Callable[[], bool],
        takes_people: Callable[[], bool],
    ) -> None:
        self._takes_people = takes_people
        self._app, self._environment, self._has_keys = app, environment, has_keys
        self._shared = CORSMiddleware(
            app,
            allow_origin_regex=".*",  # `_app_for` has already checked the origin.
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=[RUN_HEADER, "x-should-retry", "retry-after"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_checked = scope["type"] == "http" and not (
            is_signed(scope) or _WEBHOOK.fullmatch(request_line(scope))
        )
        await (self._app_for(scope) if is_checked else self._app)(scope, receive, send)

    def _app_for(self, scope: Scope) -> ASGIApp:
        headers, environment, path = Headers(scope=scope), self._environment(), route(scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        any_host = self._has_keys() and (not environment.allowed_hosts or path in _PROBES)
        if not any_host and _PORT.sub("", host).lower() not in (
            *LOOPBACK,
            *environment.allowed_hosts,
        ):
            problem = f"The host {host!r:.200} is not this machine, nor in OUTLAST_ALLOWED_HOSTS."
        elif origin in (None, f"http://{host}", f"https://{host}"):
            return self._app
        elif origin not in environment.cors_origins:
            problem = f"The origin {origin!r:.200} is not in OUTLAST_CORS_ORIGINS."
        elif _FOR_FRONTENDS.fullmatch(path) or (self._takes_people() and is_for_clients(path)):
            return self._shared
        else:
            problem = "A page of another origin may use only the routes that are for frontends."
        return response_for(path, OutlastError("forbidden", problem))


class BodyLimit:
    """ASGI middleware that limits the size of a request body.

    A body whose `Content-Length` is too large is not read. Any other is read only up to the limit.
    """

    def __init__(self, app: ASGIApp, environment: Callable[[], Environment]) -> None:
        self._app, self._environment = app, environment

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        environment, received = self._environment(), 0
        limit = (
            environment.max_upload
            if _UPLOAD.fullmatch(request_line(scope))
            else environment.max_body
        )
        declared = Headers(scope=scope).get("content-length", "")

        async def limited() -> Message:
            nonlocal received
            if not declared.isdecimal() or float(declared) <= limit:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= limit:
                    return message
            problem = f"This request's body may have {limit.human_readable()} at most."
            raise OutlastError("request_too_large", problem)

        await self._app(scope, limited, send)

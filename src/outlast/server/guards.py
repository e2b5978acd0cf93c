"""ASGI middleware that refuses a request before any route sees it."""

import re
from collections.abc import Callable

from starlette.datastructures import Headers, QueryParams
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outlast.core.errors import OutlastError
from outlast.protocols.chatting import RUN_HEADER
from outlast.server.errors import response_for
from outlast.services.environment import Environment

MAX_BODY_BYTES = 20 * 2**20

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_PORT = re.compile(r":\d+$")
_FOR_FRONTENDS = re.compile(r"/(openai|anthropic|agui)/v1/.+|/api/runs/[^/]+/events")
_SIGNED = re.compile(r"/api/hooks/.+/resume|/api/signed/object")
_STREAMED = re.compile(r"/api/signed/object|/api/storage/[^/]+/.+")
"""Uploads are never held in memory, and have the limit of an object."""


class KnownCallers:
    """With no keys, any web page that the user visits could otherwise approve a refund."""

    def __init__(self, app: ASGIApp, settings: Callable[[], Environment]) -> None:
        self._app, self._settings = app, settings
        self._shared = CORSMiddleware(
            app,
            allow_origin_regex=".*",  # Only those that are listed get this far.
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=[RUN_HEADER, "x-should-retry"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = (
            self._app_for(scope) if scope["type"] == "http" and not _is_signed(scope) else self._app
        )
        await app(scope, receive, send)

    def _app_for(self, scope: Scope) -> ASGIApp:
        headers, settings = Headers(scope=scope), self._settings()
        host, origin = headers.get("host", ""), headers.get("origin")
        if _PORT.sub("", host).lower() not in (*_LOOPBACK, *settings.allowed_hosts):
            problem = f"The host {host!r:.200} is not this machine, nor in OUTLAST_ALLOWED_HOSTS."
        elif origin in (None, f"http://{host}", f"https://{host}"):
            return self._app
        elif origin not in settings.cors_origins:
            problem = f"The origin {origin!r:.200} is not in OUTLAST_CORS_ORIGINS."
        elif _FOR_FRONTENDS.fullmatch(_route(scope)):
            return self._shared
        else:
            problem = "A page of another origin may use only the chat wires and a run's events."
        return response_for(scope["path"], OutlastError("forbidden", problem))


def _is_signed(scope: Scope) -> bool:
    """A signed URL is for outsiders, who may come through a tunnel. Its route checks it."""
    is_signable = _SIGNED.fullmatch(_route(scope))
    return bool(is_signable) and "signature" in QueryParams(scope["query_string"])


def _route(scope: Scope) -> str:
    return str(scope["path"]).removeprefix(scope.get("root_path", ""))


class BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or _STREAMED.fullmatch(_route(scope)):
            await self._app(scope, receive, send)
            return
        declared = Headers(scope=scope).get("content-length", "")
        received = 0

        async def limited() -> Message:
            nonlocal received
            if not declared.isdecimal() or float(declared) <= MAX_BODY_BYTES:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= MAX_BODY_BYTES:
                    return message
            problem = f"A request's body may have {MAX_BODY_BYTES // 2**20} MiB at most."
            raise OutlastError("request_too_large", problem)

        await self._app(scope, limited, send)

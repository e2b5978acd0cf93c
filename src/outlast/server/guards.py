"""ASGI middleware that refuses a request before any route sees it."""

import re

from starlette.datastructures import Headers, QueryParams
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outlast.core.errors import OutlastError
from outlast.server.errors import response_for

MAX_BODY_BYTES = 20 * 2**20

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_SIGNED = re.compile(r"/api/hooks/.+/resume|/api/signed/object")
_STREAMED = re.compile(r"/api/signed/object|/api/storage/[^/]+/.+")
"""Uploads are never held in memory, and have the limit of an object."""


class LocalOnly:
    """With no keys, any web page that the user visits could otherwise approve a refund."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        problem = _foreign(scope) if scope["type"] == "http" and not _is_signed(scope) else None
        if problem is None:
            await self._app(scope, receive, send)
        else:
            refusal = OutlastError(
                "forbidden", f"{problem} This server answers only its own machine."
            )
            await response_for(scope["path"], refusal)(scope, receive, send)


def _foreign(scope: Scope) -> str | None:
    headers = Headers(scope=scope)
    host, origin = headers.get("host", ""), headers.get("origin")
    if not _LOOPBACK.fullmatch(host):
        return f"The host {host[:200]!r} is not allowed."
    if origin not in (None, f"http://{host}", f"https://{host}"):
        return f"The origin {origin!r:.200} is not allowed."
    return None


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

"""Admitting each request, and ending it when its credential no longer holds."""

import asyncio
import re
from collections.abc import Callable
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outlast.auth.permissions import require_may_use
from outlast.connect.broker import GRANT_PREFIX
from outlast.connect.grants import PROXY
from outlast.core.credentials import ANONYMOUS, Credential, actor
from outlast.core.errors import OutlastError
from outlast.protocols.http import route
from outlast.runtime.runtime import Runtime
from outlast.server.errors import is_navigation, no_route, response_for
from outlast.server.guards import is_signed, request_line
from outlast.server.identity import Identifier

_OPEN = re.compile(
    r"(GET|HEAD) /(health|ready|api/contract|static/.+)"
    r"|(GET|POST) /sign-in|GET /sign-in/(provider|callback)|POST /sign-out|POST /api/webhooks/[^/]+"
)
_WITHOUT_BASE = re.compile(r"\w+ (/openai|/v1)?/(chat/completions|messages|models|responses)")


class AccessCheck:
    """ASGI middleware that finds a request's credential, and checks that it may use the route."""

    def __init__(
        self, app: ASGIApp, runtime: Runtime, identifier: Identifier, has_keys: Callable[[], bool]
    ) -> None:
        self._app, self._runtime = app, runtime
        self._identifier, self._has_keys = identifier, has_keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        try:
            credential = await self._admitted(request)
        except OutlastError as error:
            await _refusal(request, error)(scope, receive, send)
            return
        scope = {**scope, "state": {**scope.get("state", {}), "credential": credential}}
        token = actor.set(credential.name)
        try:
            if credential.key_id or credential.expires_at:
                await self._while_valid(credential, scope, receive, send)
            else:
                await self._app(scope, receive, send)
        finally:
            actor.reset(token)

    async def _admitted(self, request: Request) -> Credential:
        line, has_keys = request_line(request.scope), self._has_keys()
        if _OPEN.fullmatch(line) or is_signed(request.scope) or _has_grant(request):
            return ANONYMOUS  # Where there is a signature or a grant, the route checks it.
        identify = self._identifier.required if has_keys else self._identifier.optional
        credential = await identify(request)
        if has_keys:
            await self._runtime.authenticator.count_request(credential)
            # The base URL is wrong. A 403 would tempt people to use an operator's key.
            if _WITHOUT_BASE.fullmatch(line):
                raise no_route(request.scope)
        require_may_use(credential, line)
        return credential

    async def _while_valid(
        self, credential: Credential, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """A token may last only a minute, so its expiry ends a stream of events but not a reply."""
        last_sent: Message | None = None

        async def sending(message: Message) -> None:
            nonlocal last_sent
            await send(last_sent := message)

        async def watch(deadline: asyncio.Timeout) -> None:
            if credential.key_id:
                await self._runtime.authenticator.until_revoked(credential.key_id)
                deadline.reschedule(0)

        expires_at = credential.expires_at if scope["method"] == "GET" else None
        left = (expires_at - datetime.now(UTC)).total_seconds() if expires_at else None
        try:
            async with asyncio.timeout(left) as deadline:
                watching = asyncio.create_task(watch(deadline))
                try:
                    await self._app(scope, receive, sending)
                finally:
                    watching.cancel()
        except TimeoutError:
            if not deadline.expired():
                raise
            if last_sent is None:
                ended = OutlastError("unauthorized", "That key or token is revoked or has expired.")
                await _refusal(Request(scope), ended)(scope, receive, send)
            elif last_sent.get("more_body", last_sent["type"] == "http.response.start"):
                await send({"type": "http.response.body"})


def _has_grant(request: Request) -> bool:
    bearer = request.headers.get("authorization", "").partition(" ")[2]
    return route(request.scope).startswith(f"{PROXY}/") and bearer.startswith(GRANT_PREFIX)


def _refusal(request: Request, error: OutlastError) -> Response:
    """A person who has followed a link is sent to sign in, and comes back afterwards."""
    path = route(request.scope)
    if error.code != "unauthorized" or not is_navigation(request):
        return response_for(path, error)
    query = request.scope["query_string"].decode("latin-1")
    back = urlencode({"back": quote(path) + (f"?{query}" if query else "")})
    return RedirectResponse(f"{request.scope.get('root_path', '')}/sign-in?{back}", 303)

"""Authenticating each request. A route that is not listed here needs an operator key."""

import asyncio
import re
from collections.abc import Callable
from urllib.parse import quote, unquote, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outlast.auth.authenticator import COOKIE
from outlast.connect.broker import GRANT_PREFIX
from outlast.connect.grants import PROXY
from outlast.core.callers import ANONYMOUS, Credential, actor
from outlast.core.errors import OutlastError
from outlast.protocols.http import route
from outlast.runtime.runtime import Runtime
from outlast.server.errors import is_navigation, no_route, response_for
from outlast.server.guards import is_signed, request_line

_OPEN = re.compile(
    r"(GET|HEAD) /(health|ready|api/contract|static/.+)|(GET|POST) /sign-in|POST /sign-out"
)
_FOR_CHAT = re.compile(
    r"""(GET|POST)\ /(openai|anthropic|agui)/v1/.+
    | POST\ /api/agents/[^/]+/runs | (GET|POST|DELETE)\ /mcp
    | GET\ /api/runs(/[^/]+(/events)?)? | POST\ /api/runs/[^/]+/cancel
    | GET\ /api/waits(/[^/]+)? | POST\ /api/waits/[^/]+/answer
    | (GET|POST|DELETE)\ /api/sessions(/[^/]+/.+)?""",
    re.VERBOSE,
)
"""The routes that accept a chat key. Each route limits the key to its own data."""
_WITHOUT_BASE = re.compile(r"\w+ (/openai|/v1)?/(chat/completions|messages|models|responses)")
_FOR_PROGRAMS = re.compile(r"/(api|openai|anthropic|agui|v1)/.*|/mcp")


class AccessCheck:
    """ASGI middleware that identifies the caller and checks that the caller may use the route."""

    def __init__(self, app: ASGIApp, runtime: Runtime, has_keys: Callable[[], bool]) -> None:
        self._app, self._runtime, self._has_keys = app, runtime, has_keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        try:
            caller = await self._keyed(request) if self._has_keys() else _self_named(request)
        except OutlastError as error:
            await _refusal(request, error)(scope, receive, send)
            return
        state = {**scope.get("state", {}), "caller": caller}
        token = actor.set(caller.name)
        try:
            if caller.key_id is None:
                await self._app({**scope, "state": state}, receive, send)
            else:
                await self._until_revoked(caller.key_id, {**scope, "state": state}, receive, send)
        finally:
            actor.reset(token)

    async def _until_revoked(self, key_id: str, scope: Scope, receive: Receive, send: Send) -> None:
        last_sent: Message | None = None

        async def sending(message: Message) -> None:
            nonlocal last_sent
            await send(last_sent := message)

        async def watch(deadline: asyncio.Timeout) -> None:
            await self._runtime.authenticator.until_revoked(key_id)
            deadline.reschedule(0)

        try:
            async with asyncio.timeout(None) as deadline:
                watching = asyncio.create_task(watch(deadline))
                try:
                    await self._app(scope, receive, sending)
                finally:
                    watching.cancel()
        except TimeoutError:
            if not deadline.expired():
                raise
            if last_sent is None:
                revoked = OutlastError("unauthorized", "That key has been revoked.")
                await _refusal(Request(scope), revoked)(scope, receive, send)
            elif last_sent.get("more_body", last_sent["type"] == "http.response.start"):
                await send({"type": "http.response.body"})

    async def _keyed(self, request: Request) -> Credential:
        line, header = request_line(request.scope), request.headers.get
        if _OPEN.fullmatch(line) or is_signed(request.scope):
            return ANONYMOUS
        scheme, _, bearer = header("authorization", "").partition(" ")
        secret = bearer.strip() if scheme.lower() == "bearer" else header("x-api-key")
        if route(request.scope).startswith(f"{PROXY}/") and bearer.startswith(GRANT_PREFIX):
            return ANONYMOUS  # The proxy route checks the token.
        is_own_page = (
            request.method == "GET" or header("sec-fetch-site", "same-origin") == "same-origin"
        )
        caller = await self._runtime.authenticator.admit(
            secret, request.cookies.get(COOKIE) if is_own_page else None
        )
        # The base URL is wrong. Answer 404, because 403 would tempt people to use an operator key.
        if _WITHOUT_BASE.fullmatch(line):
            raise no_route(request.scope)
        if not caller.is_operator and not _FOR_CHAT.fullmatch(line):
            raise OutlastError(
                "forbidden", f"The key '{caller.name}' is for chat. This needs an operator's."
            )
        return caller


def _self_named(request: Request) -> Credential:
    is_studio = not _FOR_PROGRAMS.fullmatch(route(request.scope))
    given = request.headers.get("x-outlast-user") or request.cookies.get("outlast_user", "")
    return Credential.local(unquote(given)[:200].strip() or ("studio" if is_studio else "api"))


def _refusal(request: Request, error: OutlastError) -> Response:
    """A person who has followed a link is sent to sign in, and comes back afterwards."""
    path = route(request.scope)
    if error.code != "unauthorized" or not is_navigation(request):
        return response_for(path, error)
    query = request.scope["query_string"].decode("latin-1")
    back = urlencode({"back": quote(path) + (f"?{query}" if query else "")})
    return RedirectResponse(f"{request.scope.get('root_path', '')}/sign-in?{back}", 303)

"""Finding who makes a request: by a key, a token, the application's own function, or a sign-in."""

import dataclasses
import re
from collections.abc import Awaitable, Callable
from datetime import datetime
from urllib.parse import unquote

from starlette.exceptions import HTTPException
from starlette.requests import Request

from outlast.auth import keys
from outlast.auth.authenticator import COOKIE
from outlast.core.callers import Caller
from outlast.core.credentials import ANONYMOUS, Credential
from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError, UsageError
from outlast.core.threads import invoke
from outlast.protocols.http import route
from outlast.runtime.runtime import Runtime

Authenticate = Callable[[Request], Caller | Awaitable[Caller | None] | None]

ON_BEHALF = ("x-outlast-on-behalf-of", "x-outlast-tenant", "x-outlast-roles")

_FOR_PROGRAMS = re.compile(r"/(api|openai|anthropic|agui|ai-sdk|connect|v1)/.*|/mcp")
_ALSO_FOR_THE_STUDIO = re.compile(
    r"/api/(runs/[^/]+/events|waits/[^/]+/screenshot|.+/export|storage/.+)"
)
_FOR_PEOPLE_TOO = re.compile(r"/waits/[^/]+")
_TOKEN = re.compile(r"[\w-]+\.[\w-]+\.[\w-]*", re.ASCII)


class Identifier:
    def __init__(self, runtime: Runtime, authenticate: Authenticate | None) -> None:
        self._runtime, self._authenticate = runtime, authenticate

    @property
    def takes_people(self) -> bool:
        """Whether browsers may come without a key."""
        workspace = self._runtime.workspace
        return bool(
            self._authenticate or workspace.authenticate or workspace.toml.auth.takes_tokens
        )

    async def required(self, request: Request) -> Credential:
        secret = secret_of(request)
        if secret.startswith(keys.PREFIX):
            if key := await self._runtime.authenticator.key_with(secret):
                return self._on_behalf(request, key.credential, is_allowed=key.on_behalf)
        elif found := await self._without_key(request, secret):
            return self._on_behalf(request, found, is_allowed=False)
        problem = (
            "That key is unknown, revoked, expired, or held since a restore."
            if secret
            else f"This server needs a key{' or a token' * self.takes_people}."
        )
        advice = "Send one as a bearer token. `outlast keys create` makes one."
        raise OutlastError("unauthorized", f"{problem} {advice}")

    async def optional(self, request: Request) -> Credential:
        """Without keys everybody is an operator, unless they come as a person or name one."""
        is_program = _FOR_PROGRAMS.fullmatch(route(request.scope))
        is_page = request.headers.get("sec-fetch-site") and _is_also_for_studio(request)
        is_named = any(name in request.headers for name in ("x-outlast-user", *ON_BEHALF))
        may_be_person = is_program and not is_page and not is_named
        if may_be_person and (person := await self._person(request, secret_of(request))):
            return person
        given = request.headers.get("x-outlast-user") or request.cookies.get("outlast_user", "")
        name = unquote(given)[:200].strip() or ("api" if is_program else "studio")
        roles = unquote(request.cookies.get("outlast_roles", "")).replace(",", " ").split()
        staff = dataclasses.replace(Credential.of_staff(name), roles=tuple(roles))
        return self._on_behalf(request, staff, is_allowed=True)

    async def _without_key(self, request: Request, secret: str) -> Credential | None:
        """Staff may be the application's users too, and then their browser has both cookies."""
        is_program = _FOR_PROGRAMS.fullmatch(route(request.scope))
        if secret:
            return await self._person(request, secret)
        staff = await self._signed_in(request)
        if _FOR_PEOPLE_TOO.fullmatch(route(request.scope)):
            return staff or await self._person(request, secret)
        if not is_program or (staff and _is_also_for_studio(request)):
            return staff
        return await self._person(request, secret) or staff

    async def _signed_in(self, request: Request) -> Credential | None:
        site, cookie = request.headers.get("sec-fetch-site"), request.cookies.get(COOKIE)
        is_own_page = request.method == "GET" or site in (None, "same-origin")
        authenticator = self._runtime.authenticator
        return await authenticator.signed_in_with(cookie) if cookie and is_own_page else None

    async def _person(self, request: Request, secret: str) -> Credential | None:
        function = self._authenticate or self._runtime.workspace.authenticate
        if function and (caller := await _called(function, request)):
            return self._less_trusted(caller, None)
        if (verifier := self._runtime.identity_providers.tokens) and _TOKEN.fullmatch(secret):
            return self._less_trusted(*await verifier.verify(secret))
        return None

    def _less_trusted(self, caller: Caller, expires_at: datetime | None) -> Credential:
        workspace = self._runtime.workspace
        config = workspace.toml.auth
        agents = workspace.listed("agent") if config.agents is None else config.agents
        person = ANONYMOUS.acting_for(caller, agents, config.workflows)
        return dataclasses.replace(person, trust=config.trust, expires_at=expires_at)

    def _on_behalf(self, request: Request, own: Credential, *, is_allowed: bool) -> Credential:
        """The headers are never passed over: the request would be made for somebody else."""
        user, tenant, roles = named = [_header(request, name) for name in ON_BEHALF]
        if named == [None, None, None]:
            return own
        if not is_allowed:
            problem = f"Only a key made with --on-behalf may send {', '.join(ON_BEHALF)}."
            raise OutlastError("forbidden", problem)
        if not user:
            raise OutlastError("request_invalid", f"Name the person in {ON_BEHALF[0]}.")
        listed = [role.strip() for role in (roles or "").split(",") if role.strip()]
        workspace = self._runtime.workspace
        offered = workspace.agents_for(own), workspace.workflows_for(own)
        return own.acting_for(Caller(user, tenant, listed), *offered)


def secret_of(request: Request) -> str:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    return bearer.strip() if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")


def _is_also_for_studio(request: Request) -> bool:
    return bool(_ALSO_FOR_THE_STUDIO.fullmatch(route(request.scope)))


def _header(request: Request, name: str) -> str | None:
    values = request.headers.getlist(name)
    if values[1:]:  # A proxy may have added its own to one that a client sent.
        raise OutlastError("request_invalid", f"The request has {name} more than once.")
    try:
        return values[0].encode("latin-1").decode() if values else None
    except UnicodeDecodeError:
        raise OutlastError("request_invalid", f"{name} must be in UTF-8.") from None


async def _called(function: Authenticate, request: Request) -> Caller | None:
    try:
        caller = await invoke(function, request)
    except HTTPException as error:
        if error.status_code not in (401, 403):
            raise
        code: ErrorCode = "unauthorized" if error.status_code == 401 else "forbidden"
        raise OutlastError(code, str(error.detail)) from None
    if not isinstance(caller, Caller | None):
        raise UsageError(
            f"authenticate must return a Caller or None, not a {type(caller).__name__}."
        )
    return caller

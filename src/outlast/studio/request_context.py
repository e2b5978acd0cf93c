"""One request to the Studio: what every page needs, and what guards it.

htmx posts each form, so the page keeps what the user typed. The response either reports success or
contains the error to show in the form.
"""

import json
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from secrets import token_urlsafe
from typing import Annotated, Any
from urllib.parse import parse_qsl, quote, urlencode
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from outlast.ambient_client.client import AmbientClient
from outlast.core.error_codes import CATALOGUE
from outlast.core.errors import OutlastError
from outlast.core.files import File
from outlast.runtime.runtime import Runtime
from outlast.services.settings import WorkspaceSettings, read_settings
from outlast.studio.formatting import TimeFormat
from outlast.studio.rendering import rendered

MAX_FIELDS = 1_000
MAX_COUNTED = 100

_POLICY = (
    "default-src 'none'; script-src 'nonce-{}'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


@dataclass(frozen=True)
class RequestContext:
    """One Studio request, with methods to read its form and to render the response."""

    request: Request
    runtime: Runtime
    settings: WorkspaceSettings

    @property
    def user(self) -> str:
        return str(self.request.state.caller.name)

    @property
    def has_keys(self) -> bool:
        return bool(self.request.app.state.has_keys())

    @property
    def when(self) -> TimeFormat:
        return TimeFormat(ZoneInfo(self.settings.timezone), self.runtime.platform.clock.now())

    @property
    def is_refresh(self) -> bool:
        """Whether htmx is refreshing the page, and will use only its live part."""
        return "hx-request" in self.request.headers

    @property
    def agents(self) -> list[str]:
        return self.runtime.workspace.listed("agent")

    @property
    def workflows(self) -> list[str]:
        return self.runtime.workspace.listed("workflow")

    def require_agent(self, name: str) -> str:
        if name not in self.agents:
            raise OutlastError("agent_not_found", f"The workspace has no agent {name!r:.200}.")
        return name

    def owner(self, agent: str) -> AmbientClient:
        """Return the agent's ambient client, or the workspace's client if `agent` is empty."""
        client = self.runtime.client
        return client.for_agent(self.require_agent(agent)) if agent else client

    def url(self, *parts: object, **query: object) -> str:
        path = "/".join(quote(str(part), safe="", errors="replace") for part in parts)
        given = urlencode({k: v for k, v in query.items() if v not in (None, "")}, errors="replace")
        return f"{self.request.scope.get('root_path', '')}/{path}{'?' if given else ''}{given}"

    def here(self, **changes: object) -> str:
        """Return this page's URL with some query parameters changed."""
        query = {**self.request.query_params, **changes}
        return "?" + urlencode({k: v for k, v in query.items() if v not in (None, "")})

    async def form(self) -> dict[str, str]:
        try:
            body = (await self.request.body()).decode()
            pairs = parse_qsl(body, keep_blank_values=True, max_num_fields=MAX_FIELDS)
        except ValueError as error:
            raise OutlastError("request_invalid", f"The form cannot be read: {error}.") from None
        return {name: text.replace("\r\n", "\n") for name, text in pairs}

    async def form_with_files(self) -> tuple[dict[str, str], list[File]]:
        if not self.request.headers.get("content-type", "").startswith("multipart/"):
            return await self.form(), []
        limit = self.runtime.platform.environment.max_body
        try:
            async with self.request.form(max_fields=MAX_FIELDS, max_part_size=limit) as form:
                parts = form.multi_items()
                uploads = [part for _, part in parts if not isinstance(part, str) and part.filename]
                files = [File(name=each.filename or "", data=await each.read()) for each in uploads]
        except HTTPException as error:
            raise OutlastError(
                "request_invalid", f"The form cannot be read: {error.detail}"
            ) from None
        return {
            name: text.replace("\r\n", "\n") for name, text in parts if isinstance(text, str)
        }, files

    async def page(self, template: str, **context: object) -> Response:
        inbox_size = await self.runtime.monitor.inbox_size(MAX_COUNTED)
        return self.fragment(template, inbox_size=inbox_size, **context)

    def fragment(self, template: str, **context: object) -> Response:
        nonce = token_urlsafe(16)
        html = rendered(template, visit=self, url=self.url, when=self.when, nonce=nonce, **context)
        headers = _HEADERS | {"content-security-policy": _POLICY.format(nonce)}
        return Response(html.encode(errors="replace"), media_type="text/html", headers=headers)

    def done(self, note: str = "", *, to: str | None = None, is_warning: bool = False) -> Response:
        done = {"note": note[:500], "to": to, "isWarning": is_warning}
        return Response(status_code=204, headers={"hx-trigger": json.dumps({"done": done})})


async def _visit(request: Request) -> RequestContext:
    runtime: Runtime = request.app.state.runtime
    return RequestContext(request, runtime, await read_settings(runtime.platform))


Visiting = Annotated[RequestContext, Depends(_visit)]


class _Guarded(APIRoute):
    """A route that refuses posts from other sites and renders errors as HTML."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            if request.method == "POST":
                _require_own_page(request)
            try:
                return await handle(request)
            except RequestValidationError as error:
                names = ", ".join(str(fault["loc"][-1]) for fault in error.errors())
                problem = OutlastError("request_invalid", f"The address has an invalid {names}.")
            except OutlastError as error:
                problem = error
            return await _shown(await _visit(request), problem)

        return guarded


def _require_own_page(request: Request) -> None:
    """Refuse cross-site posts. Another site cannot send `hx-request`, because CORS forbids it."""
    site = request.headers.get("sec-fetch-site", "same-origin")
    if "hx-request" not in request.headers or site != "same-origin":
        raise OutlastError("forbidden", "Only the Studio's own pages may post its forms.")


async def _shown(visit: RequestContext, problem: OutlastError) -> Response:
    if visit.request.method == "POST":
        return visit.fragment("problem.html", problem=problem)  # htmx ignores error statuses.
    response = await visit.page("error.html", problem=problem)
    response.status_code = CATALOGUE[problem.code].status
    return response


def section() -> APIRouter:
    return APIRouter(route_class=_Guarded)

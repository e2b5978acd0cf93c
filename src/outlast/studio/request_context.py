"""One request to the Studio: reading its form, and answering with a page or a form's reply."""

from dataclasses import dataclass
from secrets import token_urlsafe
from typing import Annotated
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit
from zoneinfo import ZoneInfo

from fastapi import Depends, Request, Response
from starlette.exceptions import HTTPException

from outlast.ambient_client.client import AmbientClient
from outlast.auth.permissions import may_use
from outlast.core.callers import Partition
from outlast.core.codec import dumps
from outlast.core.credentials import Credential
from outlast.core.errors import OutlastError
from outlast.core.files import File
from outlast.runtime.runtime import Runtime
from outlast.services.scope import PlatformSource
from outlast.services.settings import WorkspaceSettings, read_settings
from outlast.studio.formatting import TimeFormat
from outlast.studio.menu import menu_of
from outlast.studio.rendering import rendered

MAX_FIELDS = 1_000
HEADER = "x-outlast-studio"
"""Sent by the Studio's scripts, with the value `refresh` or `form`."""

_PARTITIONED = {
    **dict.fromkeys(("documents", "storage", "blueprints"), ("tenant", "user")),
    **dict.fromkeys(("config", "secrets"), ("tenant",)),
}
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
        return self.credential.name

    @property
    def credential(self) -> Credential:
        credential: Credential = self.request.state.credential
        return credential

    def may(self, method: str, url: str) -> bool:
        """Whether this visitor's role lets them use a form or a link."""
        path = unquote(urlsplit(url).path).removeprefix(self.request.scope.get("root_path", ""))
        return may_use(self.credential, f"{method} {path}")

    @property
    def whose(self) -> dict[str, str]:
        """On a page that can show a tenant's or a person's data, the parameters that name them."""
        given = self.request.query_params
        return {
            name: given[name] for name in _PARTITIONED.get(self._section, ()) if given.get(name)
        }

    @property
    def partition(self) -> Partition | None:
        return Partition.of(self.whose.get("tenant"), self.whose.get("user"))

    @property
    def _section(self) -> str:
        scope = self.request.scope
        return str(scope["path"]).removeprefix(scope.get("root_path", "")).split("/")[1]

    @property
    def has_keys(self) -> bool:
        return bool(self.request.app.state.has_keys())

    @property
    def when(self) -> TimeFormat:
        return TimeFormat(ZoneInfo(self.settings.timezone), self.runtime.platform.clock.now())

    @property
    def is_refresh(self) -> bool:
        """Whether an open page is being patched. It keeps its parts that have `data-keep`."""
        return self.request.headers.get(HEADER) == "refresh"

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
        source = PlatformSource({}, self.runtime.platform)
        return AmbientClient(source, self.require_agent(agent) if agent else None, self.partition)

    def url(self, *parts: object, **query: object) -> str:
        """A link within a section stays with the tenant or the person that the page shows."""
        if parts[:1] == (self._section,):
            query = {**self.whose, **query}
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
        needs, menu = await self.runtime.inbox.counts(), await menu_of(self.runtime)
        return self.fragment(template, needs=needs, menu=menu, **context)

    def fragment(self, template: str, **context: object) -> Response:
        nonce = token_urlsafe(16)
        html = self.render(template, nonce=nonce, **context)
        headers = _HEADERS | {"content-security-policy": _POLICY.format(nonce)}
        return Response(html.encode(errors="replace"), media_type="text/html", headers=headers)

    def render(self, template: str, **context: object) -> str:
        return rendered(template, visit=self, url=self.url, when=self.when, **context)

    def done(
        self, note: str = "", *, to: str | None = None, is_warning: bool = False, html: str = ""
    ) -> Response:
        """Say that a form has succeeded.

        Args:
            note: A sentence, which goes away by itself unless it `is_warning`.
            to: The page to go to. By default the present page is brought up to date.
            html: What must stay in sight beside the form, such as a new key.
        """
        reply = {"note": note, "to": to, "isWarning": is_warning, "html": html}
        return Response(dumps(reply), media_type="application/json", headers=_HEADERS)

    def confirm(self, question: str) -> None:
        """Go on only if the person has agreed. Otherwise the page asks, and posts again."""
        if "confirmed" not in self.request.query_params:
            raise Unconfirmed(question)


class Unconfirmed(Exception):
    """Its text is a question for the person who has sent the form."""


async def context_of(request: Request) -> RequestContext:
    runtime: Runtime = request.app.state.runtime
    return RequestContext(request, runtime, await read_settings(runtime.platform))


Visiting = Annotated[RequestContext, Depends(context_of)]

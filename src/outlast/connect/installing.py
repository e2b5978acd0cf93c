"""What an operator does with connections: install, authorize, test and remove them."""

import asyncio
import builtins
import dataclasses
import re
from collections.abc import Mapping
from urllib.parse import urljoin, urlsplit

import httpx2
from pydantic import ConfigDict, Field, SecretStr, ValidationError

from outlast.connect import documents, mcp
from outlast.connect.broker import Broker
from outlast.connect.courier import Courier
from outlast.connect.credentials import CREDENTIAL, TOKENS
from outlast.connect.documents import invalid
from outlast.connect.openapi import OpenApi
from outlast.connect.requests import require_success
from outlast.core.codec import Record
from outlast.core.connections import Auth, Connection, Connector, Operation, Settings
from outlast.core.errors import OutlastError, explain
from outlast.core.ids import new_id
from outlast.core.secrets import MIN_MASKED
from outlast.store import audit, connections, secrets
from outlast.store.connections import Installed
from outlast.store.database import Tx

_ID = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,62}")
_TOKEN = r"^[\w!#$%&'*+.^`|~-]{1,100}$"


class NewConnection(Record):
    model_config = ConfigDict(extra="forbid")

    openapi: str | None = None
    """The document's text."""
    mcp_url: str | None = None
    base_url: str | None = None
    auth: Auth = Auth()
    credential: SecretStr = Field(SecretStr(""), max_length=2**14)
    idempotency_header: str | None = Field(None, pattern=_TOKEN)
    timeout: float = Field(30, gt=0, le=600)


class Connections:
    def __init__(self, broker: Broker) -> None:
        self._broker, self._store = broker, broker.store

    async def add(self, id: str, **given: object) -> Connection:
        """Install a connection, in place of any with that id. See `NewConnection`."""
        try:
            new = NewConnection.model_validate(given)
        except ValidationError as error:
            raise invalid(explain(error)) from None
        if not _ID.fullmatch(id):
            raise invalid("its id must be a letter, and up to 62 more letters, digits, '_' and '-'")
        settings, connector, secret, warnings = await asyncio.to_thread(_planned, new)
        installed = Installed(id, new_id("installation"), settings, self._broker.clock.now())

        def put(tx: Tx) -> None:
            connections.put(tx, installed, connector)
            connections.forget(tx, installed)
            self._broker.oauth(installed).safe.put(tx, CREDENTIAL, secret or None)
            audit.record(tx, "connection.added", id)

        await self._store.write(put)
        if settings.kind == "mcp" and settings.auth.kind != "authorization-code":
            try:
                await self.test(id)
            except OutlastError as error:
                warnings.append(f"Its tools are not known yet. {error.message}")
        return (await self.get(id)).model_copy(update={"warnings": warnings})

    async def get(self, id: str) -> Connection:
        return await self._store.read(lambda tx: self._described(tx, connections.get(tx, id)))

    async def list(self) -> builtins.list[Connection]:
        return await self._store.read(
            lambda tx: [self._described(tx, c) for c in connections.every(tx)]
        )

    async def operations(self, id: str) -> Mapping[str, Operation]:
        return (await self._broker.open(id))[1].operations

    async def remove(self, id: str) -> None:
        await self._store.write(connections.remove, id)

    async def test(self, id: str) -> str:
        """Make a request that changes nothing, and say which. MCP tools are read again."""
        installed, connector = await self._broker.open(id)
        if installed.settings.kind == "mcp":
            found = await mcp.discover(Courier(self._broker.oauth(installed)))
            if found != connector:
                await self._store.write(_rediscovered, installed, found)
            return f"The server answers, with {len(found.operations)} tools."
        for read in connector.operations.values():
            if read.is_read and not read.arguments["required"]:
                await self._broker.call(id, read.name, {}, None)
                return f"{read.name} succeeded."
        response = await self._broker.send(
            installed, httpx2.Request("GET", installed.settings.base_url)
        )
        if response.status_code == 401 or response.is_server_error:
            require_success(id, response.status_code, response.text, response.headers)
        return "The provider answers. No operation is safe to try, so the credential is unproven."

    async def authorization_page(self, id: str) -> str:
        installed = await self._store.read(connections.get, id)
        if installed.settings.auth.kind != "authorization-code":
            raise OutlastError("request_invalid", f"The connection '{id}' needs no authorization.")
        return await self._broker.oauth(installed).begin()

    async def authorized(self, state: str, code: str) -> str:
        """Finish what `authorization_page` began, and say for which connection."""
        installed = await self._store.read(connections.get, state.partition(".")[0])
        await self._broker.oauth(installed).finish(state, code)
        if installed.settings.kind == "mcp":
            await self.test(installed.id)
        return installed.id

    def _described(self, tx: Tx, installed: Installed) -> Connection:
        asks = installed.settings.auth.kind == "authorization-code"
        is_ready = not asks or secrets.of(tx, [installed.owner], [TOKENS])
        return Connection(
            **dict(installed.settings),
            id=installed.id,
            status="ready" if is_ready else "needs_authorization",
            authorization_url=self._broker.oauth(installed).link if asks else None,
            created_at=installed.created_at,
        )


def _rediscovered(tx: Tx, installed: Installed, connector: Connector) -> None:
    if connections.hold(tx, installed):
        sized = {"title": connector.title, "operations": len(connector.operations)}
        settings = installed.settings.model_copy(update=sized)
        renewed = dataclasses.replace(
            installed, installation=new_id("installation"), settings=settings
        )
        connections.put(tx, renewed, connector)


def _planned(new: NewConnection) -> tuple[Settings, Connector, str, list[str]]:
    if bool(new.openapi) == bool(new.mcp_url):
        raise invalid("give either an OpenAPI document or an MCP server's URL")
    api = OpenApi(documents.read(new.openapi)) if new.openapi else None
    base_url = _url("its base URL", new.mcp_url or new.base_url or (api.server if api else None))
    if api and "?" in (base_url := base_url.rstrip("/")):
        raise invalid("its base URL has a query. For an API key there, name the parameter")
    secret = new.credential.get_secret_value().strip()
    auth, secret = _completed(
        _chosen(new.auth, [*api.auths()] if api else [], secret), secret, base_url
    )
    connector = api.connector(auth, new.idempotency_header) if api else Connector()
    settings = Settings(
        kind="openapi" if api else "mcp",
        title=connector.title,
        operations=len(connector.operations),
        base_url=base_url,
        auth=auth,
        timeout=new.timeout,
    )
    return settings, connector, secret, api.warnings[:50] if api else []


def _chosen(given: Auth, declared: list[Auth], secret: str) -> Auth:
    """What the operator says, with what the document says of that kind."""
    is_placed = given.header or given.query or given.cookie
    if is_placed and given.kind in (None, "api-key"):
        return given.model_copy(update={"kind": "api-key"})
    fitting = [d for d in declared if given.kind in (None, d.kind)]
    fitting.sort(key=lambda d: d.is_oauth != bool(given.client_id))
    if given.token_url and not given.kind:
        fitting = [Auth(kind="authorization-code" if given.authorize_url else "client-credentials")]
    usual = fitting[0] if fitting else Auth(kind="bearer" if secret else "none")
    return usual.model_copy(update=given.model_dump(exclude_defaults=True))


def _completed(auth: Auth, secret: str, base_url: str) -> tuple[Auth, str]:
    if auth.is_oauth:
        client_id, secret = (
            (auth.client_id, secret) if auth.client_id else secret.partition(":")[::2]
        )
        if not auth.client_id and not secret:
            raise invalid("OAuth needs a client id. Give one, or the credential as ID:SECRET")
        needed = ["token_url", "authorize_url"][: 1 + (auth.kind == "authorization-code")]
        urls = {
            n: _url(f"its {n}", (u := getattr(auth, n)) and urljoin(f"{base_url}/", u))
            for n in needed
        }
        auth = auth.model_copy(update={"client_id": client_id, **urls})
    if auth.kind == "none" or (auth.kind == "authorization-code" and not secret):
        return auth, ""
    if len(secret) < MIN_MASKED:
        raise invalid(f"{auth.kind} needs a credential, of {MIN_MASKED} characters at least")
    if auth.kind == "basic" and ":" not in secret:
        raise invalid("the credential for basic is USER:PASSWORD")
    if not secret.isprintable() or (auth.kind != "basic" and not secret.isascii()):
        raise invalid("the credential must be one line of ASCII")
    place = auth.header or auth.query or auth.cookie or ""
    if auth.kind == "api-key" and not re.match(_TOKEN, place, re.ASCII):
        raise invalid("name the header or the query parameter that takes the API key")
    return auth, re.sub(r"(?i)^bearer +", "", secret) if auth.kind == "bearer" else secret


def _url(what: str, url: str | None) -> str:
    try:
        parts = urlsplit(url := (url or "").strip())
        is_usable = parts.scheme in ("http", "https") and httpx2.URL(url).host and parts.port != 0
    except (ValueError, httpx2.InvalidURL):
        is_usable = False
    if not is_usable or parts.username or parts.fragment:
        raise invalid(f"{what} must be given, as an http or https URL with no password in it")
    return url or ""

"""Validating an operator's input for a new connection, and deriving its settings."""

import re
from urllib.parse import urljoin, urlsplit

import httpx2
from pydantic import ConfigDict, Field, SecretStr

from outlast.connect import documents
from outlast.connect.documents import invalid
from outlast.connect.openapi import OpenApi
from outlast.core.codec import Record
from outlast.core.connections import Auth, ConnectionSettings, Connector
from outlast.core.secrets import MIN_MASKED

_TOKEN = r"^[\w!#$%&'*+.^`|~-]{1,100}$"


class NewConnection(Record):
    """The input for installing a connection. `Connections.add` describes the fields."""

    model_config = ConfigDict(extra="forbid")

    openapi: str | None = None
    """The text of the OpenAPI document."""
    mcp_url: str | None = None
    base_url: str | None = None
    auth: Auth = Auth()
    credential: SecretStr = Field(SecretStr(""), max_length=2**14)
    idempotency_header: str | None = Field(None, pattern=_TOKEN)
    timeout: float = Field(30, gt=0, le=600)
    per_user: bool = False


def planned(new: NewConnection) -> tuple[ConnectionSettings, Connector, str, list[str]]:
    if bool(new.openapi) == bool(new.mcp_url):
        raise invalid("give either an OpenAPI document or an MCP server's URL")
    api = OpenApi(documents.read(new.openapi)) if new.openapi else None
    base_url = checked_url(
        "its base URL", new.mcp_url or new.base_url or (api.server if api else None)
    )
    if api and "?" in (base_url := base_url.rstrip("/")):
        raise invalid("its base URL has a query. For an API key there, name the parameter")
    secret = new.credential.get_secret_value().strip()
    needed = {"kind": new.auth.kind or "authorization-code"} if new.per_user else {}
    auth, secret = _completed(
        _chosen(new.auth.model_copy(update=needed), [*api.auths()] if api else [], secret),
        secret,
        base_url,
    )
    if new.per_user and auth.kind != "authorization-code":
        raise invalid(f"one per user needs OAuth's authorization-code, and this has {auth.kind}")
    connector = api.connector(auth, new.idempotency_header) if api else Connector()
    settings = ConnectionSettings(
        kind="openapi" if api else "mcp",
        title=connector.title,
        operations=len(connector.operations),
        base_url=base_url,
        auth=auth,
        timeout=new.timeout,
        per_user=new.per_user,
    )
    return settings, connector, secret, api.warnings[:50] if api else []


def _chosen(given: Auth, declared: list[Auth], secret: str) -> Auth:
    """Choose how to authenticate. The document supplies what the operator has not given."""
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
        client_id = auth.client_id
        if not client_id:
            client_id, _, secret = secret.partition(":")
            if not secret:
                raise invalid("OAuth needs a client id. Give one, or the credential as ID:SECRET")
        given = {"token_url": auth.token_url}
        if auth.kind == "authorization-code":
            given["authorize_url"] = auth.authorize_url
        urls = {
            n: checked_url(f"its {n}", u and urljoin(f"{base_url}/", u)) for n, u in given.items()
        }
        urls |= (
            {"return_url": checked_url("its return_url", auth.return_url)}
            if auth.return_url
            else {}
        )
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


def checked_url(what: str, url: str | None) -> str:
    try:
        parts = urlsplit(url := (url or "").strip())
        is_usable = parts.scheme in ("http", "https") and httpx2.URL(url).host and parts.port != 0
    except (ValueError, httpx2.InvalidURL):
        is_usable = False
    if not is_usable or parts.username or parts.fragment:
        raise invalid(f"{what} must be given, as an http or https URL with no password in it")
    return url or ""

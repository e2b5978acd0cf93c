"""The types that describe a connection. They are stored formats, and hold no secrets."""

import keyword
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from pydantic import ConfigDict, Field

from outlast.core.codec import Json, Record

AuthKind = Literal["none", "api-key", "bearer", "basic", "client-credentials", "authorization-code"]


class Auth(Record):
    """How a connection authenticates to its provider."""

    model_config = ConfigDict(extra="forbid")

    kind: AuthKind | None = None
    """By default, the kind that the connector's document declares."""
    header: str | None = None
    query: str | None = None
    cookie: str | None = None
    """`header`, `query` and `cookie` name where an API key is sent. Set only one of them."""
    client_id: str | None = None
    token_url: str | None = None
    authorize_url: str | None = None
    scopes: list[str] | None = None
    client_auth: Literal["basic", "post"] = "basic"
    """How the client secret is sent to the token endpoint."""
    resource: str | None = Field(default=None, exclude_if=lambda given: given is None)
    """What the tokens are asked for, as RFC 8707 has it."""
    issuer: str | None = Field(default=None, exclude_if=lambda given: given is None)
    """An authorization that says it comes from another issuer is refused."""
    return_url: str | None = Field(default=None, exclude_if=lambda given: given is None)
    """For a connection per user: a page of your own that begins and finishes an authorization."""

    @property
    def is_oauth(self) -> bool:
        return self.kind in ("client-credentials", "authorization-code")


class Parameter(Record):
    """How one argument of an operation is put into the HTTP request."""

    name: str
    """The name in the HTTP request."""
    place: Literal["path", "query", "header", "member", "body"]
    """`member` means one field of the request body, and `body` means the whole body."""
    style: Literal["spread", "joined", "deep", "json"] = "spread"
    """How a list or an object is sent: as several fields, one field, bracketed fields, or JSON."""
    separator: str = ","


class Operation(Record):
    """One call that a connection offers: an OpenAPI operation or an MCP server's tool."""

    name: str
    description: str = ""
    method: str = ""
    """Empty for an MCP server's tool."""
    path: str = ""
    parameters: dict[str, Parameter] = {}
    arguments: Json
    """The schema of all its arguments, as one object."""
    result: Json = None
    """The schema of what it returns, if that is known."""
    media_type: str | None = None
    accepts: str = "application/json, */*;q=0.5"
    files: list[str] = []
    """The fields of a multipart body that are files."""
    has_body: bool = False
    """Whether the request needs a body, even if that body is empty."""
    idempotency_header: str | None = None
    is_read: bool = False


class Connector(Record):
    """The operations of an API, as read from its OpenAPI document or its MCP server."""

    title: str = ""
    operations: dict[str, Operation] = {}
    definitions: dict[str, Json] = {}
    """What the operations' schemas refer to, as `#/$defs/NAME`."""
    result_definitions: dict[str, Json] = {}
    """The same for their results, which also have the fields that are only read."""


class ConnectionSettings(Record):
    kind: Literal["openapi", "mcp"]
    title: str
    operations: int
    base_url: str
    auth: Auth
    timeout: float
    per_user: bool = False
    """Whether each person authorizes their own account."""


class ConnectionInfo(ConnectionSettings):
    """A connection as an operator sees it."""

    id: str
    status: Literal["ready", "failing", "needs_authorization"]
    fault: str | None = None
    """Why it is failing. A test or a call that succeeds clears this."""
    authorization_url: str | None
    created_at: datetime
    warnings: list[str] = []


def python_name(name: str) -> str:
    """`sendMail`, `send-mail` and `Send/Mail` are all `send_mail`."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name)
    bare = re.sub(r"[\W_]+", "_", spaced, flags=re.ASCII).strip("_").lower()
    bare = bare if bare[:1].isalpha() else f"n{bare}"
    return f"{bare}_" if keyword.iskeyword(bare) or bare in ("call", "self") else bare


def by_python_name(names: Iterable[str]) -> dict[str, str]:
    """Map Python names to the original names.

    If two names have the same Python name, the name that already equals it wins. If neither does,
    the first name wins.
    """
    listed = list(names)
    spelled = {python_name(name): name for name in reversed(listed)}
    return spelled | {name: name for name in listed if name in spelled}

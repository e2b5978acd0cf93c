"""What a connection is made of. These are stored formats, and none holds a secret."""

import keyword
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from pydantic import ConfigDict

from outlast.core.codec import Json, Record

AuthKind = Literal["none", "api-key", "bearer", "basic", "client-credentials", "authorization-code"]


class Auth(Record):
    model_config = ConfigDict(extra="forbid")

    kind: AuthKind | None = None
    """By default what the document declares."""
    header: str | None = None
    query: str | None = None
    cookie: str | None = None
    """Where an API key goes: one of these three."""
    client_id: str | None = None
    token_url: str | None = None
    authorize_url: str | None = None
    scopes: list[str] | None = None
    client_auth: Literal["basic", "post"] = "basic"
    """How the token endpoint is shown the client's secret."""

    @property
    def is_oauth(self) -> bool:
        return self.kind in ("client-credentials", "authorization-code")


class Parameter(Record):
    name: str
    """On the protocol."""
    place: Literal["path", "query", "header", "member", "body"]
    """`member` is one of the body's, and `body` is all of it."""
    style: Literal["spread", "joined", "deep", "json"] = "spread"
    """A list or an object as several fields, as one, as fields with brackets, or as JSON."""
    separator: str = ","


class Operation(Record):
    name: str
    description: str = ""
    method: str = ""
    """Empty for an MCP server's tool."""
    path: str = ""
    parameters: dict[str, Parameter] = {}
    arguments: Json
    """The schema of all its arguments, as one object."""
    media_type: str | None = None
    accepts: str = "application/json, */*;q=0.5"
    files: list[str] = []
    """The members of a multipart body that are files."""
    has_body: bool = False
    """Whether it needs one, even an empty one."""
    idempotency_header: str | None = None
    is_read: bool = False


class Connector(Record):
    title: str = ""
    operations: dict[str, Operation] = {}
    definitions: dict[str, Json] = {}
    """What the operations' schemas refer to, as `#/$defs/NAME`."""


class ConnectionSettings(Record):
    kind: Literal["openapi", "mcp"]
    title: str
    operations: int
    base_url: str
    auth: Auth
    timeout: float


class ConnectionInfo(ConnectionSettings):
    """A connection as an operator sees it."""

    id: str
    status: Literal["ready", "needs_authorization"]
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
    """Of two names that Python spells alike, the one already spelled so wins, or else the first."""
    listed = list(names)
    spelled = {python_name(name): name for name in reversed(listed)}
    return spelled | {name: name for name in listed if name in spelled}

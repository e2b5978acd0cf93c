"""Storing a connection's secrets, and adding them to a request."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import httpx2

from outlast.connect import store as connections
from outlast.connect.store import InstalledConnection
from outlast.core.callers import Partition
from outlast.core.codec import Json, dumps, loads
from outlast.core.connections import Auth
from outlast.core.secrets import MIN_MASKED, mask_while_in_use
from outlast.db.database import database_time
from outlast.db.transaction import Tx
from outlast.services.secrets import store as secrets
from outlast.services.secrets.vault import Vault

CREDENTIAL, TOKENS, PENDING = "credential", "tokens", "pending"


@dataclass(frozen=True)
class CredentialStore:
    """The encrypted credential and OAuth tokens of one installed connection."""

    installed: InstalledConnection
    keys: Callable[[], Sequence[bytes]]
    person: Partition | None = None
    """Whose tokens are meant. They are in that person's partition, so an erasure removes them."""

    def get(self, tx: Tx, name: str) -> Json:
        """Return a secret, or None if it is missing or the connection has been reinstalled.

        After a reinstall, the stored credential may belong to another origin.
        """
        sealed = secrets.of(tx, [self._owner_of(name)], [name]).get(name)
        if connections.get(tx, self.installed.id).created_at != self.installed.created_at:
            return None
        return sealed and loads(Vault(self.keys()).open(sealed))

    def put(self, tx: Tx, name: str, value: Json) -> None:
        """Store a secret, or remove it if `value` is None. Does nothing after a reinstall."""
        if not connections.lock_current(tx, self.installed):
            return
        if value is None:
            connections.forget_one(tx, self._owner_of(name), name)
        else:
            plain = dumps(value).encode()
            Vault(self.keys()).put(tx, self._owner_of(name), name, plain, database_time(tx))

    def _owner_of(self, name: str) -> str:
        return (
            self.person.path if self.person and name != CREDENTIAL else ""
        ) + self.installed.owner


def revealed(id: str, value: str) -> str:
    """Return a credential that is about to be sent, and have this process mask it."""
    mask_while_in_use(f"connection {id}", value)
    return value


def basic(id: str, user: str, password: str) -> str:
    """Build a Basic header. Some providers take the key as the user name, with a dummy password."""
    revealed(id, password if len(password) >= MIN_MASKED else user)
    return f"Basic {revealed(id, base64.b64encode(f'{user}:{password}'.encode()).decode())}"


def shown(id: str, auth: Auth, secret: str, request: httpx2.Request) -> httpx2.Request:
    """Return a copy of the request with the credential added."""
    url, headers = request.url, request.headers.copy()
    if auth.kind == "basic":
        headers["authorization"] = basic(id, *secret.split(":", 1))
    elif auth.kind != "api-key":
        headers["authorization"] = f"Bearer {revealed(id, secret)}"
    elif auth.query:
        url = url.copy_set_param(auth.query, revealed(id, secret))
    elif auth.cookie:
        headers["cookie"] = f"{auth.cookie}={revealed(id, secret)}"
    else:
        revealed(id, secret.rpartition(" ")[2])  # Also mask the key without a prefix like `Token`.
        headers[auth.header or ""] = revealed(id, secret)
    return httpx2.Request(request.method, url, headers=headers, content=request.content)

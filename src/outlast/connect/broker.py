"""The broker validates a call, sends it with the credential, and masks secrets in the reply."""

import contextlib
from collections.abc import AsyncIterator, Callable
from datetime import timedelta

import httpx2

from outlast.connect import mcp
from outlast.connect import store as connections
from outlast.connect.auth_transport import AuthTransport
from outlast.connect.credentials import CredentialStore
from outlast.connect.errors import ConnectionRateLimitError
from outlast.connect.grants import PROXY, Grant, Reply
from outlast.connect.http import ProviderHttp
from outlast.connect.oauth import OAuth
from outlast.connect.requests import (
    checked,
    operation_named,
    page_request,
    reply_of,
    request_for,
    require_success,
    within_base,
)
from outlast.connect.store import InstalledConnection
from outlast.core.callers import Partition
from outlast.core.codec import Json
from outlast.core.connections import Connector
from outlast.core.errors import OutlastError
from outlast.durable.scope import current_step
from outlast.services.platform import Platform, Resource

GRANT_PREFIX = "olb_"
GRANT_LIFETIME = timedelta(minutes=5)

_READS = ("GET", "HEAD", "OPTIONS")
_NOT_PASSED = {"host", "authorization", "x-api-key", "cookie", "connection", "accept-encoding"}
_NOT_PASSED |= {"content-length", "transfer-encoding", "origin", "forwarded", "x-forwarded-for"}


class Broker(Resource):
    """Makes the calls of all connections inside a runtime, so that callers hold no credential."""

    def __init__(self, platform: Platform) -> None:
        self.store, self.links, self.clock = platform.store, platform.links, platform.clock
        self.platform, self.http = platform, ProviderHttp()
        self._connectors: dict[str, tuple[str, Connector]] = {}

    async def close(self) -> None:
        await self.http.close()

    def oauth(self, installed: InstalledConnection, person: Partition | None = None) -> OAuth:
        credential_store = CredentialStore(installed, self.links.keys, person)
        return OAuth(credential_store, self.store, self.http, self.clock, self.links.base_url)

    def oauth_for_call(self, installed: InstalledConnection) -> OAuth:
        """A connection per user has only the tokens of the current run's caller."""
        if not installed.settings.per_user:
            return self.oauth(installed)
        if (step := current_step()) is None or step.origin.caller is None:
            problem = f"'{installed.id}' is per user, so only a run with a caller can use it."
            raise OutlastError("caller_required", problem)
        return self.oauth(installed, step.origin.caller.partition)

    async def open(self, id: str) -> tuple[InstalledConnection, Connector]:
        """Return a connection and its connector. Connectors can be large, so they are cached."""
        while True:
            installed, known = await self.store.read(connections.get, id), self._connectors.get(id)
            if known and known[0] == installed.installation:
                return installed, known[1]
            self._connectors[id] = await self.store.read(connections.connector, id)

    async def call(
        self, id: str, operation: str, arguments: Json, key: str | None, url: str | None = None
    ) -> Reply:
        """`url` asks for a further page of a read, in place of the operation's own address."""
        installed, connector = await self.open(id)
        # An MCP server's tools are unknown until the connection has been authorized.
        if installed.settings.kind == "mcp" and url is None:
            transport = AuthTransport(self.oauth_for_call(installed))
            connector = connector if connector.operations else await mcp.discover(transport)
            found = operation_named(connector, id, operation)
            arguments = checked(connector, found, arguments)
            async with _writing(not found.is_read):
                return Reply(await mcp.call(transport, found.name, arguments))
        found = operation_named(connector, id, operation)
        base_url = installed.settings.base_url
        request = (
            request_for(base_url, found, checked(connector, found, arguments), key)
            if url is None
            else page_request(base_url, found, arguments, url)
        )
        is_safe = found.is_read or (found.idempotency_header or "") in request.headers
        response = await self.send(installed, request, is_safe=is_safe)
        require_success(id, response.status_code, response.text, response.headers)
        return reply_of(request.url, response)

    async def send(
        self, installed: InstalledConnection, request: httpx2.Request, *, is_safe: bool = False
    ) -> httpx2.Response:
        """Send a request with the connection's credential.

        Args:
            is_safe: The request is known to be a read, or to have an idempotency key.
        """
        is_safe |= request.method in _READS or any("idempotency" in h for h in request.headers)
        transport = AuthTransport(self.oauth_for_call(installed))
        async with (
            self.http.within(installed.id, installed.settings.timeout),
            _writing(not is_safe) as refused,
        ):
            response = await transport.handle_async_request(request)
            if response.status_code == 429:
                refused()
            return await self.http.whole(installed.id, response)

    async def grant(self, id: str) -> Grant:
        installed = await self.store.read(connections.get, id)
        expires_at = self.clock.now() + GRANT_LIFETIME
        expires = int(expires_at.timestamp())
        token = f"{GRANT_PREFIX}{expires}_{self.links.signature(_permission(installed), expires)}"
        return Grant(
            base_url=f"{self.links.base_url}{PROXY}/{id}", token=token, expires_at=expires_at
        )

    async def admit(self, id: str, token: str) -> InstalledConnection:
        expires, _, signature = token.removeprefix(GRANT_PREFIX).partition("_")
        with contextlib.suppress(OutlastError, ValueError):
            installed = await self.store.read(connections.get, id)
            self.links.verify(_permission(installed), int(expires), signature, self.clock.now())
            return installed
        problem = "The broker needs a token from connect(), for this connection and not expired."
        raise OutlastError("unauthorized", problem)

    async def forward(
        self, installed: InstalledConnection, asked: httpx2.Request
    ) -> httpx2.Response:
        """Forward to the provider a request that was sent to the broker's URL for a connection."""
        base_url = installed.settings.base_url
        _, mark, rest = asked.url.raw_path.decode().partition(f"{PROXY}/{installed.id}")
        url = within_base(base_url, base_url + rest if mark else str(asked.url))
        headers = [(k, v) for k, v in asked.headers.raw if k.decode().lower() not in _NOT_PASSED]
        content = await asked.aread()
        return await self.send(
            installed, httpx2.Request(asked.method, url, headers=headers, content=content)
        )

    def transport(self, id: str) -> httpx2.AsyncBaseTransport:
        return _InProcess(self, id)


class _InProcess(httpx2.AsyncBaseTransport):
    """An HTTP transport that passes requests directly to the broker in this process."""

    def __init__(self, broker: Broker, id: str) -> None:
        self._broker, self._id = broker, id

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        installed = await self._broker.store.read(connections.get, self._id)
        return await self._broker.forward(installed, request)


@contextlib.asynccontextmanager
async def _writing(is_unkeyed_write: bool) -> AsyncIterator[Callable[[], None]]:
    """Notify the current step before it sends a write that has no idempotency key.

    Yields a function to call if the write had no effect.
    """
    if not is_unkeyed_write or (step := current_step()) is None:
        yield lambda: None
        return
    await step.before_write()
    try:
        yield step.write_refused
    except (httpx2.ConnectError, httpx2.ConnectTimeout, ConnectionRateLimitError) as error:
        # If the GET that follows a write's redirect fails, the write itself has had its effect.
        if not isinstance(error, httpx2.HTTPError) or error.request.method not in _READS:
            step.write_refused()
        raise


def _permission(installed: InstalledConnection) -> list[str]:
    return ["broker", installed.id, installed.installation]

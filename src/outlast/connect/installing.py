"""What an operator does with connections: install, authorize, test and remove them."""

import asyncio
import builtins
import dataclasses
import re
from collections.abc import Mapping

import httpx2
from pydantic import ValidationError

from outlast.connect import discovery, mcp
from outlast.connect import store as connections
from outlast.connect.auth_transport import AuthTransport
from outlast.connect.authorizing import TOPIC, wait_token
from outlast.connect.broker import Broker
from outlast.connect.credentials import CREDENTIAL, TOKENS
from outlast.connect.documents import invalid
from outlast.connect.requests import require_success
from outlast.connect.store import InstalledConnection
from outlast.connect.validation import NewConnection, planned
from outlast.core.callers import Partition
from outlast.core.connections import ConnectionInfo, Connector, Operation
from outlast.core.errors import OutlastError, explain, faults_in
from outlast.core.ids import new_id
from outlast.db import audit
from outlast.db.transaction import Tx
from outlast.engine import wait_resolver
from outlast.engine.store import runs, waits
from outlast.services.secrets import store as secrets

_ID = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,62}")


class Connections:
    """`runtime.connections`: install, inspect, test and remove connections."""

    def __init__(self, broker: Broker) -> None:
        self._broker, self._store = broker, broker.store

    async def add(self, id: str, **given: object) -> ConnectionInfo:
        """Install a connection. Replaces any connection with the same id.

        Give exactly one of `openapi` and `mcp_url`. The result's `warnings` list any problems that
        did not stop the installation.

        Args:
            id: A letter, followed by up to 62 letters, digits, `_` and `-`.
            openapi: The text of an OpenAPI 3 document, in JSON or YAML. It is not a path.
            mcp_url: The URL of a remote MCP server. If it needs OAuth, that is found out.
            base_url: Where requests go. By default, the document's first server.
            auth: How the credential is sent. By default, as the document declares.
            credential: The API key, token, `USER:PASSWORD` or OAuth client secret.
            idempotency_header: The header in which the provider takes an idempotency key.
            timeout: The seconds that a call may take: 30 by default, and 600 at most.
            per_user: Whether each person authorizes their own account, by OAuth.

        Example:
            document = Path("mail.yaml").read_text()
            await runtime.connections.add("mail", openapi=document, credential=api_key)
        """
        try:
            new = NewConnection.model_validate(given)
        except ValidationError as error:
            raise invalid(explain(error), dict(faults_in(error))) from None
        if not _ID.fullmatch(id):
            rule = "must be a letter, and up to 62 more letters, digits, '_' and '-'"
            raise invalid(f"its id {rule}", {"id": rule})
        new = await discovery.with_its_auth(self._broker, id, new)
        settings, connector, secret, warnings = await asyncio.to_thread(planned, new)
        installed = InstalledConnection(
            id, new_id("installation"), settings, self._broker.clock.now()
        )

        def put(tx: Tx) -> None:
            connections.put(tx, installed, connector)
            connections.forget(tx, installed)
            self._broker.oauth(installed).credential_store.put(tx, CREDENTIAL, secret or None)
            audit.record(tx, "connection.added", id)

        await self._store.write(put)
        await self._let_go_on(wait_token(id, ""))
        if settings.kind == "mcp" and settings.auth.kind != "authorization-code":
            try:
                await self.test(id)
            except OutlastError as error:
                warnings.append(f"Its tools are not known yet. {error.message}")
        return (await self.get(id)).model_copy(update={"warnings": warnings})

    async def get(self, id: str) -> ConnectionInfo:
        """Return a connection's settings and status. The credential is never included."""
        return await self._store.read(lambda tx: self._described(tx, connections.get(tx, id)))

    async def list(self) -> builtins.list[ConnectionInfo]:
        """List the installed connections, ordered by id."""
        return await self._store.read(
            lambda tx: [self._described(tx, c) for c in connections.every(tx)]
        )

    async def operations(self, id: str) -> Mapping[str, Operation]:
        """Return a connection's operations, by name."""
        return (await self._broker.open(id))[1].operations

    async def remove(self, id: str) -> None:
        """Delete a connection, with its credential and tokens."""
        await self._store.write(connections.remove, id)
        await self._let_go_on(wait_token(id, ""))

    async def test(self, id: str) -> str:
        """Test a connection with a request that changes nothing, and describe the outcome.

        Raises if the request fails. For an MCP server, this also reloads the list of tools.
        """
        installed, connector = await self._broker.open(id)
        try:
            found = await self._try(installed, connector)
        except OutlastError as error:
            await self._store.write(connections.note_fault, installed, error.message)
            raise
        await self._store.write(connections.note_fault, installed, None)
        return found

    async def _try(self, installed: InstalledConnection, connector: Connector) -> str:
        id = installed.id
        if installed.settings.kind == "mcp":
            return f"The server answers, with {await self._rediscover(installed, connector)} tools."
        if installed.settings.per_user:
            return "Each person authorizes their own account, so there is nothing to try."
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

    async def _rediscover(
        self, installed: InstalledConnection, connector: Connector, person: Partition | None = None
    ) -> int:
        found = await mcp.discover(AuthTransport(self._broker.oauth(installed, person)))
        if found != connector:
            await self._store.write(_rediscovered, installed, found)
        return len(found.operations)

    async def authorization_page(self, id: str, person: Partition | None = None) -> str:
        """Begin an OAuth authorization. Returns the provider's URL that is to be opened."""
        installed = await self._authorizable(id, person)
        return await self._broker.oauth(installed, person).begin()

    async def authorized(
        self, state: str, code: str, issuer: str | None = None, person: Partition | None = None
    ) -> str:
        """Finish what `authorization_page` began, and return the connection's id.

        `state`, `code` and `issuer` are the parameters with which the provider has redirected.
        """
        installed = await self._authorizable(id := state.partition(".")[0], person)
        await self._broker.oauth(installed, person).finish(state, code, issuer)
        if person:
            await self._let_go_on(wait_token(id, person.id))
        if installed.settings.kind == "mcp" and not person:
            await self.test(id)
        elif installed.settings.kind == "mcp" and not installed.settings.operations:
            await self._rediscover(*await self._broker.open(id), person)
        return id

    async def awaited_from(self, id: str, person_id: str) -> Partition | None:
        """Return the person with that short id, if a run waits for their authorization."""

        def read(tx: Tx) -> Partition | None:
            found = waits.pending_with(tx, TOPIC, wait_token(id, person_id))
            return runs.get(tx, found[0].run_id).partition if found and person_id else None

        return await self._store.read(read)

    async def revoke(self, id: str, user: str, tenant: str | None = None) -> None:
        """Delete a person's tokens, so that they are asked again. The provider is not told."""
        installed = await self._authorizable(id, person := Partition(tenant, user))

        def forget(tx: Tx) -> None:
            self._broker.oauth(installed, person).credential_store.put(tx, TOKENS, None)
            audit.record(tx, "connection.revoked", id, None, person)

        await self._store.write(forget)

    async def _authorizable(self, id: str, person: Partition | None) -> InstalledConnection:
        if person is None:
            installed = await self._store.read(connections.get, id)
            if installed.settings.auth.kind != "authorization-code":
                raise OutlastError(
                    "request_invalid", f"The connection '{id}' needs no authorization."
                )
            return installed
        for installed in await self._store.read(connections.every):
            if installed.id == id and installed.settings.per_user:
                return installed
        raise OutlastError("connection_not_found", f"There is no connection {id!r:.100} per user.")

    async def _let_go_on(self, token_prefix: str) -> None:
        """Close the waits for an authorization. Each run then looks whether it has one."""
        engine = self._broker.platform.engine
        assert engine
        for wait in await self._store.read(waits.pending_with, TOPIC, token_prefix):
            try:
                await wait_resolver.answer(engine.context, wait, {"confirmed": True}, TOPIC)
            except OutlastError as error:
                if error.code != "wait_closed":
                    raise

    def _described(self, tx: Tx, installed: InstalledConnection) -> ConnectionInfo:
        settings = installed.settings
        # For one per user, an operator authorizes only so that an MCP server's tools can be read.
        asks = (
            settings.kind == "mcp"
            if settings.per_user
            else settings.auth.kind == "authorization-code"
        )
        is_known = settings.per_user and settings.operations
        is_ready = not asks or is_known or secrets.of(tx, [installed.owner], [TOKENS])
        return ConnectionInfo(
            **dict(installed.settings),
            id=installed.id,
            status=("failing" if installed.fault else "ready")
            if is_ready
            else "needs_authorization",
            fault=installed.fault,
            authorization_url=self._broker.oauth(installed).link if asks else None,
            created_at=installed.created_at,
        )


def _rediscovered(tx: Tx, installed: InstalledConnection, connector: Connector) -> None:
    if connections.lock_current(tx, installed):
        sized = {"title": connector.title, "operations": len(connector.operations)}
        settings = installed.settings.model_copy(update=sized)
        renewed = dataclasses.replace(
            installed, installation=new_id("installation"), settings=settings, fault=None
        )
        connections.put(tx, renewed, connector)

"""A connection's operations as tools."""

import asyncio
import fnmatch
import io
import mimetypes
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from email.message import Message
from urllib.parse import urlsplit

from outlast.agents.tool_context import current_folder
from outlast.agents.tools import AnyTool, Toolset, mcp_tool_name
from outlast.connect.broker import Broker
from outlast.connect.client import fetch
from outlast.connect.errors import failure
from outlast.connect.grants import Reply
from outlast.core.codec import Codec, Encoded, Json
from outlast.core.connections import Connector, Operation, python_name
from outlast.core.errors import FatalError, OutcomeUnknown, OutlastError, RetryableError, UsageError
from outlast.core.files import IMAGES, MAX_FILE_BYTES, File, detected
from outlast.core.ids import checked_name, digest
from outlast.core.journal import Effect
from outlast.core.messages import ToolSpec
from outlast.db import markers
from outlast.services.scope import step_platform

MAX_TOOLS = 128
NEXT = "next_page_url"

_RESULT = Codec[Json](Json, "The operation's result")


def connector_tool(
    connector: str, operation: str, *, name: str | None = None, description: str | None = None
) -> AnyTool:
    """Turn one operation of a connection into a tool.

    The tool's schema is read from the installed connection for each turn.

    Args:
        connector: The connection's id.
        operation: The name of the operation.
        name: The tool's name, for the model and for `interrupt_on`. The default is the operation's
            Python name.
        description: The text that the model reads. The default is the operation's description.
    """
    name = checked_name("a tool", name or python_name(operation)[:64])
    return _Declared(name, connector, operation, description)


def connector_tools(
    connector: str, operations: Sequence[str] | None = None, *, prefix: str = ""
) -> Toolset:
    """Turn many operations of a connection into tools, each under its Python name.

    Args:
        connector: The connection's id.
        operations: Their names, or patterns such as `"list_*"`. By default, all that only read.
        prefix: Text to put before each tool's name, to keep two connections' tools apart.
    """
    if not isinstance(operations, list | tuple | None):
        raise UsageError('operations= takes a list, such as ["list_*", "send_mail"].')
    return _Many(connector, operations, prefix)


@dataclass
class _Many(Toolset):
    connection: str
    patterns: Sequence[str] | None
    prefix: str

    async def tools(self) -> list[AnyTool]:
        _, connector = await step_platform().resource(Broker).open(self.connection)
        every = connector.operations
        chosen = [name for name in every if self.patterns is None and every[name].is_read]
        for pattern in self.patterns or ():
            fits = re.compile(fnmatch.translate(pattern)).match
            if not (found := [name for name in every if fits(name) or fits(python_name(name))]):
                raise UsageError(f"The connection '{self.connection}' has no {pattern!r}.")
            chosen += (name for name in found if name not in chosen)
        if len(chosen) > MAX_TOOLS:
            problem = f"'{self.connection}' would give {len(chosen):,} tools, and may {MAX_TOOLS}."
            raise UsageError(f"{problem} Name fewer in operations=.")
        named = {name: (self.prefix + python_name(name))[:64] for name in chosen}
        return [
            _Described(_Declared(tool, self.connection, name, None), connector, every[name])
            for name, tool in named.items()
        ]


@dataclass
class McpConnection(Toolset):
    """The tools of an MCP server that is installed as a connection, under their own names."""

    connection: str
    only: Sequence[str] | None
    prefix: str

    async def tools(self) -> list[AnyTool]:
        broker, id = step_platform().resource(Broker), self.connection
        installed, connector = await broker.open(id)
        if installed.settings.kind != "mcp":
            raise UsageError(f"'{id}' is no MCP server. Use connector_tools for it.")
        if not (every := connector.operations):
            problem = (
                f"The tools of '{id}' are not known yet. An operator must authorize or test it."
            )
            raise failure(
                "connection_authorization_required", problem, url=broker.oauth(installed).link
            )
        if missing := set(self.only or ()) - every.keys():
            raise UsageError(f"The connection '{id}' has no tool {min(missing)!r}. Correct only=.")
        return [
            _Described(_Declared(mcp_tool_name(self.prefix, name), id, name, None), connector, each)
            for name, each in sorted(every.items())
            if self.only is None or name in self.only
        ]


@dataclass(eq=False)
class _Declared(AnyTool):
    """A connector tool as the code declares it, before its connection is read."""

    name: str
    connection: str
    operation: str
    description: str | None
    is_late = True

    @property
    def spec(self) -> ToolSpec:
        """A placeholder for the manifest, which is built from the code alone."""
        about = self.description or f"{self.operation} of the connection '{self.connection}'."
        return ToolSpec(name=self.name, description=about, parameters={"type": "object"})

    async def described(self) -> AnyTool:
        from outlast.connect.requests import operation_named

        _, connector = await step_platform().resource(Broker).open(self.connection)
        return _Described(
            self, connector, operation_named(connector, self.connection, self.operation)
        )


class _Described(AnyTool):
    """A connector tool with the schema and effect of the installed operation."""

    def __init__(self, declared: _Declared, connector: Connector, operation: Operation) -> None:
        self.name, self._declared = declared.name, declared
        self._connector, self._operation = connector, operation
        self.connections, is_keyed = [declared.connection], operation.idempotency_header
        self.effect = "read" if operation.is_read else "idempotent" if is_keyed else "once"

    @property
    def spec(self) -> ToolSpec:
        from outlast.connect.schemas import standing_alone

        operation, key = self._operation, self._operation.idempotency_header
        members = {k: v for k, v in operation.arguments.get("properties", {}).items() if k != key}
        if operation.method == "GET":
            members.setdefault(NEXT, {"type": "string"})
        schema = operation.arguments | {"properties": members}
        return ToolSpec(
            name=self.name,
            description=self._declared.description or operation.description,
            parameters=standing_alone(schema, self._connector.definitions),
        )

    async def perform(self, arguments: Encoded) -> Json:
        given, operation = dict(arguments.json), self._operation
        url = None if NEXT in operation.parameters else given.pop(NEXT, None) or None
        if url and not await self._is_own_page(url):
            raise FatalError(f"{NEXT} must be an address that {self.name} has given.")
        connection = self._declared.connection
        reply = await call_in_step(connection, operation.name, given, self.effect, url)
        body = await self._as_file(reply) if isinstance(reply.body, bytes) else reply.body
        about = {name: v for name, v in reply.headers.items() if name != "content-disposition"}
        if reply.next_url and not await self._is_own_page(reply.next_url):
            platform = step_platform()
            until = platform.clock.now() + timedelta(days=30)
            await platform.store.write(markers.put, self._marker(reply.next_url), True, until)
        following = {NEXT: reply.next_url} if reply.next_url else {}
        return _RESULT.encode({"body": body, "headers": about, **following} if about else body)

    async def _is_own_page(self, url: str) -> bool:
        """Any other address would let the model call an operation that it has not been given."""
        platform = step_platform()
        installed, _ = await platform.resource(Broker).open(self._declared.connection)
        path = urlsplit(installed.settings.base_url + self._operation.path).path
        pattern = "[^/]+".join(map(re.escape, re.split(r"\{.*?\}", path.rstrip("/"))))
        is_same = re.fullmatch(pattern, urlsplit(url).path.rstrip("/"))
        return bool(is_same or await platform.store.read(markers.get, self._marker(url)))

    def _marker(self, url: str) -> str:
        return f"page {digest(self._declared.connection, self._operation.name, url)}"

    async def _as_file(self, reply: Reply) -> dict[str, object]:
        (parsed := Message())["content-disposition"] = reply.headers.get("content-disposition", "")
        media_type, _ = await asyncio.to_thread(detected, "", reply.body)
        name = parsed.get_filename() or self.name + (mimetypes.guess_extension(media_type) or "")
        path = await current_folder().add_download(name, io.BytesIO(reply.body))
        told: dict[str, object] = {"file": path, "bytes": len(reply.body)}
        if media_type in IMAGES and len(reply.body) <= MAX_FILE_BYTES:
            told["image"] = File(name=name, data=reply.body)
        return told


async def call_in_step(
    connection: str, operation: str, arguments: Json, effect: Effect, url: str | None = None
) -> Reply:
    """Call an operation.

    If it fails, the type of the error says whether the step may be retried.
    """
    try:
        return await fetch(connection, operation, arguments, url=url)
    except OutlastError as error:
        if error.code == "connection_rate_limited":
            raise RetryableError(error.message, retry_after=error.retry_after) from None
        if error.transient and effect == "once":
            raise OutcomeUnknown(f"{error.message}\nCheck before doing it again.") from None
        raise

"""The connections to MCP servers. All runs of an agent share one connection to each server."""

import asyncio
import contextlib
import contextvars
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from outlast.agents.adapters.elicitation import elicit
from outlast.agents.adapters.mcp import McpServer
from outlast.agents.tools import AnyTool, mcp_tool_name
from outlast.agents.transcript import as_text
from outlast.connect import mcp_client
from outlast.connect.mcp_client import content_of
from outlast.core.codec import Codec, Encoded, Json, loads
from outlast.core.errors import FatalError, OutcomeUnknown, OutlastError, RetryableError, UsageError
from outlast.core.extras import require_extra
from outlast.core.messages import ToolSpec
from outlast.core.secrets import masked
from outlast.durable.scope import StepScope, current, current_step, require_step

if TYPE_CHECKING:
    import mcp
    from mcp import types

PATIENCE = 60.0
"""Seconds that a server gets to start and to list its tools."""

_RESULT = Codec[Json](Json, "The tool's result")


class McpPool:
    def __init__(self, workspace: Path) -> None:
        self.root = workspace
        """Where the servers that start from now on are run."""
        self._connections: dict[object, _Connection] = {}

    async def tools(self, agent: str, server: McpServer) -> list[AnyTool]:
        """Return a server's tools, and reconnect first if needed. Raises `mcp_unavailable`."""
        require_extra("mcp", "mcp", "An MCP server")
        # The key stays the same after a code reload, so calls in flight survive the reload.
        values = server.values
        given = getattr(values, "__name__", "") if callable(values) else frozenset(values.items())
        key, root = (agent, server.url, server.command, given), self.root
        if (connection := self._connections.get(key)) is None or (
            server.command and connection.root != root
        ):
            # The server of the release before is kept for its calls in flight, until the next one.
            older = self._connections.pop((key, "replaced"), None)
            self._connections |= {(key, "replaced"): connection} if connection else {}
            connection = self._connections[key] = _Connection(server, root)
            if older:
                await older.close()
        offered = await connection.listing()
        if missing := set(server.only or ()) - {tool.name for tool in offered}:
            raise UsageError(f"{connection} has no tool {min(missing)!r}. Correct only=.")
        wanted = [tool for tool in offered if server.only is None or tool.name in server.only]
        return [_McpTool(connection, server, tool) for tool in wanted]

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))


class _McpTool(AnyTool):
    def __init__(self, connection: "_Connection", server: McpServer, tool: "types.Tool") -> None:
        self.name = mcp_tool_name(server.prefix, tool.name)
        self.effect = "read" if mcp_client.is_read_only(tool) else "once"
        self.timeout, self._is_local = server.timeout, server.url is None
        self._connection, self._tool = connection, tool

    @property
    def spec(self) -> ToolSpec:
        tool = self._tool
        return ToolSpec(
            name=self.name, description=tool.description or "", parameters=tool.input_schema
        )

    async def perform(self, arguments: Encoded) -> Json:
        try:
            if self.effect == "once" and self._is_local:
                await self._connection.require_alive()
            result = await self._connection.call(self._tool.name, arguments.json)
        except OutcomeUnknown as lost:
            raise (RetryableError(lost.message) if self.effect == "read" else lost) from None
        text, files = content_of(result)
        if result.is_error:
            raise FatalError(text)
        value = _RESULT.encode(masked(_with_structure(text, result.structured_content)))
        return [*filter(None, [value]), *files] if files else value


def _with_structure(text: str, structured: Json) -> Json:
    """Join the text and the structured result, unless the text only repeats it, as is usual."""
    if structured is None or not text:
        return text or structured
    said = [text, text.split("\n")]
    with contextlib.suppress(ValueError, RecursionError):
        said.append(loads(text))
    is_same = any(structured in (each, {"result": each}) for each in said)
    return text if is_same else f"{text}\n\n{as_text(structured)}"


class _Connection:
    """A connection to one server.

    The client lives in its own task, because the task that opens a client must also close it.
    """

    def __init__(self, server: McpServer, workspace: Path) -> None:
        self._server, self.root = server, workspace
        self._opening = asyncio.Lock()
        self._keeper: asyncio.Task[None] | None = None
        self._client: mcp.Client
        self._tools: list[types.Tool] = []
        self._callers: list[StepScope] = []

    def __str__(self) -> str:
        url, command = self._server.url, self._server.command
        return f"The MCP server {f'at {urlsplit(url).hostname}' if url else repr(command[0])}"

    async def listing(self) -> "list[types.Tool]":
        async with self._opening:
            if self._keeper is None or self._keeper.done():
                await self._open()
        return self._tools

    async def require_alive(self) -> None:
        """Check before a call that the server is alive.

        After a call is sent, a server that died earlier looks the same as a server that died during
        the call, and the call's outcome would be unknown.
        """
        from mcp import ConnectionClosedError, MCPError

        keeper = self._keeper
        try:
            await self._client.list_tools(cache_mode="bypass")
        except ConnectionClosedError:
            await _stop(keeper)
            raise RetryableError(f"{self} had gone away.") from None
        except MCPError:
            return

    async def call(self, name: str, arguments: Json) -> "types.CallToolResult":
        from mcp import ConnectionClosedError, MCPError, SessionNotFoundError

        keeper = self._keeper
        self._callers.append(caller := require_step())
        try:
            return await self._client.call_tool(name, arguments)
        except SessionNotFoundError:
            await _stop(keeper)
            raise RetryableError(f"{self} has forgotten the connection.") from None
        except ConnectionClosedError:
            await _stop(keeper)
            raise OutcomeUnknown(
                f"{self} was lost during the call, so its outcome is unknown. It may have had its "
                "effect. Check before doing it again."
            ) from None
        except MCPError as error:
            raise FatalError(str(error)) from None
        finally:
            self._callers = [other for other in self._callers if other is not caller]

    async def close(self) -> None:
        await _stop(self._keeper)

    async def _open(self) -> None:
        await mcp_client.import_mcp("An MCP server")
        given, ready = self._server.values, asyncio.Event()
        values = await given() if callable(given) else given
        keeper = asyncio.create_task(self._keep(values, ready), context=contextvars.Context())
        keeper.add_done_callback(lambda _: ready.set())
        try:
            async with asyncio.timeout(PATIENCE):
                await ready.wait()
            if keeper.done():
                keeper.result()
        except BaseException as error:
            await _stop(keeper)
            if not isinstance(error, Exception):
                raise
            error = mcp_client.first_cause(error)
            problem = f"{self} cannot be used: {type(error).__name__}: {error}"
            raise OutlastError("mcp_unavailable", masked(problem)) from None
        self._keeper = keeper

    async def _keep(self, values: Mapping[str, str], ready: asyncio.Event) -> None:
        import httpx2

        session: AbstractAsyncContextManager[mcp.Client]
        if url := self._server.url:
            http = httpx2.AsyncClient(headers=values, timeout=httpx2.Timeout(30, read=None))
            session = mcp_client.over_http(url, http, elicitation_callback=self._elicit)
        else:
            command, cwd = self._server.command, self.root
            session = mcp_client.over_stdio(command, values, cwd, elicitation_callback=self._elicit)
        async with session as self._client:
            tools = await mcp_client.list_tools(self._client)
            self._tools = sorted(tools, key=lambda tool: tool.name)  # For a stable prompt.
            ready.set()
            await asyncio.Future()

    async def _elicit(self, context: object, params: Any) -> "types.ElicitResult | types.ErrorData":
        """Pass the server's request for input to the run whose call caused it.

        An older server does not say which call that is. If several runs have calls in flight,
        refuse the request, so that the wrong person is never asked.
        """
        from mcp import types

        if current_step() is None:
            if len({caller.origin.run_id for caller in self._callers}) != 1:
                problem = "Calls of several runs are in flight, so the question has no addressee."
                return types.ErrorData(code=types.INVALID_REQUEST, message=problem)
            asker = contextvars.Context()
            asker.run(current.set, self._callers[0])
            return await asyncio.create_task(self._elicit(context, params), context=asker)
        return types.ElicitResult.model_validate(await elicit(params.model_dump()))


async def _stop(keeper: "asyncio.Task[None] | None") -> None:
    if keeper:
        keeper.cancel()
        await asyncio.gather(keeper, return_exceptions=True)

"""A remote MCP server as a connector: each of its tools is an operation."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import httpx2

from outlast.connect import mcp_client
from outlast.connect.auth_transport import AuthTransport
from outlast.connect.errors import ConnectorError, failure
from outlast.connect.mcp_client import content_of
from outlast.connect.requests import require_success, unmarked
from outlast.core.codec import Json
from outlast.core.connections import Connector, Operation
from outlast.core.secrets import masked

if TYPE_CHECKING:
    from mcp import Client

T = TypeVar("T")


async def discover(transport: AuthTransport) -> Connector:
    async def listing(client: "Client") -> Connector:
        operations = {
            tool.name: Operation(
                name=tool.name,
                description=masked(tool.description or ""),
                arguments=masked(tool.input_schema),
                result=masked(tool.output_schema),
                is_read=mcp_client.is_read_only(tool),
            )
            for tool in await mcp_client.list_tools(client)
        }
        return Connector(title="MCP server", operations=operations)

    return await _in_session(transport, listing)


async def call(transport: AuthTransport, name: str, arguments: Json) -> Json:
    result = await _in_session(
        transport, lambda client: client.call_tool(name, unmarked(arguments))
    )
    text, files = content_of(result)
    if result.is_error:
        raise failure("connection_request_refused", f"{name} failed: {masked(text)[:2_000]}")
    value = masked(text if result.structured_content is None else result.structured_content)
    return [value, *files] if files else value


class _Watched(httpx2.AsyncBaseTransport):
    """A transport that remembers our own error, which the MCP client would replace with another."""

    def __init__(self, transport: AuthTransport) -> None:
        self._transport = transport
        self.failure: ConnectorError | None = None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            response = await self._transport.handle_async_request(request)
            if request.method == "POST" and (
                response.status_code in (401, 429) or response.is_server_error
            ):
                await response.aclose()
                id = self._transport.oauth.credential_store.installed.id
                require_success(id, response.status_code, response.reason_phrase, response.headers)
        except ConnectorError as error:
            self.failure = error
            raise
        return response


async def _in_session(transport: AuthTransport, work: Callable[["Client"], Awaitable[T]]) -> T:
    await mcp_client.import_mcp("A connection to an MCP server")
    installed, watched = transport.oauth.credential_store.installed, _Watched(transport)
    async with transport.oauth.http.within(installed.id, installed.settings.timeout):
        try:
            http = httpx2.AsyncClient(transport=watched)
            async with mcp_client.over_http(installed.settings.base_url, http) as client:
                return await work(client)
        except Exception as error:
            cause = mcp_client.first_cause(error)
            problem = f"The MCP server of '{installed.id}' failed: {cause!r:.500}"
            raise watched.failure or failure("connection_provider_failed", problem) from None

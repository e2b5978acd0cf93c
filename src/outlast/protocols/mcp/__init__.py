"""`/mcp`: the workspace as an MCP server. It keeps no session, so any process can answer."""

import asyncio
import importlib
import json
import re
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.types import Receive, Scope, Send

from outlast.core.codec import dumps_strict, loads
from outlast.core.contract import release
from outlast.core.errors import OutlastError
from outlast.core.extras import needing
from outlast.protocols.http import credential_of
from outlast.protocols.mcp.tools import Offer
from outlast.runtime.runtime import Runtime


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter()

    @routes.post("/mcp", include_in_schema=False)
    async def mcp(request: Request) -> Response:
        with needing("mcp", "The MCP server"):
            await asyncio.to_thread(importlib.import_module, "mcp.server")
        return _Exchange(
            Offer(runtime, credential_of(request)), runtime.platform.environment.max_body
        )

    return routes


class _Exchange(Response):
    """A response that lets the MCP library handle one request."""

    def __init__(self, offer: Offer, max_body: int) -> None:
        super().__init__()
        self._offer, self._max_body = offer, max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from mcp.server import Server
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        handlers: Any = {"on_list_tools": self._list, "on_call_tool": self._call}
        server = Server("outlast", version=release(), **handlers)
        # The manager does not check the host or origin, because the app's middleware already has.
        manager = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=self._max_body
        )
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    async def _list(self, context: object, params: object) -> object:
        from mcp import types

        tools = [
            types.Tool(
                name=name,
                description=tool.description,
                input_schema=tool.schema,
                annotations=types.ToolAnnotations(read_only_hint=tool.is_read),
            )
            for name, tool in self._offer.tools().items()
        ]
        return types.ListToolsResult(tools=tools)

    async def _call(self, context: object, params: Any) -> object:
        from mcp import types

        try:
            result, is_error = await self._offer.call(params.name, params.arguments or {}), False
        except OutlastError as error:
            result, is_error = {"error": {"code": error.code, "message": error.message}}, True
        text = dumps_strict(result)
        content = [types.TextContent(type="text", text=text)]
        structured = value if _is_unicode(value := loads(text)) else None
        return types.CallToolResult(
            content=[*content], structured_content=structured, is_error=is_error
        )


def _is_unicode(value: object) -> bool:
    """Return whether the value has no lone surrogate, which the MCP library cannot encode."""
    return not re.search("[\ud800-\udfff]", json.dumps(value, ensure_ascii=False))

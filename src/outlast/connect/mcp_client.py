"""The MCP client, used both for an agent's own MCP servers and for connections."""

import asyncio
import contextlib
import importlib
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from outlast.core.codec import Json
from outlast.core.extras import needing

if TYPE_CHECKING:
    import httpx2
    import mcp
    from mcp import types

MAX_TOOLS = 1_000


async def import_mcp(what: str) -> None:
    with needing("mcp", what):
        await asyncio.to_thread(importlib.import_module, "mcp")  # It takes about a second.


@contextlib.asynccontextmanager
async def over_http(
    url: str, http: "httpx2.AsyncClient", **options: Any
) -> AsyncIterator["mcp.Client"]:
    """A session with a remote server. It closes `http` when it ends."""
    import mcp
    from mcp.client.streamable_http import streamable_http_client

    async with http, mcp.Client(streamable_http_client(url, http_client=http), **options) as client:
        yield client


def over_stdio(
    command: Sequence[str], env: Mapping[str, str], cwd: Path, **options: Any
) -> "mcp.Client":
    """A session with a server that runs as a child process."""
    import mcp

    program, *args = command
    server = mcp.StdioServerParameters(command=program, args=args, env=dict(env), cwd=cwd)
    return mcp.Client(server, **options)


async def list_tools(client: "mcp.Client") -> "list[types.Tool]":
    tools = (page := await client.list_tools()).tools
    while page.next_cursor and len(tools) < MAX_TOOLS:
        page = await client.list_tools(cursor=page.next_cursor)
        tools = tools + page.tools
    return tools


def is_read_only(tool: "types.Tool") -> bool:
    return bool(tool.annotations and tool.annotations.read_only_hint)


def first_cause(error: Exception) -> Exception:
    """Unwrap the exception groups in which the MCP library's task groups wrap every error."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error


def content_of(result: "types.CallToolResult") -> tuple[str, list[Json]]:
    """Return a tool result's text, and its images and binary resources as `File`s in JSON form."""
    files = {n: file for n, block in enumerate(result.content) if (file := _file_in(block))}
    texts = [
        getattr(getattr(block, "resource", block), "text", None)
        or f"[{block.type} {getattr(block, 'uri', 'that cannot be shown')}]"
        for n, block in enumerate(result.content)
        if n not in files and getattr(block, "text", None) != ""
    ]
    return "\n".join(texts), [*files.values()]


def _file_in(block: "types.ContentBlock") -> Json:
    if block.type == "image":
        name, data = f"image.{block.mime_type.rpartition('/')[2]}", block.data
    elif block.type == "resource" and (data := getattr(block.resource, "blob", "")):
        name = str(block.resource.uri)
    else:
        return None
    return {"type": "outlast.file", "name": name, "data": data}

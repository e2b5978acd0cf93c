"""`mcp_tools`: declaring an MCP server. The runtime connects to it when it is first needed."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from outlast.agents.tools import Toolset
from outlast.core.durations import Duration, seconds_or_none
from outlast.core.errors import UsageError

Values = Mapping[str, str] | Callable[[], Awaitable[Mapping[str, str]]]
"""Headers or environment variables, or an async function that returns them.

The function is called before each connection, and may read `ambient.secrets`.
"""


@dataclass(frozen=True, kw_only=True, repr=False)
class McpServer:
    """The declaration of an MCP server, as `mcp_tools` returns it."""

    url: str | None
    command: tuple[str, ...]
    values: Values
    """The headers for a URL, or the environment for a command."""
    only: tuple[str, ...] | None
    prefix: str
    timeout: float | None


def mcp_tools(
    *,
    url: str | None = None,
    headers: Values | None = None,
    command: Sequence[str] | None = None,
    env: Values | None = None,
    connection: str | None = None,
    only: Sequence[str] | None = None,
    prefix: str = "",
    timeout: Duration | None = None,
) -> McpServer | Toolset:
    """Declare the tools of an MCP server, as one item for `tools=`.

    Give one of `url`, `command` and `connection`.

    Args:
        url: The address of a server that uses streamable HTTP.
        headers: The HTTP headers for `url`, or an async function that returns them. The function is
            called before each connection, and may read `ambient.secrets`.
        command: A program and its arguments. It starts in the workspace, and uses stdio.
        env: The environment variables for `command`, or an async function that returns them.
        connection: The id of an installed MCP connection, which has the URL, the credential or
            the OAuth tokens, and the timeout.
        only: The tools to use, by the names that the server gives them. The default is all.
        prefix: Text to put before each tool's name, to keep two servers' tools apart.
        timeout: The time that each call may take, including any wait for a person.

    Example:
        ```python
        docs = mcp_tools(command=["python", "docs_server.py"], prefix="docs_")
        agent = Agent(name="support", tools=[docs])
        ```
    """
    if isinstance(command, str) or isinstance(only, str):
        raise UsageError('command= and only= are lists, as in command=["python", "server.py"].')
    if connection and not (url or headers or command or env or timeout):
        from outlast.agents.adapters.connectors import McpConnection  # It loads HTTP and SQL.

        return McpConnection(connection, only, prefix)
    if connection or bool(url) == bool(command) or (env if url else headers):
        raise UsageError(
            "mcp_tools takes either url= and headers=, or command= and env=, or connection=."
        )
    if url and not url.startswith(("http://", "https://")):
        raise UsageError("An MCP server's URL must begin with http:// or https://.")
    return McpServer(
        url=url,
        command=tuple(map(str, command or ())),
        values=headers or env or {},
        only=None if only is None else tuple(only),
        prefix=prefix,
        timeout=seconds_or_none(timeout),
    )

"""The public functions for connections.

Inside a runtime they use its broker directly. In a script they reach the broker over HTTP.
"""

import base64
import contextlib
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any

from outlast.connect.errors import failure
from outlast.connect.grants import BYTES, BrokerClient, Grant, Reply
from outlast.core.codec import Codec, Json
from outlast.core.connections import python_name
from outlast.core.errors import OutlastError
from outlast.durable.scope import current_step
from outlast.services.scope import AMBIENT, PlatformSource

if TYPE_CHECKING:
    import httpx2


_ARGUMENTS = Codec[dict[str, Json]](dict[str, Json], "The arguments")


class Connection:
    """What `ambient.connection(id)` returns. Each operation is a method, and raises on failure."""

    def __init__(self, source: PlatformSource, id: str) -> None:
        self._source, self._id = source, id

    async def call(self, operation: str, arguments: Mapping[str, object] | None = None) -> Any:
        """Call an operation by name. Returns the reply's JSON, or else its text, bytes or None.

        Args:
            operation: The operation's own name or its Python name: `sendMail` or `send_mail`.
            arguments: The operation's parameters and the fields of its request body, by name.
        """
        return (await _call(self._source, self._id, operation, arguments or {})).body

    def __getattr__(self, name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda **arguments: self.call(name, arguments)


async def call_connector(
    connection: str, operation: str, arguments: Mapping[str, object] | None = None
) -> Any:
    """Call one operation of a connection, from a step, a tool or a script.

    Args:
        connection: The id under which the connection was installed.
        operation: The operation's own name or its Python name: `sendMail` or `send_mail`.
        arguments: The operation's parameters and the fields of its request body, by name. A request
            body that is not a plain object goes in the argument `body`.

    Returns:
        The reply's JSON, or else its text or bytes. None if the reply is empty.

    Raises:
        ConnectorError: The call failed. The subclass says why.

    Example:
        await call_connector("mail", "send_mail", {"to": "ada@example.com", "subject": "Hello"})
    """
    return (await fetch(connection, operation, arguments)).body


async def fetch(
    connection: str,
    operation: str,
    arguments: Mapping[str, object] | None = None,
    *,
    url: str | None = None,
) -> Reply:
    """Call an operation as `call_connector` does, and return its headers with its body.

    Args:
        url: A further page of a read, such as a reply's `next_url`. It must be under the
            connection's base URL.
    """
    return await _call(AMBIENT, connection, operation, arguments or {}, url)


async def _broker(source: PlatformSource) -> BrokerClient:
    # Imported here, so that importing `outlast.connect` loads no HTTP or database library.
    from outlast.connect.broker import Broker
    from outlast.connect.remote import RemoteBroker
    from outlast.services.service import refuse_in_workflow

    refuse_in_workflow("a connection")
    platform = source.get()
    await platform.enter("connect.broker")
    return platform.resource(Broker) if platform.engine else RemoteBroker(platform.environment)


async def _call(
    source: PlatformSource, id: str, operation: str, arguments: object, url: str | None = None
) -> Reply:
    key = None
    if step := current_step():  # Before any await, so that calls are counted in their order.
        key = str(uuid.UUID(step.key_for("connection", id, python_name(operation))[:32], version=4))
    broker = await _broker(source)
    try:
        encoded = _ARGUMENTS.encode(_bytes_marked(arguments))
    except OutlastError as error:
        raise failure("connection_arguments_invalid", error.message) from None
    return await broker.call(id, operation, encoded, key, url)


def _bytes_marked(value: object, depth: int = 0) -> object:
    if isinstance(value, Mapping) and depth < 2:
        return {name: _bytes_marked(member, depth + 1) for name, member in value.items()}
    return BYTES + base64.b64encode(value).decode() if isinstance(value, bytes) else value


async def connect(connection: str) -> Grant:
    """Get a URL and a token with which any HTTP client can call the provider through the broker.

    The token lasts five minutes, and works for this connection only.

    Args:
        connection: The id under which the connection was installed.
    """
    if step := current_step():  # The client's requests are not visible here, so assume a write.
        await step.before_write()
    return await (await _broker(AMBIENT)).grant(connection)


async def connect_headers(connection: str) -> dict[str, str]:
    """Get a token as `connect` does, and return it as an `authorization` header.

    Send the header to the broker's URL. The provider itself does not accept it.

    Args:
        connection: The id under which the connection was installed.
    """
    return {"authorization": f"Bearer {(await connect(connection)).token}"}


@contextlib.asynccontextmanager
async def with_connect(connection: str) -> AsyncIterator["httpx2.AsyncClient"]:
    """Open an `httpx2` client that sends its requests through the broker.

    Paths are relative to the connection's base URL, and cannot leave it.

    Args:
        connection: The id under which the connection was installed.

    Example:
        async with with_connect("mail") as http:
            response = await http.get("/messages")
    """
    import httpx2

    broker = await _broker(AMBIENT)
    base_url = (await broker.grant(connection)).base_url
    async with httpx2.AsyncClient(
        base_url=base_url, transport=broker.transport(connection)
    ) as http:
        yield http

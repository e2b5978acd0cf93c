"""What an author's code uses. It reaches the broker of its runtime, or else one over HTTP."""

import base64
import contextlib
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any

from outlast.connect.errors import failure
from outlast.connect.grants import BYTES, BrokerClient, Grant
from outlast.core.codec import Codec, Json
from outlast.core.connections import python_name
from outlast.core.errors import OutlastError
from outlast.durable.scope import current_step
from outlast.services.scope import AMBIENT, PlatformSource

if TYPE_CHECKING:
    import httpx2


_ARGUMENTS = Codec[dict[str, Json]](dict[str, Json], "The arguments")


class Connection:
    """What `ambient.connection(id)` gives. Its operations are its methods, and failures raise."""

    def __init__(self, source: PlatformSource, id: str) -> None:
        self._source, self._id = source, id

    async def call(self, operation: str, arguments: Mapping[str, object] | None = None) -> Any:
        """Call an operation by its own name or its Python one. Gives its JSON, text or bytes."""
        return await _call(self._source, self._id, operation, arguments or {})

    def __getattr__(self, name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda **arguments: self.call(name, arguments)


async def call_connector(
    connection: str, operation: str, arguments: Mapping[str, object] | None = None
) -> Any:
    """Call one operation. Gives its JSON, or else its text or bytes, or None."""
    return await _call(AMBIENT, connection, operation, arguments or {})


async def _broker(source: PlatformSource) -> BrokerClient:
    # These bring the HTTP and database libraries, which importing `outlast.connect` does not need.
    from outlast.connect.broker import Broker
    from outlast.connect.remote import RemoteBroker
    from outlast.services.service import refuse_in_workflow

    refuse_in_workflow("a connection")
    platform = source.get()
    await platform.enter("connect.broker")
    return platform.resource(Broker) if platform.engine else RemoteBroker(platform.environment)


async def _call(source: PlatformSource, id: str, operation: str, arguments: object) -> Any:
    key = None
    if step := current_step():  # Before any await, so that calls are counted in their order.
        key = str(uuid.UUID(step.key_for("connection", id, python_name(operation))[:32], version=4))
    broker = await _broker(source)
    try:
        encoded = _ARGUMENTS.encode(_bytes_marked(arguments))
    except OutlastError as error:
        raise failure("connection_arguments_invalid", error.message) from None
    return await broker.call(id, operation, encoded, key)


def _bytes_marked(value: object, depth: int = 0) -> object:
    if isinstance(value, Mapping) and depth < 2:
        return {name: _bytes_marked(member, depth + 1) for name, member in value.items()}
    return BYTES + base64.b64encode(value).decode() if isinstance(value, bytes) else value


async def connect(connection: str) -> Grant:
    """A URL and a token with which any HTTP client can make requests through the broker."""
    if step := current_step():  # What that client sends cannot be seen from here.
        await step.before_write()
    return await (await _broker(AMBIENT)).grant(connection)


async def connect_headers(connection: str) -> dict[str, str]:
    """The header that the broker wants. It is worth nothing at the provider."""
    return {"authorization": f"Bearer {(await connect(connection)).token}"}


@contextlib.asynccontextmanager
async def with_connect(connection: str) -> AsyncIterator["httpx2.AsyncClient"]:
    """An HTTP client whose paths are relative to the connection's base URL."""
    import httpx2

    broker = await _broker(AMBIENT)
    base_url = (await broker.grant(connection)).base_url
    async with httpx2.AsyncClient(
        base_url=base_url, transport=broker.transport(connection)
    ) as http:
        yield http

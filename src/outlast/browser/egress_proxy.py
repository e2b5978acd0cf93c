"""A SOCKS5 proxy through which all of one browser context's traffic goes.

Intercepting requests in the browser would miss redirects and sockets. The proxy sees every
connection, and connects to exactly the address that it checked.
"""

import asyncio
import contextlib
import socket
from asyncio import StreamReader, StreamWriter

from outlast.connect.resolving import resolved
from outlast.core.url_policy import Rules

PATIENCE = 15.0
MAX_REFUSALS = 20

_NO_AUTHENTICATION = b"\x05\x00"
_CONNECTED, _NOT_ALLOWED, _UNREACHABLE = (bytes([5, n, 0, 1, *bytes(6)]) for n in (0, 2, 4))


class EgressProxy:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.refusals: list[str] = []
        """The connections that were refused or failed. Each tool call clears this first."""
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self, host: str) -> str:
        """Start listening, and return the proxy's URL."""

        def accept(reader: StreamReader, writer: StreamWriter) -> None:
            self._tasks.add(task := asyncio.create_task(self._serve(reader, writer)))
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: writer.close())

        self._server = await asyncio.start_server(accept, host, 0, family=socket.AF_INET)
        return f"socks5://{host}:{self._server.sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError, ValueError):
            async with asyncio.timeout(PATIENCE):
                host, port = await _destination(reader, writer)
                try:
                    far_reader, far_writer = await self._connect(host, port)
                except OSError as error:
                    is_refused = isinstance(error, PermissionError)
                    self._note(str(error) if is_refused else f"{host}:{port} cannot be reached")
                    writer.write(_NOT_ALLOWED if is_refused else _UNREACHABLE)
                    return
            with contextlib.closing(far_writer):
                writer.write(_CONNECTED)
                await asyncio.gather(_pipe(reader, far_writer), _pipe(far_reader, writer))

    async def _connect(self, host: str, port: int) -> tuple[StreamReader, StreamWriter]:
        for address in await resolved(self.rules, host, port):
            with contextlib.suppress(OSError):
                return await asyncio.wait_for(asyncio.open_connection(address, port), PATIENCE / 3)
        raise OSError

    def _note(self, refusal: str) -> None:
        if refusal not in self.refusals and len(self.refusals) < MAX_REFUSALS:
            self.refusals.append(refusal)


async def _destination(reader: StreamReader, writer: StreamWriter) -> tuple[str, int]:
    """Read the host and port of a request (RFC 1928).

    Chromium sends even an IP address as a name.
    """
    _, methods = await reader.readexactly(2)
    await reader.readexactly(methods)
    writer.write(_NO_AUTHENTICATION)
    *request, length = await reader.readexactly(5)
    if request != [5, 1, 0, 3]:
        raise ValueError("not a CONNECT to a name")
    return (await reader.readexactly(length)).decode(), int.from_bytes(await reader.readexactly(2))


async def _pipe(reader: StreamReader, writer: StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()

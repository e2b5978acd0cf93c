"""Logging, listening and graceful shutdown, for the commands that run a runtime."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from outlast.core.errors import OutlastError
from outlast.services.environment import Environment

if TYPE_CHECKING:
    from outlast.runtime.runtime import Runtime

LOOPBACK = "127.0.0.1"
OVERTIME = 15
"""Seconds after the grace period at which the process is forced to exit."""

Directory = Annotated[Path, typer.Argument(help="The workspace.")]
Host = Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 is every one.")]
Port = Annotated[int, typer.Option(min=0, max=65_535, help="0 picks a free one.")]
LogFormat = Literal["json", "text"]


def log_as(format: LogFormat) -> None:
    from outlast.engine.logs import JsonLines, TextLines

    handler = logging.StreamHandler()
    text = TextLines("%(asctime)s %(levelname)s %(message)s", "%X")
    handler.setFormatter(JsonLines() if format == "json" else text)
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    for chatty in ("alembic", "httpx2", "mcp", "watchfiles"):
        logging.getLogger(chatty).setLevel(logging.WARNING)


def listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2_048)
    except OSError as error:
        problem = f"{host}:{port} cannot be used ({error.strerror}). Choose another with --port."
        raise OutlastError("configuration_invalid", problem) from None
    # asyncio does not set this on such a socket. Without it, each response waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    address, port, *_ = listener.getsockname()
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(address, address)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def defaults(directory: Path, listener: socket.socket | None) -> dict[str, str]:
    """Return the command's defaults for the variables that the environment does not set."""
    given = Environment.of(directory).model_fields_set
    assumed = {"grace": "30s", **({"url": url_of(listener)} if listener else {})}
    return {
        f"OUTLAST_{name.upper()}": value for name, value in assumed.items() if name not in given
    }


def stop_signal(grace: float) -> asyncio.Event:
    """Return an event that the first SIGTERM or Ctrl-C sets. A second Ctrl-C exits at once."""
    stopping = asyncio.Event()

    def give_up() -> None:
        logging.getLogger("outlast").error("Stopping took too long. Does the database answer?")
        os._exit(1)  # A normal exit would wait for threads that are stuck on the database.

    def stop() -> None:
        last_resort = threading.Timer(grace + OVERTIME, give_up)
        last_resort.daemon = True
        last_resort.start()
        stopping.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        try:
            loop.add_signal_handler(number, stop)
        except NotImplementedError:  # On Windows.
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
    return stopping


async def serve_until(
    stopping: asyncio.Event,
    runtime: "Runtime",
    listener: socket.socket,
    *,
    is_patient: bool = False,
) -> None:
    """Serve HTTP until `stopping` is set.

    Open requests may continue until the worker has stopped. With `is_patient`, they also get the
    grace period to finish.
    """
    import uvicorn  # These two imports take a second, so other commands do not load them.

    from outlast.server import create_app

    class Server(uvicorn.Server):
        """A uvicorn server that leaves SIGINT and SIGTERM to `stop_signal`."""

        @contextlib.contextmanager
        def capture_signals(self) -> Iterator[None]:
            yield

    app = await asyncio.to_thread(create_app, runtime)  # The worker is already running.
    gc.freeze()  # Imported objects are never freed, so the collector can skip them.
    server = Server(
        uvicorn.Config(app, log_level="warning", log_config=None, timeout_graceful_shutdown=2)
    )

    async def stop() -> None:
        await stopping.wait()
        try:
            await runtime.drain()
            if is_patient and (requests := set(server.server_state.tasks)):
                await asyncio.wait(requests, timeout=runtime.platform.environment.grace)
        finally:
            runtime.engine.context.end_streams()
            server.should_exit = True

    await asyncio.gather(server.serve([listener]), stop())

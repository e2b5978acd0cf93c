"""`outlast dev`: serve a workspace on this machine, and reload it on every save."""

import asyncio
import logging
import signal
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from outlast.cli.output import fields, say
from outlast.core.errors import OutlastError
from outlast.services.environment import DEFAULT_PORT, Environment

if TYPE_CHECKING:
    from outlast.runtime.runtime import Runtime

LOOPBACK = "127.0.0.1"

Directory = Annotated[Path, typer.Argument(help="The workspace.")]


def dev(
    directory: Directory = Path(),
    port: Annotated[
        int, typer.Option(min=0, max=65_535, help="0 picks a free one.")
    ] = DEFAULT_PORT,
    host: Annotated[
        str, typer.Option(help="The address to listen on, as for a container.")
    ] = LOOPBACK,
    reload: Annotated[bool, typer.Option(help="Load the code again on every save.")] = True,
) -> None:
    """Serve a workspace to this machine, with any key."""
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", datefmt="%X"
    )
    for chatty in ("alembic", "httpx2", "watchfiles"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    try:
        listener = socket.create_server((host, port))
    except OSError as error:
        problem = f"{host}:{port} cannot be used ({error.strerror}). Choose another with --port."
        raise OutlastError("configuration_invalid", problem) from None
    if not listener.getsockname()[0].startswith("127."):
        say(f"Warning: there are no keys, so whoever reaches {host} can do all that you can.")
    with listener:
        asyncio.run(_serve(directory, listener, reload))


async def _serve(directory: Path, listener: socket.socket, reload: bool) -> None:
    # These take a second to import, which the other commands are spared.
    import uvicorn

    from outlast.runtime.runtime import Runtime
    from outlast.server import create_app

    address, port = listener.getsockname()
    url = f"http://{LOOPBACK if address == '0.0.0.0' else address}:{port}"
    given = Environment.of(directory).model_fields_set
    defaults = {"url": url, "grace": "30s"}
    env = {
        f"OUTLAST_{name.upper()}": value for name, value in defaults.items() if name not in given
    }
    async with Runtime(directory, env=env, dev=True) as runtime:
        config = uvicorn.Config(
            create_app(runtime), log_level="warning", log_config=None, timeout_graceful_shutdown=1
        )
        server, stopped = uvicorn.Server(config), asyncio.Event()
        # uvicorn raises the signal again when it has stopped, and the runtime has yet to.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, server.handle_exit)
        watching = [asyncio.create_task(_watch(runtime, stopped))] if reload else []
        _banner(runtime, url)
        await server.serve([listener])
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Another Ctrl-C does not wait for steps.
        stopped.set()
        await asyncio.gather(*watching)


async def _watch(runtime: "Runtime", stopped: asyncio.Event) -> None:
    from watchfiles import awatch

    def matters(_: object, path: str) -> bool:
        *folders, name = Path(path).relative_to(runtime.directory).parts or [""]
        is_source = name.endswith((".py", ".toml")) or (
            name.endswith(".md") and "prompts" in folders
        )
        hidden = any(part.startswith(".") or part == "site-packages" for part in (*folders, name))
        return (is_source and not hidden) or (name == ".env" and not folders)

    async for _ in awatch(runtime.directory, watch_filter=matters, stop_event=stopped):
        try:
            await runtime.reload()
        except OutlastError as error:
            say(f"Not reloaded, so the last good build is still serving:\n{error.message}")
        else:
            say("Reloaded.")


def _banner(runtime: "Runtime", url: str) -> None:
    say(f"Outlast is serving {runtime.directory} at {url}\n")
    manifest, models = runtime.manifest(), runtime.describe_models()
    fields(
        agents="\n".join(f"{agent.name}, on {models[agent.name]}" for agent in manifest.agents),
        workflows=", ".join(workflow.name for workflow in manifest.workflows),
        Studio=f"{url}/",
        OpenAI_base_URL=f"{url}/openai/v1 (any key)",
        Anthropic_base_URL=f"{url}/anthropic",
        AG_UI_URL=f"{url}/agui/v1/agents/NAME",
        operator_API=f"{url}/openapi.json",
    )
    prefix = "" if url.endswith(f":{DEFAULT_PORT}") else f"OUTLAST_URL={url} "
    first = f"chat {manifest.agents[0].name}" if manifest.agents else "runs list"
    say(f"\nIn another terminal, try: {prefix}outlast {first}")

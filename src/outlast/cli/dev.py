"""`outlast dev`: serve a workspace on this machine, and reload it on every save."""

import asyncio
import contextlib
import ipaddress
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from outlast.cli import serving
from outlast.cli.output import fields, say
from outlast.cli.serving import LOOPBACK, Directory, Host, Port
from outlast.connect.broker import Broker
from outlast.core.contract import DEFAULT_PORT
from outlast.core.errors import OutlastError

if TYPE_CHECKING:
    from outlast.runtime.runtime import Runtime


def dev(
    directory: Directory = Path(),
    port: Port = DEFAULT_PORT,
    host: Host = LOOPBACK,
    reload: Annotated[bool, typer.Option(help="Load the code again on every save.")] = True,
) -> None:
    """Serve a workspace, and reload it on every save.

    It needs no key on loopback, unless its database has keys or `serve` has used it.
    """
    serving.log_as("text")
    with serving.listening(host, port) as listener:
        asyncio.run(_serve(directory, listener, reload))


async def _serve(directory: Path, listener: socket.socket, reload: bool) -> None:
    from outlast.runtime.runtime import Runtime

    async with Runtime(directory, env=serving.defaults(directory, listener), dev=True) as runtime:
        stopping = serving.stop_signal(runtime.platform.environment.grace)
        watching = [asyncio.create_task(_watch(runtime, stopping))] if reload else []
        watching.append(asyncio.create_task(_keep_stubs(runtime, stopping)))
        runtime.needs_keys |= not ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        _banner(runtime, serving.url_of(listener))
        await asyncio.gather(serving.serve_until(stopping, runtime, listener), *watching)


async def _watch(runtime: "Runtime", stopped: asyncio.Event) -> None:
    from watchfiles import awatch

    def matters(_: object, path: str) -> bool:
        *folders, name = Path(path).relative_to(runtime.directory).parts or [""]
        is_source = name.endswith((".py", ".toml")) or (
            name == "SKILL.md" or (name.endswith(".md") and "prompts" in folders)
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


async def _keep_stubs(runtime: "Runtime", stopped: asyncio.Event) -> None:
    from outlast.connect import stubs

    file, known = runtime.directory / stubs.FILE, list[object]()
    while not stopped.is_set():
        with contextlib.suppress(OutlastError, OSError):
            if (installed := await runtime.connections.list()) != known:
                connectors = {
                    c.id: (await runtime.platform.resource(Broker).open(c.id))[1] for c in installed
                }
                await asyncio.to_thread(file.write_text, stubs.stub_for(connectors))
                known = [*installed]
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stopped.wait(), 1)


def _banner(runtime: "Runtime", url: str) -> None:
    say(f"Outlast is serving {runtime.directory} at {url}\n")
    manifest, models = runtime.manifest(), runtime.describe_models()
    fields(
        agents="\n".join(f"{agent.name}, on {models[agent.name]}" for agent in manifest.agents),
        workflows=", ".join(workflow.name for workflow in manifest.workflows),
        Studio=f"{url}/",
        OpenAI_base_URL=f"{url}/openai/v1{'' if runtime.needs_keys else ' (any key)'}",
        Anthropic_base_URL=f"{url}/anthropic",
        AG_UI_URL=f"{url}/agui/v1/agents/NAME",
        AI_SDK_URL=f"{url}/ai-sdk/v1/agents/NAME",
        MCP_URL=f"{url}/mcp",
        operator_API=f"{url}/openapi.json",
    )
    if runtime.needs_keys:
        say("\nIt needs a key. To make one: outlast keys create admin --scope operator")
    prefix = "" if url.endswith(f":{DEFAULT_PORT}") else f"OUTLAST_URL={url} "
    first = f"chat {manifest.agents[0].name}" if manifest.agents else "runs list"
    say(f"\nIn another terminal, try: {prefix}outlast {first}")

"""`outlast agent`, and what `outlast serve --app-server` runs."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from outlast.cli import serving
from outlast.core.errors import UsageError
from outlast.core.host_protocol.commands import PermissionMode
from outlast.services.environment import Environment

if TYPE_CHECKING:
    from outlast.protocols.stdio.pipes import Pipes
    from outlast.runtime.host_runtime import HostRuntime

Format = Literal["stream-json"]
Name = Annotated[str | None, typer.Option(help="The agent. By default the workspace's only one.")]
Store = Annotated[
    Literal["sqlite", "jsonl"], typer.Option(help="jsonl also mirrors each session to a file.")
]
StateDir = Annotated[Path | None, typer.Option(help="A folder in which to keep the sessions.")]
StatePath = Annotated[Path | None, typer.Option(help="A database file in which to keep them.")]


def agent(
    input_format: Format = "stream-json",
    output_format: Format = "stream-json",
    include_partial_messages: Annotated[
        bool, typer.Option("--include-partial-messages", help="Send text as it is written.")
    ] = False,
    interactive_approvals: Annotated[
        bool, typer.Option("--interactive-approvals", help="Otherwise, asking means denying.")
    ] = False,
    resume: Annotated[str | None, typer.Option(help="A session that exists.")] = None,
    session: Annotated[
        str | None, typer.Option(help="A session, which is made if need be.")
    ] = None,
    fork_session: Annotated[
        bool, typer.Option("--fork-session", help="Go on in a copy of the session.")
    ] = False,
    permission_mode: PermissionMode = "default",
    model: Annotated[str | None, typer.Option(help="A binding of the workspace.")] = None,
    provider: Annotated[
        str | None, typer.Option(help="The host name that the model must have.")
    ] = None,
    name: Name = None,
    workspace: Path = Path(),
    store: Store = "sqlite",
    state_dir: StateDir = None,
    state_path: StatePath = None,
) -> None:
    """Let an editor or app drive an agent over stdin and stdout, in the current folder."""
    if resume and session:
        raise UsageError("Give --resume or --session, not both.")
    if fork_session and not (resume or session):
        raise UsageError("--fork-session needs --resume.")

    async def serve(runtime: "HostRuntime", pipes: "Pipes") -> None:
        from outlast.protocols.stdio.streaming import Stream, StreamOptions

        sessions = runtime.editor_sessions(name, model, provider)
        found = (
            await sessions.get(resume)
            if resume
            else await sessions.find(session)
            if session
            else None
        )
        if found is None or fork_session:
            found = await sessions.start(None if found else session, source=found)
        options = StreamOptions(
            mode=permission_mode,
            deltas=include_partial_messages,
            approves=interactive_approvals,
            answers=os.environ.get("CC_INTERACTIVE_QUESTIONS") == "1",
        )
        await Stream(sessions, found, pipes, options).serve()

    _host(serve, workspace, store, state_dir, state_path)


def app_server(
    workspace: Path,
    name: str | None,
    store: str,
    directory: Path | None,
    path: Path | None,
    cap: int,
) -> None:
    async def serve(runtime: "HostRuntime", pipes: "Pipes") -> None:
        from outlast.protocols.stdio.app_server import AppServer
        from outlast.protocols.stdio.rpc import RpcServer

        await AppServer(runtime.editor_sessions(name, None, None), RpcServer(pipes, cap)).serve()

    _host(serve, workspace, store, directory, path)


def _host(
    serve: Callable[["HostRuntime", "Pipes"], Awaitable[None]],
    workspace: Path,
    store: str,
    directory: Path | None,
    path: Path | None,
) -> None:
    from outlast.editor.storage_options import StorageOptions
    from outlast.protocols.stdio.pipes import Pipes
    from outlast.runtime.host_runtime import HostRuntime

    async def run() -> None:
        """Serve until the host leaves or a stop signal comes. Unfinished runs can be resumed."""
        keeping = StorageOptions(mirrored=store == "jsonl", directory=directory, path=path)
        stopping = serving.stop_signal(Environment.of(workspace).grace)
        async with HostRuntime(workspace, Path.cwd(), keeping) as runtime:
            served = asyncio.ensure_future(serve(runtime, pipes))
            stopped = asyncio.create_task(stopping.wait())
            stopped.add_done_callback(lambda _: served.cancel())
            with contextlib.suppress(asyncio.CancelledError):
                await served

    serving.log_as("text")
    logging.getLogger().setLevel(logging.WARNING)
    with contextlib.closing(Pipes()) as pipes:  # Open first: workspace code may print.
        asyncio.run(run())

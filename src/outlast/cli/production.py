"""`outlast serve` and `outlast worker`."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from outlast.cli import hosting, serving
from outlast.cli.serving import LOOPBACK, Directory, Host, LogFormat, Port
from outlast.core.contract import DEFAULT_PORT
from outlast.core.errors import OutlastError
from outlast.services.environment import Environment

if TYPE_CHECKING:
    from outlast.runtime.runtime import Runtime

Queues = Annotated[
    list[str] | None,
    typer.Option("--queue", help="Execute this queue's runs, and not the default's. Repeatable."),
]
Follow = Annotated[
    bool, typer.Option("--follow-releases", help="Run what `outlast deploy` has made current.")
]

log = logging.getLogger("outlast")


def serve(
    directory: Directory = Path(),
    host: Host = LOOPBACK,
    port: Port = DEFAULT_PORT,
    worker: Annotated[bool, typer.Option(help="Also execute runs.")] = True,
    queues: Queues = None,
    follow: Follow = False,
    log_format: LogFormat = "json",
    app_server: Annotated[
        bool, typer.Option("--app-server", help="Serve one host on stdio, and no HTTP.")
    ] = False,
    app_server_store: hosting.Store = "sqlite",
    app_server_state_dir: hosting.StateDir = None,
    app_server_state_path: hosting.StatePath = None,
    app_server_queue_cap: Annotated[int, typer.Option(min=1, help="Requests that may wait.")] = 256,
    name: hosting.Name = None,
) -> None:
    """Serve a workspace. Callers need an API key."""
    if app_server:
        state = (app_server_store, app_server_state_dir, app_server_state_path)
        hosting.app_server(directory, name, *state, app_server_queue_cap)
        return
    serving.log_as(log_format)
    with _fatal_logged(), serving.listening(host, port) as listener:
        asyncio.run(_run(directory, listener, worker, queues, follow))


def worker(
    directory: Directory = Path(),
    queues: Queues = None,
    follow: Follow = False,
    log_format: LogFormat = "json",
) -> None:
    """Execute runs without serving HTTP."""
    serving.log_as(log_format)
    with _fatal_logged():
        asyncio.run(_run(directory, None, True, queues, follow))


@contextlib.contextmanager
def _fatal_logged() -> Iterator[None]:
    try:
        yield
    except OutlastError as error:
        log.critical("%s", error.message)
        raise typer.Exit(1) from None


async def _run(
    directory: Path,
    listener: socket.socket | None,
    worker: bool,
    queues: list[str] | None,
    follow: bool,
) -> None:
    from outlast.auth import keys
    from outlast.runtime.following import FollowingRuntime
    from outlast.runtime.runtime import Runtime
    from outlast.services.keyring import Keyring

    Keyring(Environment.of(directory)).require_given()
    env = serving.defaults(directory, listener)
    env |= {"OUTLAST_QUEUES": ",".join(queues)} if queues else {}
    stopping = serving.stop_signal(Environment.of(directory, **env).grace)
    async with (FollowingRuntime if follow else Runtime)(
        directory, env=env, worker=worker
    ) as runtime:
        await runtime.platform.store.write(keys.note_served)
        await _warn_of_gaps(runtime, is_serving=listener is not None)
        if listener:
            log.info("Serving %s at %s", runtime.directory, serving.url_of(listener))
            await serving.serve_until(stopping, runtime, listener, is_patient=not worker)
        else:
            log.info("Working on %s", runtime.directory)
            await stopping.wait()
    log.info("Stopped.")


async def _warn_of_gaps(runtime: "Runtime", *, is_serving: bool) -> None:
    from outlast.checks.advice import unset_variables
    from outlast.releases import store
    from outlast.runtime.following import FollowingRuntime
    from outlast.services.app_database.advice import tables_advice

    environment = runtime.platform.environment
    if is_serving and all(key.revoked_at for key in await runtime.keys.list()):
        log.warning(
            "There is no key yet. In the workspace, run: outlast keys create admin --scope operator"
        )
    if advice := await tables_advice(runtime.workspace.root, environment):
        log.warning(advice)
    for advice in unset_variables(runtime.workspace, environment):
        log.warning(advice)
    if release := runtime.engine.context.release:
        log.info("The code is the release %s.", release)
    current = await runtime.platform.store.read(store.current)
    if current not in (None, release) and not isinstance(runtime, FollowingRuntime):
        log.warning("The deployed release is %s. To run that, give --follow-releases.", current)
    declared = await runtime.monitor.loads()
    for queue in (queue for queue in environment.queues if queue not in declared):
        log.warning("Nothing names the queue '%s'. There are: %s.", queue, ", ".join(declared))
    installed = {connection.id for connection in await runtime.connections.list()}
    for problem in runtime.workspace.missing_connections(installed):
        log.error("%s Its runs will fail until then.", problem)
    for agent, model in runtime.describe_models().items():
        log.info("The agent '%s' is on %s", agent, model)

"""The `outlast` command."""

import gc
import sys
from typing import Annotated

import typer

from outlast.cli import (
    agents,
    approvals,
    backups,
    blueprints,
    chat,
    check,
    checkpoints,
    config,
    connections,
    db,
    dev,
    evals,
    hosting,
    inbox,
    keys,
    monitoring,
    notifications,
    platform,
    production,
    prompts,
    queues,
    rag,
    releases,
    runs,
    sandboxes,
    scaffold,
    schedules,
    secrets,
    sessions,
    storage,
    users,
    waits,
)
from outlast.cli.output import complain
from outlast.core.contract import release
from outlast.core.errors import OutlastError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    scaffold.init,
    scaffold.add,
    dev.dev,
    production.serve,
    production.worker,
    releases.deploy,
    check.check,
    check.doctor,
    blueprints.build,
    runs.run,
    chat.chat,
    hosting.agent,
    agents.send,
    agents.analytics,
    users.usage,
    platform.contract,
    platform.models,
    monitoring.workers,
    monitoring.audit,
    backups.backup,
    backups.restore,
    backups.hold,
    backups.release,
):
    app.command()(command)
app.command("list")(agents.list_all)
for group in (
    runs,
    notifications,
    queues,
    releases,
    evals,
    inbox,
    waits,
    approvals,
    sessions,
    checkpoints,
    schedules,
    config,
    secrets,
    prompts,
    storage,
    rag,
    blueprints,
    connections,
    sandboxes,
    db,
    keys,
    users,
):
    app.add_typer(group.app, name=group.__name__.rpartition(".")[2])
app.add_typer(config.settings, name="settings")


def _show_version(asked: bool) -> None:
    if asked:
        print(release())
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """AI agents and workflows that outlast crashes, deploys and long waits for a person."""


def main() -> None:
    gc.set_threshold(20_000)  # With the default, the collector takes a quarter of startup time.
    try:
        app(prog_name="outlast")
    except OutlastError as error:
        complain(error)
        sys.exit(1)

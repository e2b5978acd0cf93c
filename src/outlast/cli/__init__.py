"""The `outlast` command."""

import gc
import io
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Annotated, Any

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

_BY_JOB: dict[str, list[Callable[..., None] | ModuleType]] = {
    "Build": [
        scaffold.init,
        scaffold.add,
        dev.dev,
        check.check,
        check.doctor,
        evals,
        blueprints.build,
    ],
    "Use": [agents.list_all, runs.run, chat.chat, agents.send, hosting.agent],
    "Operate runs": [
        runs,
        inbox,
        waits,
        approvals,
        queues,
        schedules,
        notifications,
        sessions,
        blueprints,
    ],
    "Manage data": [
        prompts,
        config,
        secrets,
        storage,
        rag,
        connections,
        sandboxes,
        checkpoints,
        db,
    ],
    "Deploy": [
        *(production.serve, production.worker, releases.deploy, releases, monitoring.workers),
        *(backups.backup, backups.restore, backups.hold, backups.release),
    ],
    "Administer": [
        *(keys, users, users.usage, agents.analytics, monitoring.audit),
        *(platform.models, platform.contract),
    ],
}

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
for job, members in _BY_JOB.items():
    for member in members:
        name = member.__name__.rpartition(".")[2].removesuffix("_all")
        if isinstance(member, ModuleType):
            app.add_typer(member.app, name=name, rich_help_panel=job)
        else:
            app.command(name, rich_help_panel=job)(member)
app.add_typer(config.settings, name="settings", rich_help_panel="Administer")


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


def _with_plain_flags(command: Any) -> Any:
    """Typer would show `<bool>` after each flag, as if that took a value."""
    for option in (*command.params, command.get_help_option(typer.Context(command))):
        if getattr(option, "is_flag", False):
            option.metavar = ""
    for child in getattr(command, "commands", {}).values():
        _with_plain_flags(child)
    return command


def main() -> None:
    gc.set_threshold(20_000)  # With the default, the collector takes a quarter of startup time.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A console may lack some characters.
            stream.reconfigure(errors="backslashreplace")
    try:
        _with_plain_flags(typer.main.get_command(app))(prog_name="outlast")
    except OutlastError as error:
        complain(error)
        sys.exit(1)

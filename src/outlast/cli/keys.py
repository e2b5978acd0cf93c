"""`outlast keys`. These commands open the database themselves, so the first key needs none."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from outlast.cli.client import user_name
from outlast.cli.output import AsJson, listing, report
from outlast.core.callers import actor
from outlast.core.codec import Json, dumps, loads
from outlast.services.environment import Environment

if TYPE_CHECKING:
    from outlast.runtime.keys import Keys

app = typer.Typer(no_args_is_help=True, help="Say who may call `outlast serve`.")

Workspace = Annotated[Path, typer.Option(help="Whose database it is.")]


@app.command()
def create(
    name: str,
    scope: Annotated[Literal["chat", "operator"], typer.Option(help="What it reaches.")],
    agent: Annotated[list[str] | None, typer.Option(help="Only this one. May be repeated.")] = None,
    may_approve: Annotated[bool, typer.Option("--may-approve", help="In its own runs.")] = False,
    workspace: Workspace = Path(),
    as_json: AsJson = False,
) -> None:
    """Make a key, and print it this once."""
    new = _with(
        workspace,
        lambda keys: keys.create(name, scope=scope, agents=agent or (), may_approve=may_approve),
    )
    report(new, as_json, new["key"])
    for unknown in (a for a in agent or () if not (workspace / "agents" / a).is_dir()):
        typer.echo(f"Warning: this workspace has no folder agents/{unknown}.", err=True)


@app.command("list")
def list_keys(workspace: Workspace = Path(), as_json: AsJson = False) -> None:
    """List the keys, without their secrets."""
    page = {"data": _with(workspace, lambda keys: keys.list()), "next_cursor": None}
    columns = {
        name.upper().replace("_AT", ""): name
        for name in ("name", "id", "scope", "agents", "may_approve", "revoked_at")
    }
    listing(page, as_json, columns, "No keys. Make one with `outlast keys create`.")


@app.command()
def revoke(name: str, workspace: Workspace = Path(), as_json: AsJson = False) -> None:
    """Lock a key out, at once and for good."""
    report(_with(workspace, lambda keys: keys.revoke(name)), as_json, f"Revoked {name}.")


def _with(workspace: Path, work: Callable[["Keys"], Awaitable[object]]) -> Json:
    from outlast.runtime.keys import Keys
    from outlast.services.workspace_file import require_workspace
    from outlast.store import schema
    from outlast.store.database import Database

    environment = Environment.of(workspace)
    if not environment.database_url:
        require_workspace(workspace.resolve())
        environment.make_data_folder()

    async def main() -> object:
        actor.set(f"{user_name() or 'somebody'} (command)")
        database = Database(environment.database)
        try:
            await database.write(schema.migrate)
            return await work(Keys(database))
        finally:
            await database.close()

    return loads(dumps(asyncio.run(main())))

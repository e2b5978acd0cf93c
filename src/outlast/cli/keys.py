"""`outlast keys`. These commands open the database directly, so they need no API key."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from outlast.cli.database import Workspace, with_database
from outlast.cli.output import AsJson, listing, report
from outlast.core.codec import Json

if TYPE_CHECKING:
    from outlast.auth.key_operations import Keys

app = typer.Typer(no_args_is_help=True, help="Say who may call `outlast serve`.")


@app.command()
def create(
    name: str,
    scope: Annotated[Literal["chat", "operator"], typer.Option(help="What it reaches.")],
    agent: Annotated[list[str] | None, typer.Option(help="Only this one. May be repeated.")] = None,
    may_approve: Annotated[bool, typer.Option("--may-approve", help="In its own runs.")] = False,
    workspace: Workspace = Path(),
    as_json: AsJson = False,
) -> None:
    """Create a key and print it. It is never shown again."""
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
        for name in ("name", "id", "scope", "agents", "may_approve", "revoked_at", "held_at")
    }
    listing(page, as_json, columns, "No keys. Make one with `outlast keys create`.")


@app.command()
def revoke(name: str, workspace: Workspace = Path(), as_json: AsJson = False) -> None:
    """Revoke a key, immediately and permanently."""
    report(_with(workspace, lambda keys: keys.revoke(name)), as_json, f"Revoked {name}.")


def _with(workspace: Path, work: Callable[["Keys"], Awaitable[object]]) -> Json:
    from outlast.auth.key_operations import Keys

    return with_database(workspace, lambda database: work(Keys(database)))

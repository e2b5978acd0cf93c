"""`outlast keys`. These commands open the database directly, so they need no API key."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from outlast.cli.database import Workspace, with_database
from outlast.cli.output import AsJson, listing, report
from outlast.core.clock import Clock
from outlast.core.codec import Json

if TYPE_CHECKING:
    from outlast.auth.key_operations import Keys

app = typer.Typer(no_args_is_help=True, help="Say who may call `outlast serve`.")

Names = Annotated[list[str] | None, typer.Option(help="Only this one. May be repeated.")]


@app.command()
def create(
    name: str,
    scope: Annotated[
        Literal["chat", "workflow", "viewer", "operator", "deploy"],
        typer.Option(help="What it reaches."),
    ],
    agent: Names = None,
    workflow: Names = None,
    role: Annotated[list[str] | None, typer.Option(help="May be repeated.")] = None,
    may_approve: Annotated[bool, typer.Option("--may-approve", help="In its own runs.")] = False,
    on_behalf: Annotated[
        bool, typer.Option("--on-behalf", help="It may name a person, and act for them.")
    ] = False,
    expires_in: Annotated[str | None, typer.Option(help="Such as 90d.")] = None,
    workspace: Workspace = Path(),
    as_json: AsJson = False,
) -> None:
    """Create a key and print it. It is never shown again."""
    new = _with(
        workspace,
        lambda keys: keys.create(
            name,
            scope=scope,
            agents=agent or (),
            workflows=workflow or (),
            roles=role or (),
            may_approve=may_approve,
            on_behalf=on_behalf,
            expires_in=expires_in,
        ),
    )
    report(new, as_json, new["key"])
    for unknown in (a for a in agent or () if not (workspace / "agents" / a).is_dir()):
        typer.echo(f"Warning: this workspace has no folder agents/{unknown}.", err=True)


@app.command("list")
def list_keys(workspace: Workspace = Path(), as_json: AsJson = False) -> None:
    """List the keys, without their secrets."""
    page = {"data": _with(workspace, lambda keys: keys.list()), "next_cursor": None}
    shown = ["name", "id", "scope", "agents", "workflows", "roles", "may_approve", "on_behalf"]
    shown += ["expires_at", "revoked_at", "held_at"]
    columns = {name.upper().replace("_AT", ""): name for name in shown}
    listing(page, as_json, columns, "No keys. Make one with `outlast keys create`.")


@app.command()
def revoke(name: str, workspace: Workspace = Path(), as_json: AsJson = False) -> None:
    """Revoke a key, immediately and permanently."""
    report(_with(workspace, lambda keys: keys.revoke(name)), as_json, f"Revoked {name}.")


def _with(workspace: Path, work: Callable[["Keys"], Awaitable[object]]) -> Json:
    from outlast.auth.key_operations import Keys

    return with_database(workspace, lambda database: work(Keys(database, Clock(), is_command=True)))

"""`outlast db`: migrations for the author's own tables. These commands need no server."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from outlast.cli.output import AsJson, report, say
from outlast.cli.serving import Directory
from outlast.services.environment import Environment

if TYPE_CHECKING:
    from outlast.services.app_database.migrations import Migrations

T = TypeVar("T")

app = typer.Typer(no_args_is_help=True, help="Migrate your own tables.")


@app.command()
def revision(
    directory: Directory = Path(),
    message: Annotated[str, typer.Option("--message", "-m", help="What it does.")] = "change",
    empty: Annotated[bool, typer.Option("--empty", help="One to fill in yourself.")] = False,
) -> None:
    """Write a migration for what has changed in tables.py."""
    path = _with(directory, lambda migrations: migrations.revise(message, empty=empty))
    say(
        f"Wrote {path}. Read it. `outlast db upgrade` applies it, as does `outlast dev` if it "
        "only adds."
        if path
        else "Nothing has changed."
    )


@app.command()
def upgrade(directory: Directory = Path(), as_json: AsJson = False) -> None:
    """Apply the pending migrations, all or none. A SQLite file is copied first."""
    copy = _with(directory, lambda migrations: migrations.copy_sqlite())
    applied = _with(directory, lambda migrations: migrations.upgrade())
    text = "\n".join(f"Applied {name}" for name in applied) or "Nothing is pending."
    text += f"\nThe database as it was is in {copy}." if copy else ""
    report({"applied": applied, "copy": copy and str(copy)}, as_json, text)


@app.command()
def status(directory: Directory = Path(), as_json: AsJson = False) -> None:
    """Show the database's revision, and the pending migrations."""
    found = _with(directory, lambda migrations: migrations.status())
    text = f"Revision: {found.current or 'none'}. Pending: {', '.join(found.pending) or 'none'}."
    report(found.model_dump(), as_json, text)


def _with(directory: Path, work: Callable[["Migrations"], Coroutine[Any, Any, T]]) -> T:
    from outlast.runtime.imports import mounted
    from outlast.services.app_database.migrations import Migrations
    from outlast.services.workspace_file import require_workspace

    logging.getLogger("alembic").setLevel(logging.WARNING)
    require_workspace(root := directory.resolve())
    environment = Environment.of(root)
    environment.make_data_folder()
    with mounted(root):
        return asyncio.run(work(Migrations(root, environment)))

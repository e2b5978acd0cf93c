"""`outlast checkpoints`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from outlast.cli.output import AsJson, listing, report
from outlast.core.checkpoints import Restoration
from outlast.services.environment import Environment

if TYPE_CHECKING:
    from outlast.projects.checkpoints import Checkpoints

app = typer.Typer(no_args_is_help=True, help="Save and restore the files of the current folder.")

Workspace = Annotated[Path, typer.Option(help="The workspace whose data folder keeps them.")]


@app.command("list")
def list_checkpoints(workspace: Workspace = Path(), as_json: AsJson = False) -> None:
    """List the folder's checkpoints, the newest first."""
    kept_in = Environment.of(workspace.resolve()).data_dir
    data = [e.model_dump(mode="json") for e in _here(workspace).every()] if kept_in.exists() else []
    none = f"{kept_in} has no checkpoint of this folder. For another workspace, give --workspace."
    columns = {"ID": "id", "AT": "created_at", "FILES": "files", "LABEL": "label"}
    listing({"data": data, "next_cursor": None}, as_json, columns, none)


@app.command()
def create(label: str = "By hand", workspace: Workspace = Path(), as_json: AsJson = False) -> None:
    """Save the files that git does not ignore."""
    made = _here(workspace).create(label)
    assert made
    report(made.model_dump(mode="json"), as_json, f"Saved {made.files:,} files as {made.id}.")


@app.command()
def show(id: str, workspace: Workspace = Path(), as_json: AsJson = False) -> None:
    """Show a checkpoint, and what restoring it would change."""
    _tell(_here(workspace).restore(id, dry_run=True), as_json)


@app.command()
def restore(
    id: str,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    workspace: Workspace = Path(),
    as_json: AsJson = False,
) -> None:
    """Save the current files, then restore the files of a checkpoint."""
    _tell(_here(workspace).restore(id, dry_run=dry_run), as_json)


def _here(workspace: Path) -> "Checkpoints":
    from outlast.projects.checkpoints import Checkpoints

    (environment := Environment.of(workspace.resolve())).make_data_folder()
    return Checkpoints(environment.data_dir, Path.cwd())


def _tell(done: Restoration, as_json: bool) -> None:
    write, remove = ("Wrote", "Removed") if done.safety else ("Would write", "Would remove")
    lines = [f"{done.checkpoint.id}: {done.checkpoint.label}"]
    lines += [f"{write} {path}" for path in done.changes.written]
    lines += [f"{remove} {path}" for path in done.changes.removed]
    lines += [f"Left alone: {path}" for path in done.changes.skipped]
    lines += [] if lines[1:] else ["The files are as they were."]
    lines += [f"To undo: outlast checkpoints restore {done.safety.id}"] if done.safety else []
    report(done.model_dump(mode="json"), as_json, "\n".join(lines))

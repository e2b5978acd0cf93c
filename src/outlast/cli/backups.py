"""`outlast backup`, `restore`, `hold` and `release`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from outlast.cli.database import Workspace, with_database
from outlast.cli.output import AsJson, report, say
from outlast.cli.serving import Directory
from outlast.core.codec import Json
from outlast.services.environment import Environment


def backup(
    file: Path,
    directory: Directory = Path(),
    with_key: Annotated[
        bool, typer.Option("--with-key", help="Include the generated key to the secrets.")
    ] = False,
) -> None:
    """Write the data folder to one archive. The server may keep running."""
    from outlast.backups import archive as backups

    backups.backup(environment := Environment.of(directory), file, with_key=with_key)
    key = environment.data_dir / backups.KEY
    if environment.secret_key:
        say(f"Wrote {file}. Keep OUTLAST_SECRET_KEY too, without which its secrets cannot be read.")
    elif not key.exists():
        say(f"Wrote {file}.")
    elif with_key:
        say(f"Wrote {file}. It holds the key to your secrets, so keep it safe.")
    else:
        say(
            f"Wrote {file}. Its secrets can be read only with the key in {key}. Keep a copy of "
            "that elsewhere."
        )


def restore(file: Path, directory: Directory = Path()) -> None:
    """Fill an empty data folder from a backup. Its keys, runs and schedules are then held."""
    from outlast.backups import archive as backups

    held = backups.restore(environment := Environment.of(directory), file)
    say(f"Restored.\n{_described(held.model_dump())}")
    if not environment.secret_key and not (key := environment.data_dir / backups.KEY).exists():
        say(f"If it has secrets, put their key back as {key} before you start it.")


def hold(workspace: Workspace = Path(), as_json: AsJson = False) -> None:
    """Hold all keys, runs and schedules, after restoring a database with other tools."""
    from outlast.backups import holds

    held = with_database(workspace, lambda db: db.write(holds.hold_everything, datetime.now(UTC)))
    report(held, as_json, _described(held))


def release(
    names: Annotated[
        list[str] | None, typer.Argument(help="Keys, runs' ids and schedules.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Release all that is held.")] = False,
    workspace: Workspace = Path(),
    as_json: AsJson = False,
) -> None:
    """Release what a restore has held, and list what is still held."""
    from outlast.backups import holds

    chosen = None if every else names or []
    held = with_database(workspace, lambda db: db.write(holds.release, chosen, datetime.now(UTC)))
    report(held, as_json, _described(held))


def _described(held: Json) -> str:
    if not (lines := [f"Held {kind}: {', '.join(names)}" for kind, names in held.items() if names]):
        return "Nothing is held."
    advice = (
        "A key may have been revoked since the backup, and a run may have gone on. Revoke or "
        "cancel those, and release the others with `outlast release NAME...` or `--all`."
    )
    return "\n".join([*lines, advice])

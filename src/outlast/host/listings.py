"""Sessions and checkpoints, through the `outlast` command. None of these needs a server."""

from collections.abc import Sequence
from datetime import datetime

from outlast.core.checkpoints import Checkpoint, Restoration
from outlast.core.codec import Json, Record, loads
from outlast.core.errors import error_in
from outlast.host.child import StrPath, absolute, exited, options, spawn


class SessionSummary(Record):
    agent: str
    id: str
    title: str
    updated_at: datetime


async def list_sessions(
    *,
    agent: str | None = None,
    limit: int = 50,
    workspace: StrPath = ".",
    state_directory: StrPath | None = None,
    state_path: StrPath | None = None,
    cli_path: StrPath | None = None,
) -> list[SessionSummary]:
    """Those that have a message, the most recently active first."""
    database = absolute(f"{state_directory}/outlast.db" if state_directory else state_path)
    given = options(agent=agent, limit=limit, workspace=absolute(workspace), state_path=database)
    page = await _printed(cli_path, None, ["sessions", "list", "--json", *given])
    return [SessionSummary.model_validate(each) for each in page["data"]]


async def list_checkpoints(
    *, cwd: StrPath | None = None, workspace: StrPath | None = None, cli_path: StrPath | None = None
) -> list[Checkpoint]:
    """Of the project folder `cwd`, the newest first."""
    given = options(workspace=absolute(workspace), json=True)
    page = await _printed(cli_path, cwd, ["checkpoints", "list", *given])
    return [Checkpoint.model_validate(each) for each in page["data"]]


async def restore_checkpoint(
    id: str,
    *,
    dry_run: bool = False,
    cwd: StrPath | None = None,
    workspace: StrPath | None = None,
    cli_path: StrPath | None = None,
) -> Restoration:
    given = options(workspace=absolute(workspace), dry_run=dry_run, json=True)
    return Restoration.model_validate(
        await _printed(cli_path, cwd, ["checkpoints", "restore", *given, "--", id])
    )


async def _printed(cli_path: StrPath | None, cwd: StrPath | None, arguments: Sequence[str]) -> Json:
    process = await spawn(cli_path, arguments, cwd, {})
    stdout, stderr = await process.communicate(b"")
    if process.returncode:
        raise (
            error_in(loads(stdout))
            if stdout.startswith(b"{")
            else exited(process.returncode, stderr)
        )
    return loads(stdout)

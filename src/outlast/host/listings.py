"""Sessions and checkpoints, through the `outlast` command. None of these needs a server."""

from collections.abc import Sequence
from datetime import datetime

from outlast.core.checkpoints import Checkpoint, Restoration
from outlast.core.codec import Json, Record, loads
from outlast.core.errors import error_in
from outlast.host.child import StrPath, absolute, exited, options, spawn


class SessionSummary(Record):
    """One session, as `list_sessions` returns it."""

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
    """List the sessions that have at least one message, the most recently active first.

    Args:
        agent: List only this agent's sessions.
        workspace: The folder with the agents' code.
        state_directory: The `state_directory` that the sessions were created with, if any.
        state_path: The `state_path` that the sessions were created with, if any.
        cli_path: The `outlast` command. The default is the Outlast of this Python interpreter.
    """
    database = absolute(f"{state_directory}/outlast.db" if state_directory else state_path)
    given = options(agent=agent, limit=limit, workspace=absolute(workspace), state_path=database)
    page = await _printed(cli_path, None, ["sessions", "list", "--json", *given])
    return [SessionSummary.model_validate(each) for each in page["data"]]


async def list_checkpoints(
    *, cwd: StrPath | None = None, workspace: StrPath | None = None, cli_path: StrPath | None = None
) -> list[Checkpoint]:
    """List the checkpoints of a project folder, the newest first.

    Args:
        cwd: The project folder. The default is the current folder.
        workspace: The workspace that keeps the checkpoints, if it is not `cwd`.
        cli_path: The `outlast` command. The default is the Outlast of this Python interpreter.
    """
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
    """Restore a project folder to a checkpoint.

    The current files are saved first. To undo the restore, restore the result's `safety`.

    Args:
        id: The checkpoint's id.
        dry_run: Only report what would change.
        cwd: The project folder. The default is the current folder.
        workspace: The workspace that keeps the checkpoints, if it is not `cwd`.
        cli_path: The `outlast` command. The default is the Outlast of this Python interpreter.
    """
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

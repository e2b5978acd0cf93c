"""Replaying an exported run, to learn in a test whether a change would block runs like it."""

import asyncio
import os
from pathlib import Path

from outlast.checks.deploy import DeployCheck
from outlast.core.codec import loads
from outlast.core.errors import OutlastError
from outlast.core.journal import History


async def replay(
    history: History | str | os.PathLike[str], workspace: str | os.PathLike[str] = "."
) -> list[str]:
    """Replay an exported run against a workspace's current code. No step is executed.

    Args:
        history: The result of `runtime.runs.export`, or the path of a file that `outlast runs
            export` wrote.
        workspace: The workspace's folder.

    Returns:
        The names of the steps and waits that would come next. It is empty for a finished run.

    Raises:
        OutlastError: With the code `run_blocked`, if the code does not match the history.
    """
    if not isinstance(history, History):
        history = await asyncio.to_thread(_read, Path(history))
    rehearsal = DeployCheck(await asyncio.to_thread(Path(workspace).resolve))
    try:
        return await rehearsal.replay(history)
    finally:
        await rehearsal.aclose()


def _read(path: Path) -> History:
    try:
        return History.model_validate(loads(path.read_bytes()))
    except ValueError as error:
        problem = f"{path} is not what `outlast runs export` writes: {error!s:.500}"
        raise OutlastError("value_invalid", problem) from None

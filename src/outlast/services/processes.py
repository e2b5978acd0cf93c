"""Running a program within limits of time and output. No shell is involved."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from outlast.core.codec import Record
from outlast.core.durations import Duration, seconds
from outlast.core.errors import OutlastError

MAX_OUTPUT_BYTES = 2**20
"""The limit for stdout, and separately for stderr."""
MAX_COMMAND_BYTES = 100_000


class CommandResult(Record):
    """The exit code and the output of a program."""

    command: list[str]
    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    """Whether stdout or stderr was cut off at 1 MiB."""

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


def checked_command(command: Sequence[str]) -> list[str]:
    is_list = isinstance(command, list | tuple) and command
    if not is_list or not all(isinstance(part, str) and "\0" not in part for part in command):
        raise OutlastError("request_invalid", 'A command is a list of texts, such as ["ls", "-l"].')
    if sum(len(part.encode(errors="replace")) + 1 for part in command) > MAX_COMMAND_BYTES:
        raise OutlastError("request_invalid", f"A command may have {MAX_COMMAND_BYTES:,} bytes.")
    return list(command)


def checked_timeout(timeout: Duration, most: float) -> float:
    with contextlib.suppress(ValueError, TypeError):
        if 0 < (limit := seconds(timeout)) <= most:
            return limit
    raise OutlastError("request_invalid", f"timeout must be above 0, and {most:g} seconds at most.")


class _OutputCollector(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.streams = {1: bytearray(), 2: bytearray()}
        self.is_truncated = False
        self.exited, self.drained = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        room = MAX_OUTPUT_BYTES - len(self.streams[fd])
        self.streams[fd] += data[:room]
        self.is_truncated |= len(data) > room

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


async def run(
    command: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
) -> CommandResult:
    """Run a program, then kill its whole process group. Raises OSError if it cannot start."""
    process, output = await asyncio.get_running_loop().subprocess_exec(
        _OutputCollector,
        *command,
        cwd=cwd,
        env=env,
        stdin=stdin or subprocess.DEVNULL,
        stdout=stdout or subprocess.PIPE,
        start_new_session=True,
    )
    try:
        timed_out = not await _within(timeout, output.exited)
    finally:
        with contextlib.closing(process):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.get_pid(), signal.SIGKILL)
            await output.exited.wait()
            await _within(1, output.drained)  # A daemon may keep the pipes open for ever.
    return CommandResult(
        command=list(command),
        exit_code=process.get_returncode() or 0,
        stdout=output.streams[1].decode(errors="replace"),
        stderr=output.streams[2].decode(errors="replace"),
        timed_out=timed_out,
        truncated=output.is_truncated,
    )


async def _within(limit: float, event: asyncio.Event) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(limit):
            await event.wait()
    return event.is_set()

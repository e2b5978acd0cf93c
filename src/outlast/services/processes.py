"""Running a program within limits of time and output. No shell is involved."""

import asyncio
import contextlib
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from outlast.core.codec import Record
from outlast.core.durations import Duration, seconds
from outlast.core.errors import OutlastError
from outlast.core.secrets import masked
from outlast.services.system import kill_tree

MAX_OUTPUT_BYTES = 2**20
"""The limit for stdout, and separately for stderr."""
MAX_COMMAND_BYTES = 100_000

Listener = Callable[[str], None]

_HALF = MAX_OUTPUT_BYTES // 2
_GAP = b"\n[The middle of the output is left out.]\n"


class CommandResult(Record):
    """The exit code and the output of a program."""

    command: list[str]
    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    """Whether the middle of stdout or stderr was left out, to keep each within 1 MiB."""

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


class _Stream:
    """The start and the end of what a program writes to one pipe."""

    def __init__(self) -> None:
        self._head, self._tail, self.size = bytearray(), bytearray(), 0
        self._line = b""

    def add(self, data: bytes) -> None:
        room, self.size = _HALF - len(self._head), self.size + len(data)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-_HALF]

    def whole_lines(self, data: bytes) -> str:
        """Hold back an unfinished line, so that no secret is cut in two before it is masked."""
        lines, end, self._line = (self._line + data).rpartition(b"\n")
        return (lines + end).decode(errors="replace")

    @property
    def text(self) -> str:
        gap = _GAP * (self.size > MAX_OUTPUT_BYTES)
        return (self._head + gap + self._tail[len(gap) :]).decode(errors="replace")


class _OutputCollector(asyncio.SubprocessProtocol):
    def __init__(self, on_output: Listener | None) -> None:
        self.streams, self._on_output = {1: _Stream(), 2: _Stream()}, on_output
        self.exited, self.drained = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        (stream := self.streams[fd]).add(data)
        is_followed = stream.size <= MAX_OUTPUT_BYTES
        if self._on_output and is_followed and (lines := stream.whole_lines(data)):
            self._on_output(masked(lines))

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
    on_output: Listener | None = None,
    until: Callable[[], Awaitable[None]] | None = None,
) -> CommandResult:
    """Run a program, then kill its whole process group. Raises OSError if it cannot start.

    It is also killed when `until()` returns.
    """
    process, output = await asyncio.get_running_loop().subprocess_exec(
        lambda: _OutputCollector(on_output),
        *command,
        cwd=cwd,
        env=env,
        stdin=stdin or subprocess.DEVNULL,
        stdout=stdout or subprocess.PIPE,
        start_new_session=True,
    )
    ends = [asyncio.ensure_future(end()) for end in (output.exited.wait, until) if end]
    try:
        ended, _ = await asyncio.wait(ends, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for end in ends:
            end.cancel()
        with contextlib.closing(process):
            kill_tree(process.get_pid())
            await output.exited.wait()
            with contextlib.suppress(TimeoutError):  # A daemon may keep the pipes open for ever.
                await asyncio.wait_for(output.drained.wait(), 1)
    return CommandResult(
        command=list(command),
        exit_code=process.get_returncode() or 0,
        stdout=output.streams[1].text,
        stderr=output.streams[2].text,
        timed_out=not ended,
        truncated=any(stream.size > MAX_OUTPUT_BYTES for stream in output.streams.values()),
    )

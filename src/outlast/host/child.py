"""The `outlast` command as a child process that reads and writes JSON lines."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.host_protocol.lines import LineDecoder, encode_line

StrPath = str | os.PathLike[str]

STDERR_KEPT = 4_000
PATIENCE = 10
"""Seconds that the child gets to exit by itself, and then again after SIGTERM."""


def options(**given: object) -> list[str]:
    """Build command-line flags as `--name=value`, so that no value is mistaken for a flag."""
    flags = {f"--{name.replace('_', '-')}": value for name, value in given.items() if value}
    return [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]


def absolute(path: StrPath | None) -> Path | None:
    """Make a path absolute, because the child has a different working folder."""
    return None if path is None else Path(path).resolve()


async def spawn(
    cli_path: StrPath | None, arguments: Sequence[str], cwd: StrPath | None, env: Mapping[str, str]
) -> asyncio.subprocess.Process:
    # -P, so that no file in the project can stand in for one of our modules.
    command = [os.fspath(cli_path)] if cli_path else [sys.executable, "-P", "-m", "outlast"]
    pipe = asyncio.subprocess.PIPE
    try:
        return await asyncio.create_subprocess_exec(
            *command,
            *arguments,
            cwd=cwd,
            env={**os.environ, **env},
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
        )
    except OSError as error:
        problem = f"{command[0]} cannot be started: {error.strerror} ({error.filename})."
        raise OutlastError("host_exited", problem) from None


def exited(code: int | None, stderr: bytes) -> OutlastError:
    said = stderr[-STDERR_KEPT:].decode(errors="replace").strip()
    return OutlastError("host_exited", f"outlast has ended with the code {code}. {said}".strip())


class Child:
    """A running `outlast` process. It keeps the end of stderr, to explain an exit."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.process, self._stdin, self._stdout = process, process.stdin, process.stdout
        self._tail = b""
        self._draining = asyncio.create_task(self._drain(process.stderr))

    async def read(self) -> AsyncIterator[Json]:
        """Yield the child's lines as JSON. When it exits, raise `host_exited`."""
        decoder = LineDecoder()
        while chunk := await self._stdout.read(2**16):
            for value in decoder.feed(chunk):
                yield value
        raise await self._ending()

    def write_nowait(self, value: object) -> None:
        """Write a line without waiting. If the process has exited, `read` reports that."""
        self._stdin.write(encode_line(value))

    async def write(self, value: object) -> None:
        try:
            self.write_nowait(value)
            await self._stdin.drain()
        except ConnectionError:
            raise await self._ending() from None

    async def close(self) -> None:
        for stop in (self._stdin.close, self.process.terminate, self.process.kill):
            with contextlib.suppress(TimeoutError, ProcessLookupError):
                stop()
                await asyncio.wait_for(self.process.wait(), PATIENCE)
                return

    async def _ending(self) -> OutlastError:
        # A process that the child started may outlive it, and hold its stderr open.
        await asyncio.wait([self._draining, asyncio.create_task(self.process.wait())], timeout=2)
        return exited(self.process.returncode, self._tail)

    async def _drain(self, stderr: asyncio.StreamReader) -> None:
        while chunk := await stderr.read(2**16):
            self._tail = (self._tail + chunk)[-STDERR_KEPT:]

"""A child process that has one old release loaded. `runtime/old_release.py` is its program."""

import asyncio
import contextlib
import itertools
import pickle
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from outlast.core.errors import OutlastError
from outlast.engine.context import EngineContext
from outlast.engine.store.claims import Claim
from outlast.releases.pipe import HEADER, Reply, Request, Setup, framed
from outlast.services.system import kill_tree

T = TypeVar("T")

LOADING = 120.0
CLOSING = 5.0


class ChildProcess:
    """Implements the engine's `ReleaseProcess`."""

    def __init__(self, setup: Callable[[], Awaitable[Setup]], context: EngineContext) -> None:
        self.users, self.used_at = 0, time.monotonic()
        self.retired_at: float | None = None
        self._process: asyncio.subprocess.Process | None = None
        self._max_block, self._lease = context.options.max_block, context.lease
        self._numbers = itertools.count()
        self._replies: dict[int, asyncio.Future[Reply]] = {}
        self._reading: asyncio.Task[None] | None = None
        self._opening = asyncio.create_task(self._open(setup))

    @property
    def has_ended(self) -> bool:
        """False for a release that does not load, so that it is not tried for each of its runs."""
        has_loaded = self._opening.done() and self._opening.result() is None
        return has_loaded and (self._reading is None or self._reading.done())

    async def problem(self) -> str | None:
        """Wait until the release has loaded, and return the reason if it has not."""
        return await asyncio.shield(self._opening)

    async def execute(self, claim: Claim) -> bool:
        try:
            return bool(await self._ask("execute", claim))
        except asyncio.CancelledError:
            self.kill()  # The worker is about to give the lease up.
            raise

    async def steer(self, run_id: str, has_signals: bool, is_draining: bool) -> bool:
        is_draining = is_draining or self.retired_at is not None
        async with asyncio.timeout(self._max_block):
            return bool(await self._ask("steer", run_id, has_signals, is_draining))

    async def call(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        async with asyncio.timeout(self._max_block):
            value: T = await self._ask("call", function, *arguments)
        return value

    def kill(self) -> None:
        """With the processes that its steps have started, which may also hold the pipe open."""
        if self._process and not (self._reading and self._reading.done()):
            kill_tree(self._process.pid)

    async def close(self) -> None:
        self._opening.cancel()
        await asyncio.gather(self._opening, return_exceptions=True)
        with contextlib.suppress(ChildProcessError, TimeoutError):
            async with asyncio.timeout(CLOSING):
                await self._ask("close")
        await self._end()

    async def _open(self, setup: Callable[[], Awaitable[Setup]]) -> str | None:
        try:
            async with asyncio.timeout(LOADING):
                given, pipe = await setup(), asyncio.subprocess.PIPE
                # With -P, it cannot import the deployed code from the working directory.
                command = sys.executable, "-P", "-m", "outlast.runtime.old_release"
                self._process = await asyncio.create_subprocess_exec(
                    *command, stdin=pipe, stdout=pipe, start_new_session=True
                )
                self._reading = asyncio.create_task(self._read(self._process))
                await self._ask("open", given)
        except (OutlastError, OSError) as error:
            await self._end()
            is_passing = isinstance(error, OutlastError) and error.transient
            return None if is_passing else str(error) or f"That took over {LOADING:g} s."
        return None

    async def _end(self) -> None:
        self.kill()
        if self._reading:
            await asyncio.wait([self._reading], timeout=CLOSING)

    async def _ask(self, method: str, *arguments: Any) -> Any:
        if not (self._process and self._process.stdin and self._reading) or self._reading.done():
            raise _ended()
        number = next(self._numbers)
        self._replies[number] = replied = asyncio.Future[Reply]()
        try:
            self._process.stdin.write(framed(Request(number, method, arguments, self._lease)))
            reply = await replied
        finally:
            del self._replies[number]
        if reply.error:
            raise reply.error
        return reply.value

    async def _read(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout
        try:
            with contextlib.suppress(asyncio.IncompleteReadError):
                while True:
                    size = int.from_bytes(await process.stdout.readexactly(HEADER))
                    self._deliver(pickle.loads(await process.stdout.readexactly(size)))
        finally:
            self.kill()
            await process.wait()
            for number in self._replies:
                self._deliver(Reply(number, error=_ended()))

    def _deliver(self, reply: Reply) -> None:
        if (replied := self._replies.get(reply.number)) and not replied.done():
            replied.set_result(reply)


def _ended() -> ChildProcessError:
    return ChildProcessError("The process of the old release has ended.")

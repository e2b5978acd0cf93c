"""The program of a child process that runs an old release for its parent's worker.

It deploys nothing and claims nothing. It ends as soon as its parent's end of the pipe closes, since
the leases are the parent's.
"""

import asyncio
import contextlib
import logging
import os
import pickle
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, BinaryIO

from outlast.core.errors import OutlastError
from outlast.core.redaction import redacted
from outlast.engine.lease_watch import LeaseWatch
from outlast.engine.store.claims import Claim
from outlast.releases.pipe import HEADER, Reply, Request, Setup, framed
from outlast.runtime.runtime import Runtime
from outlast.runtime.workspace import Workspace
from outlast.services.environment import Environment
from outlast.services.system import kill_tree


class _OldRuntime(Runtime):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.home, env=setup.env, worker=False)
        self._code = setup.code

    async def _find_code(self) -> Path:
        return self._code

    async def _deploy(self, workspace: Workspace, environment: Environment) -> None:
        context = self.engine.context
        context.programs, context.release = self._adopt(workspace, environment), workspace.release
        context.old_code = None


class _Server:
    """The methods that `releases/child_process.py` calls."""

    def __init__(self) -> None:
        self._exits = contextlib.AsyncExitStack()
        self.lease: LeaseWatch | None = None

    async def open(self, setup: Setup) -> None:
        (handler := logging.StreamHandler()).setFormatter(setup.log_format)
        logging.basicConfig(level=max(setup.log_level, logging.WARNING), handlers=[handler])
        logging.getLogger("outlast").setLevel(setup.log_level)
        self._engine = (await self._exits.enter_async_context(_OldRuntime(setup))).engine
        self.lease = self._engine.context.lease

    async def execute(self, claim: Claim) -> bool:
        return await self._engine.worker.execute(claim)

    async def steer(self, run_id: str, has_signals: bool, is_draining: bool) -> bool:
        if executor := self._engine.worker.executors.get(run_id):
            if has_signals:
                executor.wakeups.signal()
            if is_draining:
                executor.drain()
        return run_id in self._engine.context.idle

    async def call(self, function: Callable[..., Awaitable[object]], *arguments: Any) -> object:
        return await function(self._engine.context, *arguments)

    async def close(self) -> None:
        await self._exits.aclose()


async def _serve(requests: BinaryIO, replies: BinaryIO) -> None:
    server, loop = _Server(), asyncio.get_running_loop()

    async def answer(request: Request) -> None:
        try:
            value = await getattr(server, request.method)(*request.arguments)
            message = framed(Reply(request.number, value))
        except Exception as error:
            message = framed(Reply(request.number, error=_portable(error)))
        replies.write(message)
        replies.flush()

    def read() -> None:
        while header := requests.read(HEADER):
            request = pickle.loads(requests.read(int.from_bytes(header)))
            if server.lease:
                server.lease.adopt(request.lease)
            asyncio.run_coroutine_threadsafe(answer(request), loop)
        kill_tree(os.getpid())

    threading.Thread(target=read, daemon=True).start()
    await asyncio.Event().wait()


def _portable(error: Exception) -> Exception:
    """The parent cannot import a class of the old release."""
    if isinstance(error, OutlastError):
        is_ours = type(error).__module__.startswith("outlast.")
        return error if is_ours else OutlastError(error.code, error.message)
    logging.getLogger("outlast").exception("A call to an old release has failed.")
    return ChildProcessError(redacted(f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # The release's own code must not read from the pipe, or print into it.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(sys.stderr.fileno(), 1)
    signal.signal(signal.SIGTERM, lambda *_: None)  # A supervisor may send it to all our processes.
    asyncio.run(_serve(*pipes))

"""Showing that a worker is alive, whatever its event loop and its other connections are doing."""

import asyncio
import logging
import os
import socket
import threading
import time

from outlast.core.contract import release
from outlast.core.errors import OutlastError
from outlast.db import schema
from outlast.db.transaction import Tx
from outlast.engine import problems
from outlast.engine.blocking import BlockDetector
from outlast.engine.context import EngineContext
from outlast.engine.executor_pool import ExecutorPool
from outlast.engine.store import leases

SAMPLE = 0.25


class Heartbeat:
    """Beats on a thread and a connection of its own, from `start` until `stop`."""

    def __init__(
        self, context: EngineContext, worker_id: str, pool: ExecutorPool, dispatcher: str
    ) -> None:
        self._context, self._id, self._pool = context, worker_id, pool
        self._interval = context.options.beat
        self._about = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "version": release(),
            "concurrency": context.options.concurrency,
            "dispatcher": dispatcher,
            "queues": context.options.queues,
            "started_at": context.clock.now(),
        }
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="outlast-heartbeat", daemon=True)

    async def start(self) -> None:
        self._loop, self._blocks = asyncio.get_running_loop(), BlockDetector()
        await self.beat_now()
        self._database = self._context.database.with_own_connection()
        self._thread.start()

    async def beat_now(self) -> None:
        await self._context.database.write(self._beat)

    async def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            await asyncio.to_thread(self._thread.join)
            await self._database.close()

    def _run(self) -> None:
        due_at, is_silent = time.monotonic() + self._interval, False
        while not self._stopping.wait(min(SAMPLE, self._interval)) and not self._loop.is_closed():
            is_stuck = self._blocks.sample() > self._context.options.max_block
            if is_stuck != is_silent or (not is_silent and time.monotonic() >= due_at):
                due_at = time.monotonic() + self._interval
                with self._context.problems.watching(problems.HEARTBEAT):
                    if is_stuck != is_silent:
                        self._explain(is_silent := is_stuck)
                    if not is_silent:
                        self._database.write_here(self._beat)

    def _explain(self, is_stuck: bool) -> None:
        cause = (
            f"{self._blocks.culprit} blocked its worker's event loop for over "
            f"{self._context.options.max_block:g} s (OUTLAST_MAX_BLOCK), so the worker gave up "
            "its runs."
        )
        if is_stuck:
            logging.getLogger("outlast").error("%s", cause)
        noted = cause if is_stuck else None
        self._database.write_here(lambda tx: leases.note_crash_cause(tx, self._id, noted))

    def _beat(self, tx: Tx) -> None:
        context = self._context
        # Others leave runs to a worker that offers their program. A pinned worker takes none.
        is_open = not self._pool.is_draining and context.options.folder is None
        offered = [*context.served] if is_open else []
        state = {
            "is_draining": self._pool.is_draining,
            "problems": context.problems.descriptions,
            "release": context.release,
        }
        if (version := leases.heartbeat(tx, self._id, offered, self._about | state)) > schema.HEAD:
            problem = f"A later release has upgraded it to {version}, so this worker only drains."
            context.problems.report(problems.SCHEMA, OutlastError("schema_too_new", problem))
            self._loop.call_soon_threadsafe(self._pool.drain)
        context.lease.note_beat()

"""Detects dead workers, and releases their runs."""

import logging
import os
import socket
import time
from collections.abc import Collection
from datetime import timedelta

from filelock import FileLock, Timeout

from outlast.core.contract import release
from outlast.core.errors import OutlastError
from outlast.core.ids import new_id
from outlast.engine.context import EngineContext
from outlast.engine.store import leases
from outlast.engine.store.leases import OtherWorker


class Heartbeat:
    """Shows that a worker is alive, in two ways.

    A heartbeat in the database is visible to every machine, but a worker counts as dead only after
    a whole lease without one. A file lock is visible to one machine only, but it is released as
    soon as the worker dies, so a restart on that machine does not have to wait.
    """

    def __init__(self, context: EngineContext) -> None:
        self.id = new_id("worker")
        self.foreign: set[str] = set()
        """Programs that only other workers have, whose runs are left to them."""
        self._context = context
        self._about = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "version": release(),
            "concurrency": context.options.concurrency,
            "started_at": context.clock.now(),
        }
        self._lock = self._lock_of(self.id)
        self._last_beat_at = self._listening_since = 0.0

    def start(self) -> None:
        self._context.locks.mkdir(parents=True, exist_ok=True)
        self._lock.acquire()

    async def beat(self, executing: Collection[str]) -> None:
        context = self._context
        mine = [f"{kind}:{name}" for kind, name in context.programs]
        offered = [] if context.options.folder else mine  # A host takes no other worker's runs.
        peers = await context.database.write(leases.heartbeat, self.id, offered, self._about)
        # After an outage or a pause every worker looks silent, so give them time to send a beat.
        if time.monotonic() - self._last_beat_at > context.options.lease / 2:
            self._listening_since = time.monotonic()
        self._last_beat_at = time.monotonic()
        dead = [peer.id for peer in peers if self._is_dead(peer)]
        self.foreign = {p for peer in peers if peer.id not in dead for p in peer.programs}
        self.foreign -= set(mine)
        await context.database.write(leases.recover, self.id, executing, dead, context.clock.now())
        for worker_id in dead:
            (context.locks / worker_id).unlink(missing_ok=True)

    async def stop(self) -> None:
        try:
            await self._context.database.write(leases.retire, self.id, self._context.clock.now())
            (self._context.locks / self.id).unlink(missing_ok=True)
        except OutlastError as error:
            logging.getLogger("outlast").warning("%s Its runs are free after the lease.", error)
        finally:
            self._lock.release()

    def _is_dead(self, peer: OtherWorker) -> bool:
        lease = self._context.options.lease
        listened = time.monotonic() - self._listening_since > lease / 2
        if listened and peer.silent_for > timedelta(seconds=lease):
            return True
        if not (self._context.locks / peer.id).exists():
            return False
        try:
            with self._lock_of(peer.id):
                return True
        except Timeout:
            return False

    def _lock_of(self, worker_id: str) -> FileLock:
        return FileLock(self._context.locks / worker_id, blocking=False, thread_local=False)

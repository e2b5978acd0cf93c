"""Finding dead workers, and queueing their runs again.

A heartbeat is visible to every machine, but only a whole lease without one proves anything. A file
lock is visible to one machine, but it is free as soon as its worker dies, so a restart does
not have to wait.
"""

import logging
from collections.abc import Callable
from datetime import timedelta

from filelock import FileLock, Timeout

from outlast.core.errors import OutlastError
from outlast.db.transaction import Tx
from outlast.engine.context import EngineContext
from outlast.engine.store import leases
from outlast.engine.store.leases import OtherWorker


class FailureDetector:
    def __init__(self, context: EngineContext, worker_id: str) -> None:
        self.foreign: set[str] = set()
        """The programs that only other workers have, whose runs are left to them."""
        self._context, self._id = context, worker_id
        self._lock = self._lock_of(worker_id)

    def enter(self) -> None:
        self._context.locks.mkdir(parents=True, exist_ok=True)
        self._lock.acquire()

    async def leave(self) -> None:
        try:
            await self._context.database.write(leases.retire, self._id, self._context.clock.now())
            (self._context.locks / self._id).unlink(missing_ok=True)
        except OutlastError as error:
            logging.getLogger("outlast").warning("%s Its runs are free after the lease.", error)
        finally:
            self._lock.release()

    async def recover(
        self,
        is_executing: Callable[[str], bool],
        patience: Callable[[str], int] = lambda worker_id: 1,
    ) -> None:
        """Free the runs of dead workers, and those of this worker that it is not executing.

        `patience` says for how many leases a worker may be silent.
        """
        context = self._context

        def recover(tx: Tx) -> tuple[list[OtherWorker], list[str], int]:
            peers = leases.other_workers(tx, self._id)
            dead = [peer.id for peer in peers if self._is_dead(peer, patience(peer.id))]
            freed = leases.recover(tx, self._id, is_executing, dead, context.clock.now())
            return [peer for peer in peers if peer.id not in dead], dead, freed

        living, dead, freed = await context.database.write(recover)
        own = {f"{kind}:{name}" for kind, name in context.programs}
        self.foreign = {program for peer in living for program in peer.programs} - own
        context.alerts.peers = [peer.id for peer in living if peer.programs]
        for worker_id in dead:
            (context.locks / worker_id).unlink(missing_ok=True)
        if dead or freed:
            context.announce()

    def _is_dead(self, peer: OtherWorker, patience: int) -> bool:
        lease = timedelta(seconds=self._context.options.lease)
        if self._context.lease.is_steady and peer.silent_for > patience * lease:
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

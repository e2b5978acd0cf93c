"""What decides which worker executes which run: the database, or Temporal.

A dispatcher is trusted only with liveness. A run executes only under a lease in the database, and
the lease's fence keeps it safe. So a dispatcher may deliver a run twice or late, and both kinds may
work on one database at once.
"""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, TypeVar

from outlast.db.transaction import Tx
from outlast.engine.context import EngineContext
from outlast.engine.executor_pool import ExecutorPool
from outlast.engine.failure_detector import FailureDetector
from outlast.engine.jobs import Jobs, Loop
from outlast.engine.store.claims import Eligibility

T = TypeVar("T")

Admit = Callable[[Tx, datetime], T]
"""Queues a run. It may instead find another run, or wake one."""


@dataclass(frozen=True)
class WorkerParts:
    """What a dispatcher uses of its process's worker."""

    id: str
    context: EngineContext
    pool: ExecutorPool
    detector: FailureDetector
    jobs: Jobs
    claiming: asyncio.Lock
    """Held from a claim until its runs have executors. Otherwise they would look abandoned."""

    @property
    def eligible(self) -> Eligibility:
        context = self.context
        # A deploy may have brought a program since the detector last looked.
        foreign = [*{*self.detector.foreign}.difference(context.served), *context.unserved]
        return Eligibility(foreign, context.options.folder, [*context.pinned_keys])


class Dispatcher(Protocol):
    name: str

    @property
    def reserved(self) -> int:
        """How many of the worker's slots are kept for runs that it is about to claim."""

    def opened(self) -> AbstractAsyncContextManager[None]:
        """Surrounds all other use, also in a process that has no worker."""

    async def admit(self, admit: Admit[T], run_id: str) -> T:
        """Commit an admission, and see to it that a worker begins the run."""

    async def start(self) -> list[Loop]:
        """Begin to give runs to the worker, and return the loops that it must keep running."""

    async def sweep(self) -> datetime | None:
        """Have the worker begin the runs that are due, and return when the next one will be."""

    async def finish(self) -> None:
        """Wait for the claims that are under way. The worker drains by now, so none follows."""


DispatcherFactory = Callable[[WorkerParts], Dispatcher]

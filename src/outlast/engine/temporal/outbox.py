"""Telling Temporal of the runs that are due.

Whoever has made a run due reads the outbox after that commit. Only the relay also reads it by the
clock, for timers and for what another process could not tell.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from datetime import datetime

from temporalio.client import Client
from temporalio.common import Priority

from outlast.core.errors import OutlastError
from outlast.core.ids import digest
from outlast.engine.context import wait_or_timeout
from outlast.engine.dispatcher import WorkerParts
from outlast.engine.jobs import cancel_all, start_all
from outlast.engine.run_watcher import POLL
from outlast.engine.store import dispatches
from outlast.engine.store.dispatches import Dispatch
from outlast.engine.temporal import workflows
from outlast.engine.temporal.connection import calling, connect
from outlast.engine.temporal.settings import TemporalSettings, activation_id
from outlast.engine.temporal.workflows import ACTIVATION, SIGNAL, Order

TELLING = "Telling Temporal of due runs"
RETRY_AFTER = 1.0
LAST_TRY = 2.0
"""The seconds that a process which is ending spends on the outbox. The relay does the rest."""


class Outbox:
    def __init__(self, worker: WorkerParts, settings: TemporalSettings) -> None:
        self.relays = 0
        """Above 0 while this process is the relay."""
        self._worker, self._context, self._settings = worker, worker.context, settings
        self._client: Client
        self._flushing = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        self._client = await connect(self._settings, self._worker.id, lazy=True)
        self._context.alerts.is_outbox_read = True
        tasks = start_all([self._keep_flushing()])
        try:
            yield
        finally:
            with contextlib.suppress(OutlastError, TimeoutError):
                async with asyncio.timeout(LAST_TRY):
                    await self.flush()
            await cancel_all(tasks)

    async def flush(self) -> datetime | None:
        """Tell Temporal of all that is due, and return when there will be more."""
        database, clock = self._context.database, self._context.clock
        async with self._flushing:
            while (next_at := await database.read(dispatches.next_at)) and next_at <= clock.now():
                if not (taken := await database.write(dispatches.take, clock.now())):
                    return next_at  # Another transaction has them locked.
                errors = await asyncio.gather(*map(self.tell, taken), return_exceptions=True)
                if failed := {run.id: e for run, e in zip(taken, errors, strict=True) if e}:
                    await database.write(dispatches.give_back, [*failed])
                    raise next(iter(failed.values()))
            return next_at

    def task_queue_of(self, run: Dispatch) -> str:
        if run.needs_no_code:
            return self._settings.for_any_worker
        return self._settings.task_queue_of(self._context.queue_of(run.kind, run.name))

    async def tell(self, run: Dispatch) -> None:
        """Start a run's activation or, if it is executing, signal its worker."""
        settings = self._settings
        if run.holder == self._worker.id:
            return await self.signal(run.id)
        if run.is_pinned:
            return None
        kind, task_queue = (
            (SIGNAL, settings.own(run.holder))
            if run.holder
            else (ACTIVATION, self.task_queue_of(run))
        )
        async with calling(settings):
            return await workflows.start(
                self._client,
                kind,
                Order(run.id, self._context.options.lease),
                id=activation_id(run.id, digest(str(run.wake_at), run.fence, task_queue)[:12]),
                task_queue=task_queue,
                # A fairness key has 64 bytes at most, and a tenant's name may have more.
                priority=Priority(run.rank + 1, digest(run.tenant)[:16]),
            )

    async def signal(self, run_id: str) -> None:
        async with self._worker.claiming:  # A run that is just being claimed has no executor yet.
            self._worker.pool.signal(run_id)

    async def _keep_flushing(self) -> None:
        context = self._context
        await context.alerts.due.wait()  # Until the code is deployed, no run's queue is known.
        while True:
            try:
                next_at = await self.flush()
            except Exception as error:
                context.problems.report(TELLING, error)
                await asyncio.sleep(RETRY_AFTER)
                continue
            context.problems.clear(TELLING)
            left = (next_at - context.clock.now()).total_seconds() if next_at else POLL
            pause = max(min(left, POLL), POLL / 10)
            await wait_or_timeout(context.alerts.due, pause if self.relays else None)

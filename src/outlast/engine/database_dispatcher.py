"""The default dispatcher: each worker finds due runs, and dead workers, in the database.

It polls, and notifications only wake it sooner. So a lost notification delays a run briefly, but
never loses it.
"""

import contextlib
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import TypeVar

from outlast.engine import problems
from outlast.engine.context import wait_or_timeout
from outlast.engine.dispatcher import Admit, WorkerParts
from outlast.engine.eager_start import EagerStarts
from outlast.engine.fair_claims import FairClaims
from outlast.engine.jobs import Loop
from outlast.engine.run_executor import RunExecutor
from outlast.engine.run_watcher import POLL
from outlast.engine.store import claims
from outlast.engine.store.claims import Claim
from outlast.engine.work_alerts import ALL, ONLY

T = TypeVar("T")


class DatabaseDispatcher:
    name = "database"

    def __init__(self, worker: WorkerParts) -> None:
        self._worker, self._context, self._pool = worker, worker.context, worker.pool
        self._fair = FairClaims(worker.context, worker.id)
        self._eager = EagerStarts(worker.context, self._launch)
        self._is_behind = True
        """Whether due runs may be waiting for this worker."""

    @property
    def reserved(self) -> int:
        return self._eager.in_flight

    def opened(self) -> AbstractAsyncContextManager[None]:
        return contextlib.nullcontext()

    async def admit(self, admit: Admit[T], run_id: str) -> T:
        """Begin the run at once, if this worker has room and no other run is waiting."""
        context, pool = self._context, self._pool
        has_room = self._fair.has_room(pool.active + self.reserved)
        if self._is_behind or pool.is_draining or not has_room:
            result = await context.database.write(admit, context.clock.now())
            context.announce()
            return result
        worker_id, eligible = self._worker.id, self._worker.eligible
        return await self._eager.admit(
            admit, lambda tx, now: claims.claim(tx, worker_id, eligible, 1, now), run_id
        )

    async def start(self) -> list[Loop]:
        jobs, beat = self._worker.jobs, self._context.options.beat
        await self.recover()
        await jobs.fire_schedules()
        await self.sweep()
        return [
            self._keep_claiming(),
            jobs.repeat("Finding dead workers", self.recover, beat, wait_first=True),
            *jobs.of_deployment(),
        ]

    async def sweep(self) -> datetime | None:
        context, alerts, pool = self._context, self._context.alerts, self._pool
        async with self._worker.claiming:
            must_relay, alerts.must_relay = alerts.must_relay, False
            eligible = self._worker.eligible
            due = await context.database.read(claims.due, eligible, context.clock.now())
            self._is_behind = due.claimable > 0
            for run_id in due.signalled:
                pool.signal(run_id)
            claimed, has_more = list[Claim](), False
            if due.claimable and not pool.is_draining:
                active = [e.claim for id, e in pool.executors.items() if id not in context.idle]
                claimed, has_more = await self._fair.claim(
                    eligible, due.claimable, active, self.reserved
                )
            for claim in claimed:
                self._launch(claim)
            self._is_behind = due.claimable > len(claimed)
            if has_more:
                alerts.due.set()
            if must_relay and context.notifier:
                for holder in set(due.signalled.values()) - {self._worker.id}:
                    context.notifier.send(ONLY + holder)
                if self._is_behind or due.has_others:
                    context.notifier.send(ALL)
            return due.next_at

    async def finish(self) -> None:
        await self._eager.finish()

    async def recover(self) -> None:
        async with self._worker.claiming:
            await self._worker.detector.recover(
                lambda id: id in self._eager.leased or id in self._pool.executors
            )

    async def _keep_claiming(self) -> None:
        context = self._context
        while True:
            is_notified = context.notifier is not None and context.notifier.is_listening
            pause = POLL * 4 if is_notified else POLL
            with context.problems.watching(problems.CLAIMING):
                if next_at := await self.sweep():
                    pause = min(pause, (next_at - context.clock.now()).total_seconds())
            await wait_or_timeout(context.alerts.due, pause)

    def _launch(self, claim: Claim) -> None:
        self._pool.launch(claim, self._on_exit)

    def _on_exit(self, executor: RunExecutor) -> None:
        is_wanted = self._is_behind or self._worker.claiming.locked()
        if is_wanted or not executor.writer.has_ended_alone:
            self._context.announce()

"""The worker finds runs that are due, and gives each an executor.

It polls the database, and notifications only wake it sooner. So a lost notification delays a run
briefly, but never loses it. Each background job has its own task, so that none can stop another.
"""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import TypeVar

from outlast.core.ids import new_id
from outlast.durable.runner import Runner
from outlast.engine import problems, retention, scheduler
from outlast.engine.context import EngineContext, wait_or_timeout
from outlast.engine.eager_start import Admit, EagerStarts
from outlast.engine.failure_detector import FailureDetector
from outlast.engine.fair_claims import FairClaims
from outlast.engine.heartbeat import Heartbeat
from outlast.engine.outcome_resolver import apply_resolved
from outlast.engine.run_executor import RunExecutor
from outlast.engine.run_watcher import POLL
from outlast.engine.store import claims, run_search
from outlast.engine.store.claims import Claim
from outlast.engine.store.commit import LeaseLost
from outlast.engine.work_alerts import ALL, ONLY

T = TypeVar("T")

HOUR = 3_600

log = logging.getLogger("outlast")


class Worker:
    def __init__(self, context: EngineContext, runner: Runner) -> None:
        self.id = new_id("worker")
        self.executors: dict[str, RunExecutor] = {}
        self._context, self._runner = context, runner
        self._heartbeat = Heartbeat(context, self.id, self._drain)
        self._detector = FailureDetector(context, self.id)
        self._fair = FairClaims(context, self.id)
        self._tasks: dict[RunExecutor, asyncio.Task[None]] = {}
        self._jobs: list[asyncio.Task[None]] = []
        self._claiming, self._firing = asyncio.Lock(), asyncio.Lock()
        self._stopping: asyncio.Task[None] | None = None
        self._eager = EagerStarts(context, self._launch)
        self._is_behind = True
        """Whether due runs may be waiting for this worker."""

    async def start(self) -> None:
        context, beat = self._context, self._heartbeat.interval
        self._detector.enter()
        await self._heartbeat.start()
        context.alerts.worker_id = self.id
        await self._recover()
        await self.sweep()
        jobs = [
            self._keep_claiming(),
            self._repeat("Finding dead workers", self._recover, beat, wait_first=True),
            self._repeat("Firing schedules", self._fire_schedules, 1, wait_first=True),
            self._repeat("Applying resolved outcomes", self._apply_resolved, beat),
            self._repeat("Indexing runs for search", self._index_runs, 60, wait_first=True),
            *(self._repeat(name, job, beat) for name, job in context.hooks.often.items()),
            *(
                self._repeat(name, job, HOUR)
                for name, job in retention.hourly_jobs(context).items()
            ),
        ]
        self._jobs = [asyncio.create_task(job, context=contextvars.Context()) for job in jobs]

    async def stop(self) -> None:
        """Stop after the grace period. A step that is still running then records no outcome."""
        self._stopping = self._stopping or asyncio.create_task(self._stop())
        await asyncio.shield(self._stopping)

    @property
    def active(self) -> int:
        """How many concurrency slots are taken."""
        idle = sum(run_id in self.executors for run_id in self._context.idle)
        return len(self.executors) - idle + self._eager.in_flight

    async def admit(self, admit: Admit[T], run_id: str) -> T:
        """Queue a run, and begin it at once if this worker has room and no run is waiting."""
        context = self._context
        if self._is_behind or self._heartbeat.is_draining or not self._fair.has_room(self.active):
            result = await context.database.write(admit, context.clock.now())
            context.announce()
            return result
        eligible = self._eligible
        return await self._eager.admit(
            admit, lambda tx, now: claims.claim(tx, self.id, eligible, 1, now), run_id
        )

    async def sweep(self) -> datetime | None:
        """Fire schedules and start runs now, and return when the next run will be due."""
        await self._fire_schedules()
        return await self._claim()

    @property
    def _eligible(self) -> claims.Eligibility:
        context = self._context
        foreign, folder = [*self._detector.foreign], context.options.folder
        return claims.Eligibility(foreign, folder, [*context.pinned_keys])

    def _drain(self) -> None:
        self._heartbeat.is_draining = True
        for executor in self._tasks:
            executor.drain()

    async def _stop(self) -> None:
        context, grace = self._context, self._context.options.grace
        async with self._claiming:
            self._drain()
        await self._eager.finish()
        if self._tasks:
            log.info("Steps in flight get %g s to finish.", grace)
            await asyncio.wait(self._tasks.values(), timeout=grace)
        context.alerts.worker_id = None
        for task in (tasks := [*self._tasks.values(), *self._jobs]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._heartbeat.stop()
        await self._detector.leave()
        context.announce()

    async def _keep_claiming(self) -> None:
        context = self._context
        while True:
            is_notified = context.notifier is not None and context.notifier.is_listening
            pause = POLL * 4 if is_notified else POLL
            with context.problems.watching(problems.CLAIMING):
                if next_at := await self._claim():
                    pause = min(pause, (next_at - context.clock.now()).total_seconds())
            await wait_or_timeout(context.alerts.due, pause)

    async def _repeat(
        self,
        name: str,
        job: Callable[[], Awaitable[object]],
        seconds: float,
        *,
        wait_first: bool = False,
    ) -> None:
        await asyncio.sleep(seconds if wait_first else 0)
        while True:
            with self._context.problems.watching(name):
                if not self._heartbeat.is_draining:
                    await job()
            await asyncio.sleep(seconds)

    async def _recover(self) -> None:
        async with self._claiming:  # Or a run that is just being claimed would look abandoned.
            await self._detector.recover(
                lambda id: id in self._eager.leased or id in self.executors
            )

    async def _fire_schedules(self) -> None:
        if self._context.options.folder is None:
            async with self._firing:
                await scheduler.fire_schedules(self._context, self._detector.foreign)

    async def _index_runs(self) -> None:
        while await self._context.database.write(run_search.index_some, self._context.clock.now()):  # noqa: ASYNC110
            await asyncio.sleep(0.1)  # So that the runs' own commits get their turn.

    async def _apply_resolved(self) -> None:
        await apply_resolved(self._context, self._detector.foreign)

    async def _claim(self) -> datetime | None:
        context, alerts = self._context, self._context.alerts
        async with self._claiming:
            must_relay, alerts.must_relay = alerts.must_relay, False
            eligible = self._eligible
            due = await context.database.read(claims.due, eligible, context.clock.now())
            self._is_behind = due.claimable > 0
            for run_id in due.signalled.keys() & self.executors.keys():
                self.executors[run_id].wakeups.signal()
            claimed, has_more = list[Claim](), False
            if due.claimable and not self._heartbeat.is_draining:
                active = [e.claim for id, e in self.executors.items() if id not in context.idle]
                claimed, has_more = await self._fair.claim(
                    eligible, due.claimable, active, self._eager.in_flight
                )
            for claim in claimed:
                self._launch(claim)
            self._is_behind = due.claimable > len(claimed)
            if has_more:
                alerts.due.set()
            if must_relay and context.notifier:
                for holder in set(due.signalled.values()) - {self.id}:
                    context.notifier.send(ONLY + holder)
                if self._is_behind or due.has_others:
                    context.notifier.send(ALL)
            return due.next_at

    def _launch(self, claim: Claim) -> None:
        # Any earlier executor of this run is exiting, or cannot write because its fence is stale.
        executor = self.executors[claim.id] = RunExecutor(self._context, self._runner, claim)
        self._context.executing[claim.id] = executor.wakeups.wake
        if self._heartbeat.is_draining:
            executor.drain()
        self._tasks[executor] = task = asyncio.create_task(
            self._execute(claim.id, executor), context=contextvars.Context()
        )
        task.add_done_callback(lambda _: self._tasks.pop(executor))

    async def _execute(self, run_id: str, executor: RunExecutor) -> None:
        about, has_lost_lease = {"run_id": run_id}, False
        try:
            await executor.execute()
        except LeaseLost:
            has_lost_lease = True
            log.warning(
                "The run %s has gone to another worker, as this one was silent.",
                run_id,
                extra=about,
            )
        except Exception:
            log.exception(
                "Executing the run %s failed. It will be picked up again.", run_id, extra=about
            )
        finally:
            if self.executors.get(run_id) is executor:
                del self.executors[run_id], self._context.executing[run_id]
            self._context.watcher.notify(run_id)
            if self._is_behind or self._claiming.locked() or not executor.writer.has_ended_alone:
                self._context.announce()
            await executor.close(has_lost_lease=has_lost_lease)

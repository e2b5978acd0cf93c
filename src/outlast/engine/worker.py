"""The worker finds runs that are due, and gives each an executor.

It polls the database, and notifications only wake it sooner. So a lost notification delays a run
briefly, but never loses it.
"""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable
from datetime import datetime

from outlast.core.durations import later
from outlast.core.errors import OutlastError
from outlast.durable.runner import Runner
from outlast.engine import retention, scheduler
from outlast.engine.context import POLL, EngineContext, wait_or_timeout
from outlast.engine.heartbeat import Heartbeat
from outlast.engine.run_executor import RunExecutor
from outlast.engine.store import leases
from outlast.engine.store.commit import LeaseLost
from outlast.engine.store.leases import Claim

HEARTBEAT = 5.0

log = logging.getLogger("outlast")


class Worker:
    def __init__(self, context: EngineContext, runner: Runner) -> None:
        self.executors: dict[str, RunExecutor] = {}
        self._context, self._runner = context, runner
        self._heartbeat = Heartbeat(context)
        self._tasks: dict[RunExecutor, asyncio.Task[None]] = {}
        self._serving: asyncio.Task[None] | None = None
        self._stopping = False
        self._sweeping = asyncio.Lock()
        self._last_run_at: dict[str, datetime] = {}
        self._housekeeping: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._heartbeat.start()
        await self.sweep()
        self._serving = asyncio.create_task(self._serve(), context=contextvars.Context())
        self._housekeeping = asyncio.create_task(retention.housekeeping_loop(self._context))

    async def stop(self) -> None:
        """Stop after the grace period. A step that is still running then records no outcome."""
        if self._stopping:
            return
        self._stopping = True
        self._context.work_due.set()
        if self._serving and self._housekeeping:
            self._housekeeping.cancel()
            await asyncio.wait([self._serving, self._housekeeping])
        for executor in self._tasks:
            executor.drain()
        if self._tasks:
            log.info("Steps in flight get %g s to finish.", self._context.options.grace)
            await asyncio.wait(self._tasks.values(), timeout=self._context.options.grace)
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        await self._heartbeat.stop()

    @property
    def active(self) -> int:
        """How many concurrency slots are taken."""
        return len(self.executors.keys() - self._context.idle.keys())

    async def sweep(self) -> datetime | None:
        """Start the runs that are due, and return when the next run will be due."""
        context = self._context
        async with self._sweeping:
            beat = min(context.options.lease / 6, HEARTBEAT)
            await self._every(beat, "beat", lambda: self._heartbeat.beat(list(self.executors)))
            if context.options.folder is None:
                await self._every(
                    1,
                    "schedules",
                    lambda: scheduler.fire_schedules(context, self._heartbeat.foreign),
                )
            due = await context.database.read(
                leases.due,
                self._heartbeat.id,
                context.clock.now(),
                limit=max(context.options.concurrency - self.active, 0),
                foreign=self._heartbeat.foreign,
                folder=context.options.folder,
                pinned_keys=[*context.pinned_keys],
                suspects=not any(
                    executor.crashes >= leases.SUSPECT for executor in self.executors.values()
                ),
            )
            for run_id in due.signalled:
                if executor := self.executors.get(run_id):
                    executor.wakeups.signal()
            if due.unclaimed:
                claims = await context.database.write(
                    leases.claim, self._heartbeat.id, due.unclaimed, context.clock.now()
                )
                for claim in claims:
                    self._launch(claim)
            return due.next_at

    async def _serve(self) -> None:
        context, trouble = self._context, None
        while not self._stopping:
            pause = POLL
            try:
                if next_at := await self.sweep():
                    pause = min(POLL, (next_at - context.clock.now()).total_seconds())
                trouble = None
            except Exception as error:
                if type(error) is not trouble:
                    expected = isinstance(error, OutlastError)
                    log.error("%s The worker keeps trying.", error, exc_info=not expected)
                trouble = type(error)
            await wait_or_timeout(context.work_due, pause)

    async def _every(self, seconds: float, name: str, task: Callable[[], Awaitable[None]]) -> None:
        now = self._context.clock.now()
        last = self._last_run_at.get(name)
        if last is None or not last <= now < later(last, seconds):
            await task()
            self._last_run_at[name] = now

    def _launch(self, claim: Claim) -> None:
        # Any earlier executor of this run is exiting, or cannot write because its fence is stale.
        executor = self.executors[claim.run_id] = RunExecutor(self._context, self._runner, claim)
        self._tasks[executor] = asyncio.create_task(
            self._execute(claim.run_id, executor), context=contextvars.Context()
        )

    async def _execute(self, run_id: str, executor: RunExecutor) -> None:
        try:
            await executor.execute()
        except LeaseLost:
            log.warning(
                "The run %s has gone to another worker, as this one was silent.",
                run_id,
                extra={"run_id": run_id},
            )
        except Exception:
            log.exception(
                "Executing the run %s failed. It will be picked up again.",
                run_id,
                extra={"run_id": run_id},
            )
        finally:
            del self._tasks[executor]
            if self.executors.get(run_id) is executor:
                del self.executors[run_id]
            self._context.announce(run_id)
            self._context.announce()

"""The worker executes the runs that its dispatcher gives it, and shows that it is alive."""

import asyncio
from datetime import datetime

from outlast.core.ids import new_id
from outlast.durable.runner import Runner
from outlast.engine.context import EngineContext
from outlast.engine.dispatcher import DispatcherFactory, WorkerParts
from outlast.engine.executor_pool import ExecutorPool
from outlast.engine.failure_detector import FailureDetector
from outlast.engine.heartbeat import Heartbeat
from outlast.engine.jobs import Jobs, cancel_all, start_all
from outlast.engine.run_executor import RunExecutor
from outlast.engine.store.claims import Claim


class Worker:
    def __init__(
        self, context: EngineContext, runner: Runner, new_dispatcher: DispatcherFactory
    ) -> None:
        self.id = new_id("worker")
        self._context = context
        self._pool = pool = ExecutorPool(context, runner)
        self._detector = detector = FailureDetector(context, self.id)
        self._jobs = Jobs(context, lambda: detector.foreign, lambda: pool.is_draining)
        self._claiming = asyncio.Lock()
        self.executors = pool.executors
        self.dispatcher = new_dispatcher(
            WorkerParts(self.id, context, pool, detector, self._jobs, self._claiming)
        )
        self._heartbeat = Heartbeat(context, self.id, pool, self.dispatcher.name)
        self._tasks: list[asyncio.Task[None]] = []
        self._stopping: asyncio.Task[None] | None = None

    @property
    def active(self) -> int:
        """How many concurrency slots are taken."""
        return self._pool.active + self.dispatcher.reserved

    async def start(self) -> None:
        self._detector.enter()
        await self._heartbeat.start()
        self._context.alerts.worker_id = self.id
        self._tasks = start_all([*await self.dispatcher.start(), *self._jobs.of_process()])

    async def show_deploy(self) -> None:
        """Tell the others what this worker now runs, ahead of its next heartbeat."""
        if self._tasks and not self._stopping:
            await self._heartbeat.beat_now()

    async def sweep(self) -> datetime | None:
        """Fire schedules and start runs now, and return when the next run will be due."""
        await self._jobs.fire_schedules()
        return await self.dispatcher.sweep()

    async def execute(self, claim: Claim) -> bool:
        """Execute a run that another process's worker holds. Return whether that has failed."""
        left = asyncio.Future[RunExecutor]()
        self._pool.launch(claim, left.set_result)
        return (await asyncio.shield(left)).has_failed

    async def stop(self) -> None:
        """Stop after the grace period. A step that is still running then records no outcome."""
        self._stopping = self._stopping or asyncio.create_task(self._stop())
        await asyncio.shield(self._stopping)

    async def _stop(self) -> None:
        async with self._claiming:
            self._pool.drain()
        await self.dispatcher.finish()
        await self._pool.finish()
        self._context.alerts.worker_id = None
        await cancel_all(self._tasks)
        await self._heartbeat.stop()
        await self._detector.leave()
        self._context.announce()

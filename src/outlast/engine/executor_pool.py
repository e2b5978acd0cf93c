"""The runs that a worker is executing, each with its executor and its task."""

import asyncio
import contextvars
import logging
from collections.abc import Callable

from outlast.durable.runner import Runner
from outlast.engine.context import EngineContext
from outlast.engine.run_executor import RunExecutor
from outlast.engine.store.claims import Claim
from outlast.engine.store.commit import LeaseLost

OnExit = Callable[[RunExecutor], None]

log = logging.getLogger("outlast")


class ExecutorPool:
    def __init__(self, context: EngineContext, runner: Runner) -> None:
        self.executors: dict[str, RunExecutor] = {}
        self.is_draining = False
        self._context, self._runner = context, runner
        self._tasks: dict[RunExecutor, asyncio.Task[None]] = {}

    @property
    def active(self) -> int:
        """How many concurrency slots are taken. Any thread may ask."""
        idle = sum(run_id in self.executors for run_id in [*self._context.idle])
        return len(self.executors) - idle

    def launch(self, claim: Claim, on_exit: OnExit) -> None:
        """`on_exit` is called when the run has left this worker, or its executor has failed."""
        # Any earlier executor of this run is exiting, or cannot write because its fence is stale.
        executor = self.executors[claim.id] = RunExecutor(self._context, self._runner, claim)
        self._context.executing[claim.id] = executor.wakeups.wake
        if self.is_draining:
            executor.drain()
        self._tasks[executor] = task = asyncio.create_task(
            self._execute(executor, on_exit), context=contextvars.Context()
        )
        task.add_done_callback(lambda _: self._tasks.pop(executor))

    def signal(self, run_id: str) -> None:
        """Have a run fetch its signals, if it executes here."""
        if executor := self.executors.get(run_id):
            executor.wakeups.signal()

    def drain(self) -> None:
        self.is_draining = True
        for executor in self._tasks:
            executor.drain()

    async def finish(self) -> None:
        """Wait for the grace period at most. A step that still runs then records no outcome."""
        if self._tasks:
            log.info("Steps in flight get %g s to finish.", grace := self._context.options.grace)
            await asyncio.wait(self._tasks.values(), timeout=grace)
        for task in (tasks := [*self._tasks.values()]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _execute(self, executor: RunExecutor, on_exit: OnExit) -> None:
        run_id, has_lost_lease = executor.claim.id, False
        about = {"run_id": run_id}
        try:
            await executor.execute()
        except LeaseLost:
            has_lost_lease = True
            problem = "The run %s has gone to another worker, as this one was silent."
            log.warning(problem, run_id, extra=about)
        except Exception:
            executor.has_failed = True
            problem = "Executing the run %s failed. It will be picked up again."
            log.exception(problem, run_id, extra=about)
        finally:
            if self.executors.get(run_id) is executor:
                del self.executors[run_id]
                self._context.executing.pop(run_id, None)
            self._context.watcher.notify(run_id)
            on_exit(executor)
            await executor.close(has_lost_lease=has_lost_lease)

"""A worker's background jobs. Each has its own task, so that none can stop another."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable
from typing import Any

from outlast.engine import retention, scheduler
from outlast.engine.context import EngineContext
from outlast.engine.outcome_resolver import apply_resolved
from outlast.engine.store import run_search

HOUR = 3_600

Loop = Coroutine[Any, Any, None]


class Jobs:
    def __init__(
        self,
        context: EngineContext,
        foreign: Callable[[], Collection[str]],
        is_draining: Callable[[], bool],
    ) -> None:
        """`foreign` gives the programs that only other workers have."""
        self._context, self._foreign, self._is_draining = context, foreign, is_draining
        self._firing = asyncio.Lock()

    def of_process(self) -> list[Loop]:
        """The jobs that every worker does."""
        context, beat = self._context, self._context.options.beat
        return [
            *(self.repeat(name, job, beat) for name, job in context.hooks.often.items()),
            *(self.repeat(name, job, HOUR) for name, job in retention.hourly_jobs(context).items()),
        ]

    def of_deployment(self) -> list[Loop]:
        """The jobs that poll the database. One worker is enough for them, and more do no harm."""
        beat = self._context.options.beat
        return [
            self.repeat("Firing schedules", self.fire_schedules, 1, wait_first=True),
            self.repeat("Applying resolved outcomes", self.apply_resolved, beat),
            self.repeat("Indexing runs for search", self._index_runs, 60, wait_first=True),
            *(self.repeat(name, job, beat) for name, job in self._context.hooks.polls.items()),
        ]

    async def repeat(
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
                if not self._is_draining():
                    await job()
            await asyncio.sleep(seconds)

    async def fire_schedules(self) -> None:
        if self._context.options.folder is None:
            async with self._firing:
                await scheduler.fire_schedules(self._context, self._foreign())

    async def apply_resolved(self) -> None:
        await apply_resolved(self._context, self._foreign())

    async def _index_runs(self) -> None:
        write, clock = self._context.database.write, self._context.clock
        while await write(run_search.index_some, clock.now()):  # noqa: ASYNC110
            await asyncio.sleep(0.1)  # So that the runs' own commits get their turn.


def start_all(loops: Iterable[Loop]) -> list[asyncio.Task[None]]:
    return [asyncio.create_task(loop, context=contextvars.Context()) for loop in loops]


async def cancel_all(tasks: Collection[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)

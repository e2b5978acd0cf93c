"""Keeps the code of recently suspended runs in memory, so that waking one needs no replay.

The journal stays the truth. An instance catches up with whatever was appended since, and is
dropped if the journal was replaced or the code was deployed anew.
"""

import asyncio
import time
from dataclasses import dataclass
from weakref import WeakValueDictionary

from outlast.durable.instance import WorkflowInstance
from outlast.durable.loop import between_tasks
from outlast.engine.wait_tracker import WaitTracker

KEPT_FOR = 900.0
"""Seconds. A run that waits for longer holds no memory."""


@dataclass
class CachedRun:
    instance: WorkflowInstance
    release: str | None
    """That of the instance's code, which a deploy may since have replaced."""
    rewrites: int
    position: int
    """How many entries of the journal it has seen."""
    waits: WaitTracker | None = None
    """Its open waits at that position, if it was executed here."""
    kept_at: float = 0.0


class InstanceCache:
    def __init__(self, size: int) -> None:
        self.executing: dict[str, WorkflowInstance] = {}
        """The instances that executors have. Others may only read them."""
        self._size = size
        self._runs: dict[str, CachedRun] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def lock(self, run_id: str) -> asyncio.Lock:
        """Hold it while borrowing a run, or its executor would miss it and replay."""
        return self._locks.setdefault(run_id, asyncio.Lock())

    def take(self, run_id: str) -> CachedRun | None:
        return self._runs.pop(run_id, None)

    async def keep(self, run: CachedRun) -> None:
        run_id, run.kept_at = run.instance.origin.run_id, time.monotonic()
        evicted = [replaced] if (replaced := self.take(run_id)) else []
        self._runs[run_id] = run
        while len(self._runs) > self._size:
            evicted.append(self._runs.pop(next(iter(self._runs))))
        await _close(evicted)

    async def keep_evicting(self) -> None:
        while True:
            await asyncio.sleep(60)
            await self.evict(KEPT_FOR)

    async def evict(self, older_than: float) -> None:
        now = time.monotonic()
        old = [id for id, run in self._runs.items() if now - run.kept_at >= older_than]
        await _close([self._runs.pop(id) for id in old])


async def _close(runs: list[CachedRun]) -> None:
    for run in runs:
        await between_tasks(run.instance.close)

"""`runtime.monitor`: what operators see of the workers, the backlog and the audit log."""

from collections import Counter
from datetime import timedelta

from outlast.core.pages import Page
from outlast.db import audit
from outlast.db.audit import AuditEntry
from outlast.db.paging import PAGE
from outlast.engine.engine import Engine
from outlast.engine.store import (
    diagnostics,
    stats,
    unknown_outcomes,
    waits,
)
from outlast.engine.store.diagnostics import Diagnosis
from outlast.engine.store.stats import WorkerInfo


class Monitor:
    """Read-only queries about the health of a deployment."""

    def __init__(self, engine: Engine) -> None:
        self._clock = engine.context.clock
        self._read = engine.context.database.read
        self._lease = timedelta(seconds=engine.context.options.lease)

    async def diagnose(self, run_id: str) -> Diagnosis:
        return await self._read(diagnostics.diagnose, run_id, self._lease, self._clock.now())

    async def has_worker(self) -> bool:
        return await self._read(diagnostics.has_worker, self._lease)

    async def workers(self) -> list[WorkerInfo]:
        return await self._read(stats.workers, self._lease)

    async def backlog(self) -> Counter[str]:
        """Count the unfinished runs by status."""
        return await self._read(stats.unfinished_runs)

    async def audit(
        self,
        *,
        actor: str | None = None,
        action: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[AuditEntry]:
        return await self._read(audit.search, actor, action, cursor, limit)

    async def inbox_size(self, at_most: int) -> int:
        counts = (waits.count_for_people, unknown_outcomes.count_open)
        return await self._read(
            lambda tx: min(sum(count(tx, at_most) for count in counts), at_most)
        )

"""`runtime.monitor`: what operators see of the workers, the backlog and the audit log."""

import asyncio
import contextlib
from collections import Counter
from datetime import timedelta

from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.db import audit, schema
from outlast.db.audit import AuditEntry
from outlast.db.paging import PAGE
from outlast.durable.instance import WorkflowInstance
from outlast.engine.engine import Engine
from outlast.engine.loaded_run import look_at
from outlast.engine.store import diagnostics, stats
from outlast.engine.store.diagnostics import Diagnosis
from outlast.engine.store.stats import Delays, QueueLoad, WorkerInfo

READY_WITHIN = 3.0


class Monitor:
    """Read-only queries about the health of a deployment."""

    def __init__(self, engine: Engine) -> None:
        self._context, self._clock = engine.context, engine.context.clock
        self._read = engine.context.database.read
        self._lease = timedelta(seconds=engine.context.options.lease)

    async def diagnose(self, run_id: str) -> Diagnosis:
        queue_of, now = self._context.queue_of, self._clock.now()
        return await self._read(diagnostics.diagnose, run_id, self._lease, queue_of, now)

    async def require_ready(self) -> None:
        try:
            version = await asyncio.wait_for(self._read(stats.probe), READY_WITHIN)
        except (OutlastError, TimeoutError):
            raise OutlastError("not_ready", "The database does not answer.") from None
        if version > schema.HEAD:
            raise OutlastError("not_ready", "A later release has upgraded the database.")
        if failing := self._context.problems.vital:  # The log has the details.
            raise OutlastError("not_ready", f"The worker cannot work. {failing[0]} fails.")

    async def has_worker(self) -> bool:
        return await self._read(diagnostics.has_worker, self._lease)

    async def workers(self) -> list[WorkerInfo]:
        return await self._read(stats.workers, self._lease)

    async def backlog(self) -> Counter[str]:
        """Count the unfinished runs by status."""
        return await self._read(stats.unfinished_runs)

    async def open_waits(self) -> Counter[str]:
        """Count the open waits by kind."""
        return await self._read(stats.open_waits)

    async def loads(self) -> dict[str, QueueLoad]:
        """By queue. Each that the code names is there, so that an idle one reads as 0."""
        idle = {each.policy.queue: QueueLoad() for each in self._context.programs.values()}
        return idle | await self._read(stats.loads, self._context.queue_of, self._clock.now())

    async def delays(self) -> Delays:
        return await self._read(stats.delays)

    async def audit(
        self,
        *,
        actor: str | None = None,
        action: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[AuditEntry]:
        return await self._read(audit.search, actor, action, cursor, limit)

    async def inputs_of_running_steps(self, run_id: str) -> dict[str, Json]:
        """By step id. The journal has them only at the steps' ends, so this asks the run's code."""

        def find(instance: WorkflowInstance) -> dict[str, Json]:
            return {id: command.call.input for id, command in instance.pending.items()}

        with contextlib.suppress(OutlastError):  # This process has other code than the worker.
            return await look_at(self._context, run_id, find) or {}
        return {}

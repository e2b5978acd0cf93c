"""`runtime.queues`: pausing a workflow, and cancelling or retrying many runs."""

import builtins
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime
from typing import Literal

from pydantic import AwareDatetime, ConfigDict, ValidationError

from outlast.core.codec import Record
from outlast.core.errors import OutlastError, explain
from outlast.db.transaction import Tx
from outlast.engine.engine import Engine
from outlast.engine.store import queues, runs
from outlast.engine.store.queues import QueueInfo
from outlast.engine.tables import runs as table

BATCH = 200
MAX_REPORTED = 100


class RunFilter(Record):
    """Which root runs are meant. At least one field must be given."""

    model_config = ConfigDict(extra="forbid")

    name: str | None = None
    status: Literal["queued", "running", "waiting", "blocked", "failed"] | None = None
    tenant: str | None = None
    user: str | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None


class BulkResult(Record):
    """What an operation on many runs has done, or would do."""

    runs: int
    dry_run: bool
    refused: int = 0
    reasons: dict[str, str] = {}
    """Why each of the first 100 of those runs was left as it is."""


class Queues:
    """Operates on all the runs of a workflow, or on those that match a filter."""

    def __init__(self, engine: Engine, workflows: Callable[[], builtins.list[str]]) -> None:
        self._engine, self._workflows = engine, workflows
        self._context, self._database = engine.context, engine.context.database

    async def list(self) -> builtins.list[QueueInfo]:
        """Count each workflow's unfinished runs."""
        return await self._database.read(queues.every, self._workflows())

    async def pause(self, workflow: str) -> QueueInfo:
        """Let no more runs of a workflow begin. They can still be started, and wait in order."""
        self._engine.find("workflow", workflow)
        return await self._set_paused(workflow, True)

    async def resume(self, workflow: str) -> QueueInfo:
        """End a pause."""
        if workflow not in [each.name for each in await self.list()]:
            self._engine.find("workflow", workflow)
        return await self._set_paused(workflow, False)

    async def cancel(self, *, dry_run: bool = False, **filter: object) -> BulkResult:
        """Cancel the unfinished root runs that match, with their children.

        Args:
            dry_run: Only count them.
            filter: Any of `name`, `status`, `tenant`, `user`, `since` and `until`.
        """

        def cancel(tx: Tx, ids: builtins.list[str], now: datetime) -> None:
            for id in ids:
                if not runs.get(tx, id, for_update=True).finished:
                    runs.cancel(tx, id, now)

        count, going_on = 0, runs.unfinished & table.c.cancelled_at.is_(None) & runs.top_level
        async for ids in self._matching(filter, going_on):
            count += len(ids)
            if not dry_run:
                await self._database.write(cancel, ids, self._context.clock.now())
                self._context.announce()
        return BulkResult(runs=count, dry_run=dry_run)

    async def retry(self, *, dry_run: bool = False, **filter: object) -> BulkResult:
        """Retry the failed and blocked root runs that match. The arguments are as for `cancel`.

        A run whose retry could repeat an effect is left as it is, and reported.
        """
        stopped = table.c.status.in_(("failed", "blocked")) & runs.top_level
        return await self.apply(self._engine.retry, stopped, filter, dry_run=dry_run)

    async def apply(
        self,
        operation: Callable[[str], Awaitable[object]],
        state: runs.Condition,
        filter: dict[str, object],
        *,
        dry_run: bool,
    ) -> BulkResult:
        """Internal: do something to each run that matches, and report those that refuse it."""
        count, reasons = 0, dict[str, str]()
        async for ids in self._matching(filter, state):
            count += len(ids)
            for id in () if dry_run else ids:
                try:
                    await operation(id)
                except OutlastError as error:
                    if error.code.startswith("database_"):
                        raise
                    reasons[id] = error.message
        shown = dict([*reasons.items()][:MAX_REPORTED])
        return BulkResult(
            runs=count - len(reasons), dry_run=dry_run, refused=len(reasons), reasons=shown
        )

    async def _set_paused(self, workflow: str, is_paused: bool) -> QueueInfo:
        await self._database.write(queues.set_paused, workflow, is_paused)
        self._context.announce()
        found = await self._database.read(queues.every, [workflow])
        return next(each for each in found if each.name == workflow)

    async def _matching(
        self, given: dict[str, object], state: runs.Condition
    ) -> AsyncIterator[builtins.list[str]]:
        """Yield ids, the newest first, so that a cancelled run frees no place for the next."""
        try:
            filter = RunFilter.model_validate(given)
        except ValidationError as error:
            raise OutlastError(
                "request_invalid", f"The filter is invalid: {explain(error)}"
            ) from None
        if filter == RunFilter():
            raise OutlastError("request_invalid", "Give a filter, such as a name or a status.")
        equal = filter.model_dump(include={"name", "status", "tenant"}) | {"user_id": filter.user}
        conditions = [state, runs.created(filter.since, filter.until)]
        cursor = None
        while cursor != "":
            page = await self._database.read(runs.search, equal, conditions, cursor, BATCH)
            yield [run.id for run in page.data]
            cursor = page.next_cursor or ""

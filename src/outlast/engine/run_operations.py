"""`runtime.runs`: reading, following and operating runs."""

import builtins
from collections.abc import AsyncGenerator, Callable, Collection
from datetime import datetime, timedelta

from outlast.core.codec import Json
from outlast.core.durations import Duration, seconds
from outlast.core.errors import OutlastError
from outlast.core.events import Event
from outlast.core.journal import History
from outlast.core.pages import Page
from outlast.core.runs import Run, RunKind, RunStatus
from outlast.core.timeline import StepRow, timeline
from outlast.db.paging import MAX_PAGE, PAGE
from outlast.engine import retention, wait_resolver
from outlast.engine.engine import Engine
from outlast.engine.store import journal, runs, stop_conditions, waits

_CENTURY = 100 * 365 * 86_400


class Runs:
    def __init__(
        self, engine: Engine, internal: Callable[[], Collection[tuple[RunKind, str]]]
    ) -> None:
        self._internal = internal
        self._engine = engine
        self._context = engine.context
        self._read = engine.context.database.read

    async def get(self, run_id: str) -> Run:
        return await self._read(runs.get, run_id)

    async def list(
        self,
        *,
        status: RunStatus | None = None,
        kind: RunKind | None = None,
        name: str | None = None,
        session_id: str | None = None,
        parent_id: str | None = None,
        key_id: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        search: str = "",
        children: bool = True,
        internal: bool = True,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[Run]:
        """The newest first. `search` looks in the id, name, session, input and error."""
        equal = {"status": status, "kind": kind, "name": name}
        equal |= {"session_id": session_id, "parent_id": parent_id, "key_id": key_id}
        conditions = [runs.created(since, until), runs.mentioning(search)]
        conditions += [] if children else [runs.top_level]
        conditions += [] if internal else [runs.other_than(self._internal())]
        return await self._read(runs.search, equal, conditions, cursor, limit)

    async def steps(self, run_id: str) -> builtins.list[StepRow]:
        return timeline((await self.export(run_id)).journal)

    async def export(self, run_id: str) -> History:
        """All that is needed to replay the run elsewhere."""
        return await self._read(journal.history, run_id, self._context.clock.now())

    def events(self, run_id: str, *, after: int = 0, follow: bool = True) -> AsyncGenerator[Event]:
        """The events after a `seq`: up to the run's end, or without `follow` up to now."""
        until = stop_conditions.finished if follow else stop_conditions.exists
        return self._engine.follow(run_id, after, until)

    async def settle(self, run_id: str) -> Run:
        """Wait until the run has ended, is blocked, or waits for a person, a hook or a sleep."""
        return await self._engine.until(stop_conditions.resting, run_id)

    async def result(self, run_id: str) -> Json:
        """Wait for the run's output. Raises OutlastError if it fails, blocks or is cancelled."""
        return (await self._engine.until(stop_conditions.stopped, run_id)).result()

    async def cancel(self, run_id: str) -> Run:
        """Ask the run and its children to stop. Their bodies may first clean up."""
        return await self._engine.cancel(run_id)

    async def retry(self, run_id: str, *, may_repeat: bool = False) -> Run:
        """Go on from where the run failed, is blocked or is held.

        Args:
            may_repeat: Even if that repeats a `once` step whose outcome is unknown.
        """
        return await self._engine.retry(run_id, may_repeat=may_repeat)

    async def fork(self, run_id: str, *, step: int) -> Run:
        """Start a new run that keeps the results before this step, counted from 1."""
        return await self._engine.fork(run_id, step)

    async def wake(self, run_id: str, *, by: str | None = None) -> Run:
        """End the run's sleeps now."""
        run = await self.get(run_id)
        equal = {"status": "pending", "kind": "timer", "run_id": run_id}
        sleeps = (await self._read(waits.search, equal, limit=MAX_PAGE)).data
        if not sleeps:
            problem = f"The run {run_id} is {run.status}, and has no sleep to end."
            raise OutlastError("run_state_conflict", problem)
        for sleep in sleeps:
            await wait_resolver.answer(self._context, sleep, None, by)
        return await self.get(run_id)

    async def prune(self, *, older_than: Duration, dry_run: bool = False) -> int:
        """Delete runs that ended that long ago, and say how many.

        A run goes together with its parent and children, or not at all.
        """
        before = self._context.clock.now() - timedelta(seconds=min(seconds(older_than), _CENTURY))
        return await retention.prune(self._context, before, dry_run=dry_run)

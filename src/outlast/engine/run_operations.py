"""`runtime.runs`: reading, following and operating runs."""

import builtins
from collections.abc import AsyncGenerator, Callable, Collection
from datetime import datetime, timedelta
from typing import Literal, get_args

from outlast.core.codec import Json
from outlast.core.credentials import Reach, actor
from outlast.core.durations import Duration, seconds
from outlast.core.errors import OutlastError
from outlast.core.events import Event
from outlast.core.feedback import MAX_COMMENT, Feedback, Rating
from outlast.core.journal import History
from outlast.core.pages import Page
from outlast.core.runs import Run, RunKind, RunOrder, RunStatus
from outlast.core.secrets import masked
from outlast.core.timeline import StepRow, timeline
from outlast.core.unknown_outcomes import UnknownOutcome
from outlast.db.paging import MAX_PAGE, PAGE
from outlast.db.transaction import Tx
from outlast.engine import outcome_resolver, retention, wait_resolver
from outlast.engine.engine import Engine
from outlast.engine.store import feedback as stored_feedback
from outlast.engine.store import journal, run_search, runs, stop_conditions, unknown_outcomes, waits

_CENTURY = 100 * 365 * 86_400


class Runs:
    """Reads, follows and controls runs. An unknown run id raises OutlastError (`run_not_found`)."""

    def __init__(
        self, engine: Engine, internal: Callable[[], Collection[tuple[RunKind, str]]]
    ) -> None:
        self._internal = internal
        self._engine = engine
        self._context = engine.context
        self._read = engine.context.database.read

    async def get(self, run_id: str) -> Run:
        """Return a run in its current state, without waiting."""
        return await self._read(runs.get, run_id)

    async def list(
        self,
        *,
        status: RunStatus | Literal["retrying"] | None = None,
        kind: RunKind | None = None,
        name: str | None = None,
        session_id: str | None = None,
        parent_id: str | None = None,
        key_id: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        search: str = "",
        feedback: Rating | None = None,
        children: bool = True,
        internal: bool = True,
        order: RunOrder = "newest",
        cursor: str | None = None,
        limit: int = PAGE,
        reach: Reach | None = None,
    ) -> Page[Run]:
        """Return one page of the runs that match all the given filters, newest first.

        Args:
            status: `"retrying"` gives those of the waiting runs that wait to try a step again.
            name: The name of the workflow or agent.
            parent_id: Only the direct children of this run.
            key_id: Only runs that were started with this API key.
            user: Only the runs of callers with this id, in any tenant unless `tenant` is given.
            since: Only runs created at or after this time.
            until: Only runs created before this time.
            search: Words that must each appear in the id, name, session, input or error.
            feedback: Only runs with a negative rating, or with none but positive ones.
            children: Whether to include runs that have a parent.
            internal: Whether to include the runs of internal workflows and agents.
            order: `"slowest"` and `"costliest"` give a single page, of the runs that have ended or
                have a known cost.
            cursor: The `next_cursor` of the previous page.
            limit: The page size, from 1 to 1,000.
            reach: For the server: only the root runs that a request's credential may see.
        """
        equal = {
            "status": "waiting" if status == "retrying" else status,
            "kind": kind,
            "name": name,
        }
        equal |= {"session_id": session_id, "parent_id": parent_id, "key_id": key_id}
        equal |= {"user_id": user, "tenant": tenant, "rating": feedback}
        conditions = [runs.created(since, until)]
        conditions += [runs.within(reach)] if reach else []
        conditions += [runs.retrying] if status == "retrying" else []
        conditions += [] if children else [runs.top_level]
        conditions += [] if internal else [runs.other_than(self._internal())]

        def read(tx: Tx) -> Page[Run]:
            every = [*conditions, run_search.mentioning(tx, search)]
            if order != "newest":
                return runs.extreme(tx, equal, every, order, limit)
            return runs.search(tx, equal, every, cursor, limit)

        return await self._read(read)

    async def steps(self, run_id: str) -> builtins.list[StepRow]:
        """Return the run's steps and waits, in order."""
        earlier = await self._read(journal.earlier_attempts, run_id)
        return timeline((await self.export(run_id)).journal, earlier)

    async def export(self, run_id: str) -> History:
        """Return the run's input and journal, which `outlast.testing.replay` can replay."""
        return await self._read(journal.history, run_id, self._context.clock.now())

    def events(self, run_id: str, *, after: int = 0, follow: bool = True) -> AsyncGenerator[Event]:
        """Iterate over the run's events.

        Args:
            after: Start after the event with this `seq`.
            follow: If true, wait for new events until the run ends. If false, stop after the events
                that exist now.
        """
        until = stop_conditions.finished if follow else stop_conditions.exists
        return self._engine.follow(run_id, after, until)

    async def settle(self, run_id: str) -> Run:
        """Wait until the run has ended, is blocked, or waits for a person, a hook or a sleep."""
        return await self._engine.until(stop_conditions.resting, run_id)

    async def result(self, run_id: str) -> Json:
        """Wait for the run's output. Raises OutlastError if it fails, blocks or is cancelled."""
        return await self._engine.result(run_id)

    async def cancel(self, run_id: str) -> Run:
        """Ask the run and its children to stop. Their workflow code may clean up first."""
        return await self._engine.cancel(run_id)

    async def _stopped(self, run_id: str) -> None:
        """Wait as a stream does, which a stopping server ends with `not_ready`."""
        async for _ in self._engine.follow(run_id, 2**62, stop_conditions.stopped):
            pass

    async def give_feedback(
        self, run_id: str, rating: Rating, comment: str | None = None, *, by: str | None = None
    ) -> Run:
        """Record that somebody found a run good or bad. It replaces their earlier feedback."""
        if rating not in get_args(Rating) or len(comment or "") > MAX_COMMENT:
            problem = f"Rate it positive or negative, with up to {MAX_COMMENT:,} characters."
            raise OutlastError("request_invalid", problem)
        now, who = self._context.clock.now(), by or actor.get()
        given = Feedback(rating=rating, comment=masked(comment) or None, by=who, at=now)
        return await self._context.database.write(stored_feedback.give, run_id, given)

    async def retry(self, run_id: str, *, may_repeat: bool = False) -> Run:
        """Resume a run that has failed, is blocked or is held. Completed steps keep their results.

        Args:
            may_repeat: Retry even if that could repeat an effect: a `once` step has an unknown
                outcome, or the run was restored from a backup.
        """
        return await self._engine.retry(run_id, may_repeat=may_repeat)

    async def resolve(
        self,
        run_id: str,
        *,
        step: int | str,
        result: object = outcome_resolver.NOT_GIVEN,
        happened: bool | None = None,
        by: str | None = None,
    ) -> UnknownOutcome:
        """Say what became of a step or tool call whose outcome is unknown.

        If the run failed with that outcome, it goes on. If its code has handled the error, the
        answer is only recorded. The `status` of what this returns says which.

        Args:
            step: The step's position in `steps`, or its id.
            result: What the step would have returned. It is checked against the return hint.
            happened: False if the step had no effect. It then runs again.
            by: Who says so.
        """
        if happened is None and result is outcome_resolver.NOT_GIVEN:
            raise OutlastError(
                "request_invalid", "Give the step's result, or say that it did not happen."
            )
        return await outcome_resolver.resolve(
            self._context, run_id, step, result, happened is not False, by or actor.get()
        )

    async def unknown_outcomes(
        self,
        *,
        run_id: str | None = None,
        resolved: bool = False,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[UnknownOutcome]:
        """List the outcomes that wait for `resolve`, the newest first.

        Args:
            resolved: Also list those that no longer wait.
        """
        status = None if resolved else "open"
        return await self._read(unknown_outcomes.search, status, run_id, cursor, limit)

    async def fork(self, run_id: str, *, step: int) -> Run:
        """Start a new run that reuses this run's earlier results, and executes the rest again.

        Args:
            step: The position of the first step to execute again, counted from 1.
        """
        return await self._engine.fork(run_id, step)

    async def wake(self, run_id: str, *, by: str | None = None) -> Run:
        """End the run's sleeps now. Raises OutlastError if the run is not sleeping.

        Args:
            by: Who woke the run. It is stored as the `answered_by` of each sleep.
        """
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
        """Delete old finished runs, and return how many were deleted.

        A root run and its descendants are deleted together, or not at all.

        Args:
            older_than: How long ago a run must have ended, such as `"30d"`.
            dry_run: Only count the runs, and delete nothing.
        """
        before = self._context.clock.now() - timedelta(seconds=min(seconds(older_than), _CENTURY))
        return await retention.prune(self._context, before, dry_run=dry_run)

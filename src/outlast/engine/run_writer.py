"""An executor's access to its run: it numbers events, and reads and writes under the lease."""

import dataclasses
import functools
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from outlast.core.events import Event, Notice, Progressed, Reasoning, Text
from outlast.core.journal import Entry, History
from outlast.core.unknown_outcomes import UnknownOutcome
from outlast.db.paging import MAX_PAGE
from outlast.engine.context import EngineContext
from outlast.engine.loaded_run import LoadedRun
from outlast.engine.problems import retrying
from outlast.engine.run_hooks import Listener
from outlast.engine.store import commit as stored
from outlast.engine.store import runs, unknown_outcomes
from outlast.engine.store.claims import Claim
from outlast.engine.store.commit import CommitBatch, Lease, Signals, Transition
from outlast.engine.store.leases import SEQ_GAP

T = TypeVar("T")

FLUSH = 0.5
"""Seconds for which streamed events may stay in memory only."""
MAX_REPORTS = 100
"""Of any further reports of progress between two commits, only the last is an event."""

log = logging.getLogger("outlast")


class RunWriter:
    """Commits one run's progress, and buffers its recent events for live subscribers."""

    def __init__(self, context: EngineContext, claim: Claim, wake: Callable[[], None]) -> None:
        self.completion: Transition | None = None
        """Set once it is stored that the run has completed."""
        self.has_ended_alone = False
        """Whether that has made no other run due."""
        self._context, self._wake = context, wake
        self._claim = claim
        self._lease: Lease
        self._recent: list[Event] = []
        self._floor = self._stored = claim.seq
        """`_recent` begins after the seq `_floor`. `_stored` is the last seq in the database."""
        self._journal: list[Entry] = []
        """A copy of the journal, kept only if the `rehearse` option is on."""
        self.unstored: list[Entry] = []
        """The entries of the commit that is under way, or that has failed."""
        self._hidden_after: int | None = None
        self._committed_at = time.monotonic()
        self._listeners: list[Listener] = []
        self._has_text = False
        """Whether a model has written text since the last commit began."""
        self._reports = 0
        self._last_report: Progressed | None = None

    async def open(self, run: LoadedRun) -> Signals:
        """Read the run's journal and its signals."""
        context, claim = self._context, self._claim
        await self._retrying(lambda: run.read(claim.history))
        origin = run.history.origin
        self._lease = Lease(
            origin, claim.concurrency_key, claim.fence, run.end, claim.seq, claim.has_permits
        )
        for hook in context.hooks.on_execute:
            self._listeners.append(await self._retrying(functools.partial(hook, origin)))
        self._journal = list(run.history.journal) if context.options.rehearse else []
        if not claim.begun:
            return Signals([], {}, claim.cancelled_at, claim.held_by)
        knows_waits = run.cached is not None and run.cached.waits is not None
        return await self.fetch_signals(open_too=not knows_waits, is_first=True)

    @property
    def position(self) -> int:
        return self._lease.position

    @property
    def claim(self) -> Claim:
        """The claim as it is after the commits so far, for another executor to go on from."""
        lease = self._lease
        return dataclasses.replace(
            self._claim,
            fence=lease.fence,
            seq=lease.seq,
            has_permits=lease.has_permits,
            history=None,
        )

    async def resolved_outcomes(self) -> dict[str, UnknownOutcome]:
        read, asked = self._context.database.read, ("resolved", self._claim.id, None, MAX_PAGE)
        found = await self._retrying(lambda: read(unknown_outcomes.search, *asked))
        return {each.step_id: each for each in found.data}

    def history_with(self, batch: CommitBatch) -> History:
        """Return the history as it will be after a batch is committed. Needs `rehearse`."""
        return History(origin=self._lease.origin, journal=[*self._journal, *batch.entries])

    async def fetch_signals(self, *, open_too: bool = False, is_first: bool = False) -> Signals:
        context = self._context
        return await self._retrying(
            lambda: context.database.write(
                stored.fetch_signals,
                self._lease,
                context.clock.now(),
                open_too=open_too,
                is_first=is_first,
            )
        )

    async def is_cancelled(self) -> bool:
        read = self._context.database.read_small
        return await self._retrying(lambda: read(runs.is_cancelled, self._claim.id))

    async def wake_if_blocked(self) -> None:
        context, run_id = self._context, self._claim.id
        await self._retrying(
            lambda: context.database.write(runs.wake_blocked, context.clock.now(), run_id)
        )
        context.announce()

    def emit(self, event: Event) -> None:
        """Show an event to live subscribers now. It is stored with the next commit."""
        if isinstance(event, Progressed):
            self._reports += 1
            self._last_report = event if self._reports > MAX_REPORTS else None
            if self._last_report:
                return
        event.seq, event.at = self._last + 1, self._context.clock.now()
        self._recent.append(event)
        for listener in self._listeners:
            listener(event)
        self._context.watcher.notify(self._claim.id)
        if not self._has_text and isinstance(event, Text | Reasoning):
            self._has_text = True
            if self._claim.id in self._context.remote.streams:
                self._wake()

    @property
    def flush_in(self) -> float:
        """The seconds until the events that are only in memory should be stored."""
        if self._last == self._stored:
            return FLUSH
        interval = self._context.remote.flush_interval(self._claim.id) if self._has_text else None
        return min(interval or FLUSH, FLUSH) - (time.monotonic() - self._committed_at)

    def events_after(self, seq: int) -> list[Event] | None:
        """Return the visible events after `seq`, or None if they must be read from the database."""
        if seq < self._floor:
            return None
        end = self._stored + SEQ_GAP if self._hidden_after is None else self._hidden_after
        return self._recent[seq - self._floor : end - self._floor]

    def postpone(self, batch: CommitBatch) -> CommitBatch:
        """Number a batch's events, and return the batch with which its changes will be stored."""
        self._hide(batch.events)
        return CommitBatch(columns=batch.columns)

    async def commit(self, batch: CommitBatch) -> bool:
        """Commit a batch, and return whether this worker still holds the run."""
        if report := self._last_report:
            self._reports = 0
            self.emit(report)
        if batch.empty and self.flush_in > 0:
            return True
        self._hide(batch.events)
        self._has_text = False
        batch.events = self._recent[self._stored - self._floor :]
        has_permits, context = self._lease.has_permits or bool(batch.permits), self._context
        lease = dataclasses.replace(self._lease, seq=self._last, has_permits=has_permits)
        self.unstored = batch.entries
        held = await self._retrying(lambda: self._store(lease, batch))
        self.unstored = []
        position = lease.position + len(batch.entries)
        self._lease = dataclasses.replace(lease, fence=batch.fence, position=position)
        del self._recent[: self._stored - self._floor]
        self._floor, self._stored, self._hidden_after = self._stored, lease.seq, None
        self._committed_at = time.monotonic()
        self._journal += batch.entries if context.options.rehearse else []
        self._reports = 0
        if batch.transition and batch.transition.status == "completed":
            self.completion, self.has_ended_alone = batch.transition, batch.ends_alone
        context.announce(self._claim.id)
        if batch.permits or batch.unknown:  # Another run may have a permit, or a notification.
            context.announce()
        for problem in batch.passed_over:
            self.emit(Notice(level="warning", message=problem, code="answer_invalid"))
        if (transition := batch.transition) and (transition.error or transition.final):
            run = f"{self._claim.id} of '{lease.origin.name}'"
            about = {"run_id": self._claim.id}
            level, why = (
                (logging.WARNING, transition.error.summary)
                if transition.error
                else (logging.INFO, "")
            )
            log.log(level, "The run %s is now %s. %s", run, transition.status, why, extra=about)
        return held

    def _hide(self, events: Sequence[Event]) -> None:
        """Emit events that subscribers must not see until the changes they report are stored."""
        if self._hidden_after is None:
            self._hidden_after = min(self._last, self._stored + SEQ_GAP)
        for event in events:
            if report := None if isinstance(event, Progressed) else self._last_report:
                self._reports = 0  # It goes before the event that ends the run.
                self.emit(report)
            self.emit(event)

    async def _store(self, lease: Lease, batch: CommitBatch) -> bool:
        """Safe to repeat, because the fence shows whether an earlier try was stored."""
        database, hooks = self._context.database, self._context.hooks.on_commit
        try:
            return await database.write(
                stored.commit, lease, batch, hooks, self._context.clock.now()
            )
        except stored.LeaseLost:
            return await database.read(stored.is_held_after, self._claim.id, batch)

    @property
    def _last(self) -> int:
        return self._floor + len(self._recent)

    async def _retrying(self, transaction: Callable[[], Awaitable[T]]) -> T:
        return await retrying(self._context.problems, transaction)

"""Which of a run's steps have passed their limits, and what to ask for in the next commit."""

import asyncio
import contextlib
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from datetime import UTC, datetime

from outlast.core.limits import Limit
from outlast.durable.commands import RunStep
from outlast.engine.store.permits import RUN, HeldBack, PermitChanges

MAX_QUEUED = 20
"""The most steps of one run in one limit's queue. Its others follow as those start."""


class PermitTracker:
    def __init__(self, wake: Callable[[], None], *, has_rows: bool) -> None:
        self.deferred: set[str] = set()
        """The steps that are ready but for their limits."""
        self._wake, self._has_unknown_rows = wake, has_rows
        self._limits: dict[str, Sequence[Limit]] = {}
        self._waiting: dict[str, HeldBack] = {}
        self._granted: set[str] = set()
        self._started: set[str] = set()
        self._inside: dict[str, Future[None]] = {}
        """What running steps wait for in memory, or hold, by a holder's name of its own."""
        self._released: list[str] = []
        self._queued: Counter[str] = Counter()
        self._numbers = itertools.count(1)
        self._loop = asyncio.get_running_loop()

    @property
    def held_back(self) -> str | None:
        return next((each.label for each in self._waiting.values()), None)

    @property
    def deadlines(self) -> list[datetime]:
        return [each.until for each in self._waiting.values() if each.until]

    def begin_round(
        self,
        changes: PermitChanges,
        pending: Mapping[str, object],
        running: Collection[str],
        now: datetime,
        has_signals: bool,
    ) -> None:
        """Release what has ended, and ask again where the answer may have changed."""
        self.deferred.clear()
        if self._has_unknown_rows:
            changes.only, self._has_unknown_rows = {RUN, *pending}, False
        for holder in [*self._granted, *self._waiting]:
            step = holder.rpartition("#")[0] if holder in self._inside else holder
            has_begun = holder in self._started or holder in self._inside
            if step not in pending or (has_begun and step not in running):
                self._release(holder)
        changes.released, self._released = self._released, []
        may_differ = has_signals or bool(changes.released)
        again = (
            h
            for h, each in self._waiting.items()
            if may_differ or (each.until and each.until <= now)
        )
        new = (h for h in self._inside if h not in self._waiting and h not in self._granted)
        changes.wanted = {holder: self._limits[holder] for holder in (*again, *new)}
        self._queued = Counter(self._limits[holder][0].name for holder in self._waiting)

    def may_start(self, step: RunStep, changes: PermitChanges) -> bool:
        if step.limits is None or step.id in self._granted:
            return True
        if (limits := self._limits.get(step.id)) is None and not (limits := step.limits()):
            return True
        self._limits[step.id] = limits
        self.deferred.add(step.id)
        if step.id not in self._waiting and self._queued[limits[0].name] < MAX_QUEUED:
            self._queued[limits[0].name] += 1
            changes.wanted[step.id] = limits
        return False

    def committed(self, changes: PermitChanges, launched: Sequence[RunStep]) -> None:
        self._started |= self._granted & {step.id for step in launched}
        for holder, limits in changes.wanted.items():
            # An answer is missing if the commit was stored and only its reply was lost.
            answer = changes.answers.get(
                holder, HeldBack(limits[0].label, datetime.min.replace(tzinfo=UTC))
            )
            self._waiting.pop(holder, None)
            if holder not in self._limits:  # It has given up meanwhile.
                self._released.append(holder)
            elif answer:
                self._waiting[holder] = answer
            else:
                self._granted.add(holder)
                self.deferred.discard(holder)
                if (waiter := self._inside.get(holder)) and waiter.set_running_or_notify_cancel():
                    waiter.set_result(None)
        if changes.wanted:
            self._wake()

    @contextlib.asynccontextmanager
    async def permit(
        self,
        step_id: str,
        idling: Callable[[], contextlib.AbstractContextManager[None]],
        limits: Sequence[Limit],
    ) -> AsyncIterator[None]:
        """For a model call inside a step, which may run on another thread's loop."""
        is_prepaid = step_id in self._granted and self._limits.get(step_id) == limits
        holder = step_id if is_prepaid else f"{step_id}#{next(self._numbers)}"
        try:
            if not is_prepaid:
                self._loop.call_soon_threadsafe(
                    self._enter, holder, limits, waiter := Future[None]()
                )
                with (
                    idling()
                    if asyncio.get_running_loop() is self._loop
                    else contextlib.nullcontext()
                ):
                    await asyncio.wrap_future(waiter)
            yield
        finally:
            if asyncio.get_running_loop() is self._loop and is_prepaid:
                self._leave(holder)  # At once, so that the step's next call asks for itself.
            else:
                self._loop.call_soon_threadsafe(self._leave, holder)

    def _enter(self, holder: str, limits: Sequence[Limit], waiter: Future[None]) -> None:
        self._limits[holder], self._inside[holder] = limits, waiter
        self._wake()

    def _leave(self, holder: str) -> None:
        self._release(holder)
        self._wake()

    def _release(self, holder: str) -> None:
        if holder in self._granted or holder in self._waiting:
            self._released.append(holder)
        for held in (self._granted, self._started):
            held.discard(holder)
        for known in (self._limits, self._waiting, self._inside):
            known.pop(holder, None)

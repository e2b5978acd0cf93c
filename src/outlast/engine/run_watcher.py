"""Wakes the clients that follow runs. One query serves all of them, however many they are."""

import asyncio
import contextlib
import contextvars
from collections.abc import Iterator

from outlast.core.clock import Clock
from outlast.db.database import Database
from outlast.engine.store import family_versions

POLL = 0.25
"""Seconds between looks at the database for what other processes have done."""


class RunWatcher:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self._listeners: dict[str, set[asyncio.Event]] = {}
        self._polling: asyncio.Task[None] | None = None

    def notify(self, run_id: str) -> None:
        for listener in self._listeners.get(run_id, ()):
            listener.set()

    def notify_all(self) -> None:
        for run_id in self._listeners:
            self.notify(run_id)

    @contextlib.contextmanager
    def listen(self, run_id: str) -> Iterator[asyncio.Event]:
        """Give an event that is set whenever the run, or a run that it waits for, has changed."""
        self._listeners.setdefault(run_id, set()).add(listener := asyncio.Event())
        if self._polling is None:
            self._polling = asyncio.create_task(self._poll(), context=contextvars.Context())
        try:
            yield listener
        finally:
            self._listeners[run_id].discard(listener)
            if not self._listeners[run_id]:
                del self._listeners[run_id]
            if not self._listeners and self._polling:
                self._polling.cancel()
                self._polling = None

    async def _poll(self) -> None:
        known: dict[str, tuple[object, ...]] = {}
        while True:
            await asyncio.sleep(POLL)
            run_ids, now = [*self._listeners], self._clock.now()
            try:
                found = await self._database.read(family_versions.versions, run_ids, now)
            except Exception:  # Each listener then meets the error in its own query.
                found = {}
            # A first version counts as a change, because its listener may have looked earlier.
            for run_id in run_ids:
                if run_id not in found or found[run_id] != known.get(run_id):
                    self.notify(run_id)
            known = found

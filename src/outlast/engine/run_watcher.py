"""Wakes the clients that follow runs. One query serves all of them, however many they are."""

import asyncio
import contextlib
import contextvars
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from outlast.core.clock import Clock
from outlast.db.database import Database
from outlast.engine.remote_followers import ASK_EVERY, CHANGES, TEXT
from outlast.engine.store import family_versions

POLL = 0.25
"""Seconds between looks at the database for what other processes have done."""


@dataclass
class _Followers:
    listeners: dict[asyncio.Event, bool] = field(default_factory=dict)
    """Each with whether it wants every event, and not only to know when the run stops."""
    want_text: bool = False
    ask_at: float = 0
    """When the other processes are next asked to announce the run's changes."""


class RunWatcher:
    def __init__(
        self,
        database: Database,
        clock: Clock,
        is_at_work: Callable[[str], bool],
        send: Callable[[str], None],
    ) -> None:
        self._database, self._clock = database, clock
        self._is_at_work, self._send = is_at_work, send
        self._followers: dict[str, _Followers] = {}
        self._polling: asyncio.Task[None] | None = None

    def notify(self, run_id: str) -> None:
        if followers := self._followers.get(run_id):
            for listener, wants_events in followers.listeners.items():
                if wants_events or not self._is_at_work(run_id):
                    listener.set()

    def notify_all(self) -> None:
        for run_id in self._followers:
            self.notify(run_id)

    @contextlib.contextmanager
    def listen(self, run_id: str, *, for_events: bool = False) -> Iterator[asyncio.Event]:
        """Give an event that is set whenever the run, or a run that it waits for, has changed."""
        followers = self._followers.setdefault(run_id, _Followers())
        followers.listeners[listener := asyncio.Event()] = for_events
        if for_events and not followers.want_text:
            followers.want_text, followers.ask_at = True, 0
        if self._polling is None:
            self._polling = asyncio.create_task(self._poll(), context=contextvars.Context())
        try:
            yield listener
        finally:
            del followers.listeners[listener]
            if not followers.listeners:
                del self._followers[run_id]
            if not self._followers and self._polling:
                self._polling.cancel()
                self._polling = None

    def ask(self, run_id: str) -> None:
        """Have whichever process executes a run announce its changes. Call it inside `listen`."""
        followers = self._followers[run_id]
        if not self._is_at_work(run_id) and (now := time.monotonic()) >= followers.ask_at:
            followers.ask_at = now + ASK_EVERY
            self._send((TEXT if followers.want_text else CHANGES) + run_id)

    async def _poll(self) -> None:
        known: dict[str, tuple[object, ...]] = {}
        while True:
            await asyncio.sleep(POLL)
            run_ids = [run_id for run_id in self._followers if not self._is_at_work(run_id)]
            for run_id in run_ids:
                self.ask(run_id)
            found, now = {}, self._clock.now()
            # After an error, each listener meets it in its own query.
            with contextlib.suppress(Exception):
                if run_ids:
                    found = await self._database.read(family_versions.versions, run_ids, now)
            # A first version counts as a change, because its listener may have looked earlier.
            for run_id in run_ids:
                if run_id not in found or found[run_id] != known.get(run_id):
                    self.notify(run_id)
            known = found

"""What the parts of one process's engine share."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from outlast.core.clock import Clock
from outlast.core.runs import RunKind
from outlast.db.database import Database
from outlast.db.notifier import PostgresNotifier
from outlast.durable.commands import LINGER
from outlast.durable.instance import Program
from outlast.durable.nondeterminism import NondeterminismError
from outlast.engine.run_hooks import RunHooks

POLL = 0.25
"""Seconds between looks at the database for what other processes have done."""
WORK = "*"


@dataclass(frozen=True)
class EngineOptions:
    concurrency: int = 200
    """How many runs a worker executes at once."""
    lease: float = 30.0
    """Seconds of silence after which a worker's runs go to the others."""
    grace: float = 5.0
    """Seconds that steps in flight get to finish when the worker stops."""
    linger: float = LINGER
    rehearse: bool = False
    """Replay each run before it suspends, so that nondeterministic code is detected at once."""
    retention: float | None = None
    """Seconds for which finished runs are kept."""
    max_backlog: int | None = None
    """New requests are refused while this many runs are queued."""
    folder: str | None = None
    """If set, runs that start here are pinned to this folder, and no other runs execute here."""


class LocalNotifier:
    """Notifies listeners in this process that a run has changed."""

    def __init__(self) -> None:
        self._listeners: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    def notify(self, run_id: str) -> None:
        for listener in self._listeners.get(run_id, ()):
            listener.set()

    @contextlib.contextmanager
    def listen(self, run_id: str) -> Iterator[asyncio.Event]:
        listener = asyncio.Event()
        self._listeners[run_id].add(listener)
        try:
            yield listener
        finally:
            self._listeners[run_id].discard(listener)
            if not self._listeners[run_id]:
                del self._listeners[run_id]


@dataclass
class EngineContext:
    """The database, clock, options and in-memory state that the engine's parts share."""

    database: Database
    clock: Clock
    locks: Path
    """Where workers on this machine keep the locks that show them to be alive."""
    options: EngineOptions
    hooks: RunHooks
    services: object
    """The services that higher layers provide to steps. The engine only passes them on."""
    programs: Mapping[tuple[RunKind, str], Program] = field(default_factory=dict)
    local_notifier: LocalNotifier = field(default_factory=LocalNotifier)
    work_due: asyncio.Event = field(default_factory=asyncio.Event)
    """Set it to have the worker look for due runs now."""
    idle: Counter[str] = field(default_factory=Counter)
    """How many waits each run has open inside steps. Such a run gives up its concurrency slot."""

    is_closing: bool = False
    """Whether the server is stopping, so that event streams must end."""
    notifier: PostgresNotifier | None = None
    pinned_keys: set[str] = field(default_factory=set)
    """A run that is pinned to a concurrency key executes here only if the key is among these."""

    def announce(self, run_id: str = WORK) -> None:
        """Notify every process that a run has new events or, with no run id, that runs are due."""
        self.on_notification(run_id)
        if self.notifier:
            self.notifier.send(run_id)

    def on_notification(self, subject: str) -> None:
        if subject == WORK:
            self.work_due.set()
        else:
            self.local_notifier.notify(subject)

    @contextlib.contextmanager
    def idling(self, run_id: str) -> Iterator[None]:
        self.idle[run_id] += 1
        self.work_due.set()
        try:
            yield
        finally:
            self.idle -= Counter([run_id])

    def program(self, kind: RunKind, name: str) -> Program:
        if program := self.programs.get((kind, name)):
            return program
        raise NondeterminismError.program_removed(kind, name)


async def wait_or_timeout(event: asyncio.Event, seconds: float | None) -> None:
    """Wait until the event is set or the time is up, and clear the event."""
    if not event.is_set():
        alarm = (
            None if seconds is None else asyncio.get_running_loop().call_later(seconds, event.set)
        )
        try:
            await event.wait()
        finally:
            if alarm:
                alarm.cancel()
    event.clear()

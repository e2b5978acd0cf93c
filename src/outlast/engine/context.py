"""What the parts of one process's engine share."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from outlast.core.clock import Clock
from outlast.core.runs import DEFAULT_QUEUE, RunKind
from outlast.db.database import Database
from outlast.db.notifier import PostgresNotifier
from outlast.durable.commands import LINGER
from outlast.durable.instance import Program
from outlast.durable.nondeterminism import NondeterminismError
from outlast.engine.instance_cache import InstanceCache
from outlast.engine.lease_watch import LeaseWatch
from outlast.engine.old_code import OldCode
from outlast.engine.problems import Problems
from outlast.engine.quarantine import Quarantine
from outlast.engine.remote_followers import RemoteFollowers
from outlast.engine.run_hooks import RunHooks
from outlast.engine.run_watcher import RunWatcher
from outlast.engine.store.admission import Backlog
from outlast.engine.work_alerts import WorkAlerts

MAX_BEAT = 5.0


@dataclass(frozen=True)
class EngineOptions:
    concurrency: int = 200
    """How many runs a worker executes at once."""
    lease: float = 30.0
    """Seconds of silence after which a worker's runs go to the others."""
    grace: float = 5.0
    """Seconds that steps in flight get to finish when the worker stops."""
    max_block: float = 300.0
    """Seconds for which the event loop may be blocked before the worker stops its heartbeat."""
    cached_runs: int = 200
    linger: float = LINGER
    rehearse: bool = False
    """Replay each run before it suspends, so that nondeterministic code is detected at once."""
    retention: float | None = None
    """Seconds for which finished runs are kept."""
    max_backlog: int | None = None
    """A tenant's new requests are refused while this many of its runs of that class are queued."""
    max_held_back: int = 250_000
    folder: str | None = None
    """If set, runs that start here are pinned to this folder, and no other runs execute here."""
    queues: tuple[str, ...] | None = (DEFAULT_QUEUE,)
    """The queues whose runs the worker executes. None stands for all."""

    @property
    def beat(self) -> float:
        """The seconds between two heartbeats."""
        return min(self.lease / 6, MAX_BEAT)

    @property
    def backlog(self) -> Backlog | None:
        return Backlog(self.max_backlog, self.max_held_back) if self.max_backlog else None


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
    problems: Problems = field(default_factory=Problems)
    alerts: WorkAlerts = field(default_factory=WorkAlerts)
    idle: Counter[str] = field(default_factory=Counter)
    """How many waits each run has open inside steps. Such a run gives up its concurrency slot."""

    is_closing: bool = False
    """Whether the server is stopping, so that event streams must end."""
    notifier: PostgresNotifier | None = None
    release: str | None = None
    """The id of the release that `programs` are from, if it is stored."""
    old_code: OldCode | None = None
    pinned_keys: set[str] = field(default_factory=set)
    """A run that is pinned to a concurrency key executes here only if the key is among these."""

    def __post_init__(self) -> None:
        self.executing: dict[str, Callable[[], None]] = {}
        """The runs that this process executes, each with the function that wakes its executor."""
        self.watcher = RunWatcher(self.database, self.clock, self.is_at_work, self._send)
        self.remote = RemoteFollowers(self.executing, self._send)
        self.instances = InstanceCache(0 if self.options.rehearse else self.options.cached_runs)
        self.lease = LeaseWatch(self.options.lease)
        self.quarantine = Quarantine(self.idle.__contains__)

    def announce(self, run_id: str | None = None) -> None:
        """Notify a run's followers of new events or, with no run id, workers that runs are due."""
        if run_id:
            self.watcher.notify(run_id)
            self.remote.announce(run_id)
        elif subject := self.alerts.announce():
            self._send(subject)

    def on_notification(self, subject: str) -> None:
        if run_id := self.remote.receive(subject):
            if wake := self.executing.get(run_id):
                wake()
        elif not self.alerts.receive(subject):
            self.watcher.notify(subject)

    def is_at_work(self, run_id: str) -> bool:
        """Whether this process executes a run, and so learns of its changes without a query."""
        return run_id in self.executing and run_id not in self.idle

    def _send(self, subject: str) -> None:
        if self.notifier:
            self.notifier.send(subject)

    def end_streams(self) -> None:
        self.is_closing = True
        self.watcher.notify_all()

    @contextlib.contextmanager
    def idling(self, run_id: str) -> Iterator[None]:
        self.idle[run_id] += 1
        self.alerts.due.set()
        self.watcher.notify(run_id)
        try:
            yield
        finally:
            self.idle -= Counter([run_id])

    def queue_of(self, kind: RunKind, name: str) -> str:
        """The present code names a run's queue, so a deploy takes waiting runs along."""
        program = self.programs.get((kind, name))
        return program.policy.queue if program else DEFAULT_QUEUE

    def serves(self, queue: str) -> bool:
        return self.options.queues is None or queue in self.options.queues

    @property
    def served(self) -> list[str]:
        """The programs whose runs this process's worker executes, each as `kind:name`."""
        return [":".join(key) for key, it in self.programs.items() if self.serves(it.policy.queue)]

    @property
    def unserved(self) -> list[str]:
        programs = self.programs.items()
        return [":".join(key) for key, it in programs if not self.serves(it.policy.queue)]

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

"""How a feature takes part in a run's life, without the engine knowing the feature.

`runtime/hooks.py` lists the functions that each feature provides.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from outlast.core.events import Event
from outlast.core.journal import Call, Origin
from outlast.core.runs import RunError, RunStatus
from outlast.db.transaction import Tx

Cleanup = Callable[[], Awaitable[None]]
"""Work to do after a deletion is committed, such as removing blobs that no row refers to."""


@dataclass(frozen=True)
class Commit:
    """The argument that a commit hook receives."""

    origin: Origin
    concurrency_key: str | None
    events: Sequence[Event]
    now: datetime
    unknown: Sequence[Call] = ()
    """The steps whose outcome has turned out to be unknown."""
    status: RunStatus | None = None
    """With which the run leaves its worker, if it does."""
    error: RunError | None = None


CommitHook = Callable[[Tx, Commit], None]
DeleteHook = Callable[[Tx, str], Cleanup]
Listener = Callable[[Event], None]


@dataclass(frozen=True)
class RunHooks:
    """Callbacks that the engine calls at fixed points in a run's life."""

    on_commit: Sequence[CommitHook] = ()
    """Each is called once in the transaction that stores a run's events, after the fence check."""
    on_delete: Sequence[DeleteHook] = ()
    """Each is given a root run's id, inside the transaction that deletes it and its descendants."""
    on_execute: Sequence[Callable[[Origin], Awaitable[Listener]]] = ()
    """Each returns a listener, which gets a run's events while this process executes the run."""
    hourly: Mapping[str, Callable[[], Awaitable[None]]] = field(default_factory=dict)
    """By a name for the log. A worker calls each when it starts, and then every hour."""
    often: Mapping[str, Callable[[], Awaitable[None]]] = field(default_factory=dict)
    """The same, every few seconds."""
    polls: Mapping[str, Callable[[], Awaitable[None]]] = field(default_factory=dict)
    """The same, but they look for work in a database, so one worker of a fleet is enough."""

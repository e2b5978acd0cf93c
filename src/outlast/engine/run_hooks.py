"""How a feature takes part in a run's life, without the engine knowing the feature.

`runtime/hooks.py` lists the functions that each feature provides.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from outlast.core.events import Event
from outlast.core.journal import Origin
from outlast.db.database import Tx

Cleanup = Callable[[], Awaitable[None]]
"""Work to do once a deletion is committed, such as removing bytes that no row names any more."""


@dataclass(frozen=True)
class Commit:
    """What a commit hook is told."""

    origin: Origin
    concurrency_key: str | None
    events: Sequence[Event]
    now: datetime


CommitHook = Callable[[Tx, Commit], None]
DeleteHook = Callable[[Tx, str], Cleanup]
Listener = Callable[[Event], None]


@dataclass(frozen=True)
class RunHooks:
    on_commit: Sequence[CommitHook] = ()
    """Each is called once inside the transaction that stores a run's events, behind its fence."""
    on_delete: Sequence[DeleteHook] = ()
    """Each is given a root run's id, inside the transaction that deletes it and its descendants."""
    on_execute: Sequence[Callable[[Origin], Awaitable[Listener]]] = ()
    """Each gives a listener, which gets a run's events while this process executes the run."""
    hourly: Sequence[Callable[[], Awaitable[None]]] = ()
    """A worker calls each when it starts, and then every hour."""

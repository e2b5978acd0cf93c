"""A limit on concurrency or rate as the engine sees it, with its key resolved."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True)
class Limit:
    """At most `capacity` at once or, with a `period`, at most that many starts in any period."""

    name: str
    """All that have one name share the limit. It has no `/`."""
    label: str
    """For people, as in "the limit of 2 at once on 'sync'"."""
    capacity: int
    period: timedelta | None = None
    holds_while_waiting: bool = False


@dataclass(frozen=True)
class Burst:
    """The starts that a debounce makes into one run."""

    name: str
    quiet: timedelta
    max_wait: timedelta | None


DEBOUNCED = "its debounce"
BEHIND = "its serial workflow"
"""Two values of `Run.held_back`. The others are the labels of limits."""


def paused(workflow: str) -> Limit:
    """A paused queue is a limit of none at once."""
    return Limit(f"paused {workflow}", f"the pause of '{workflow}'", 0)

"""When and where the runs of a program may start."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from outlast.core.callers import Partition
from outlast.core.codec import Encoded
from outlast.core.errors import UsageError
from outlast.core.limits import Burst, Limit
from outlast.core.notifications import EventType
from outlast.core.runs import DEFAULT_QUEUE, OnChange, Priority
from outlast.flow import FlowControl


@dataclass(frozen=True)
class RunPolicy:
    priority: Priority | None = None
    """None stands for that of the parent run, or else for normal."""
    flow: FlowControl = field(default_factory=FlowControl)
    arguments: Callable[[Encoded], Mapping[str, Any]] = lambda input: {}
    on: frozenset[EventType] = frozenset()
    """The events of other runs that start it."""
    queue: str = DEFAULT_QUEUE
    on_change: OnChange | None = None
    """None stands for that of `outlast.toml`."""

    def limits(self, input: Encoded, partition: Partition | None) -> list[Limit]:
        return self.flow.limits(lambda: self.arguments(input), partition)

    def burst(self, input: Encoded, partition: Partition | None) -> Burst | None:
        return self.flow.burst(lambda: self.arguments(input), partition)


def checked_priority(priority: Priority | None) -> Priority | None:
    if priority not in (None, *get_args(Priority)):
        raise UsageError(f"priority= takes high, normal or low, and not {priority!r:.100}.")
    return priority


def checked_on_change(on_change: OnChange | None) -> OnChange | None:
    if on_change not in (None, *get_args(OnChange)):
        raise UsageError(f"on_change= takes block or pin, and not {on_change!r:.100}.")
    return on_change


def checked_events(on: EventType | Sequence[EventType]) -> frozenset[EventType]:
    events = [on] if isinstance(on, str) else [*on]
    if not all(event in get_args(EventType) for event in events):
        raise UsageError(f"on= takes any of {', '.join(get_args(EventType))}, not {on!r:.100}.")
    return frozenset(events)

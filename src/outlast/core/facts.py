"""Facts, and the views that a handler reads them through."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from outlast.core.codec import Json, Record
from outlast.core.messages import Message

S = TypeVar("S")


class Fact(Record):
    """A value that a handler has committed to its session's append-only log."""

    id: str
    position: int
    """The fact's number within its session, counted from 1."""
    kind: str | None
    """The label that the handler gave the fact, if any."""
    value: Json
    run_id: str
    """The run that committed the fact."""
    at: datetime
    """When the fact was committed."""


class HistoryView(Record):
    """A page of the newest facts and messages. Each list has its oldest item first."""

    facts: list[Fact]
    messages: list[Message]
    next_cursor: str | None = None
    """The cursor for the next older page."""


@dataclass(frozen=True)
class View(Generic[S]):
    """A state that is computed from a session's facts, one fact at a time.

    The state must have a JSON form.

    Args:
        name: The name under which the state is cached.
        init: Returns the state before the first fact.
        apply: Takes a state and a fact, and returns the next state. Its return hint is the
            state's type.
    """

    name: str
    init: Callable[[], S]
    apply: Callable[[S, Fact], S]

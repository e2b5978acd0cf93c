"""Facts, and the views that a handler reads them through."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from outlast.core.codec import Json, Record
from outlast.core.messages import Message

S = TypeVar("S")


class Fact(Record):
    id: str
    position: int
    """Counted from 1, within its session."""
    kind: str | None
    value: Json
    run_id: str
    at: datetime


class HistoryView(Record):
    """A page of the newest facts and messages, each list with its oldest first."""

    facts: list[Fact]
    messages: list[Message]
    next_cursor: str | None = None
    """Leads to the page before this one."""


@dataclass(frozen=True)
class View(Generic[S]):
    """A fold over a session's facts. Its state has to have a JSON form.

    Args:
        init: Gives the state before any fact.
        apply: Gives the state after one more. Its return hint is the state's type.
    """

    name: str
    init: Callable[[], S]
    apply: Callable[[S, Fact], S]

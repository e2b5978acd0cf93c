"""Something that needs a person."""

from datetime import datetime
from typing import Literal

from outlast.core.codec import Record
from outlast.core.runs import Run, Wait
from outlast.core.unknown_outcomes import UnknownOutcome

InboxKind = Literal["unknown", "approval", "question", "confirmation", "blocked", "failed"]


class InboxItem(Record):
    """An open wait, an unknown outcome, or a run that is blocked or has failed."""

    kind: InboxKind
    at: datetime
    """Since when it has needed a person. For a blocked run, when the run began."""
    title: str
    run_id: str
    name: str
    """The name of the run's agent or workflow."""
    wait: Wait | None = None
    unknown: UnknownOutcome | None = None
    run: Run | None = None
    """Exactly one of `wait`, `unknown` and `run` is set."""

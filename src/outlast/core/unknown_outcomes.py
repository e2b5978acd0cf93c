"""A `once` step or tool call that may or may not have had its effect."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from outlast.core.codec import Json, Record
from outlast.core.errors import NotDone
from outlast.core.failures import Failure
from outlast.core.journal import Call, Completed, Failed, Outcome

LATE = "(late result)"
"""In place of a person's name, where the worker that ran the step has reported its result."""


class UnknownOutcome(Record):
    run_id: str
    step_id: str
    call: Call
    status: Literal["open", "resolved", "applied", "recorded"]
    """A `resolved` one becomes `applied` if it changes the step, and otherwise `recorded`."""
    created_at: datetime
    happened: bool | None = None
    """None while it is open, and for a late result that is an error. `result` then has that."""
    result: Json = None
    exact: Json = Field(default=None, exclude=True, repr=False)
    resolved_by: str | None = None
    resolved_at: datetime | None = None

    def as_outcome(self, at: datetime, attempt: int) -> Outcome:
        """The journal entry that stands in for the unknown outcome."""
        note = f"Resolved by {self.resolved_by}."
        if self.happened:
            return Completed(
                at=at,
                call=self.call,
                attempt=attempt,
                value=self.result,
                exact=self.exact,
                warnings=[note],
            )
        if self.happened is None:
            return Failed(at=at, call=self.call, attempt=attempt, error=Failure(**self.result))
        error = Failure.of(NotDone(f"It did not happen. {note}"))
        return Failed(
            at=at, call=self.call, attempt=attempt, error=error, retry_at=at, is_outage=True
        )

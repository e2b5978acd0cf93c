"""An approval, as `ambient.approval` and the API return it."""

from datetime import datetime
from typing import Any, Literal

from outlast.core.codec import Record
from outlast.core.runs import Wait

ApprovalStatus = Literal["pending", "approved", "rejected", "expired", "cancelled"]


class Approval(Record):
    """A request for a person's approval, with the decision once it has been made."""

    id: str
    """The id with which an operator answers the approval. It is also the id of its wait."""
    status: ApprovalStatus
    topic: str | None
    """The label by which approvals are filtered."""
    title: str
    payload: Any
    """The data to approve. If the person edited it when approving, this is the edited data."""
    reason: str | None = None
    """The reason that the person gave for the decision."""
    decided_by: str | None = None
    created_at: datetime
    expires_at: datetime | None = None
    decided_at: datetime | None = None

    @classmethod
    def of(cls, wait: Wait, now: datetime) -> "Approval":
        """Build an approval from its wait. A pending wait past its deadline counts as expired."""
        answer = wait.answer if wait.status == "answered" else {}
        status: str = wait.status
        if answer:
            status = "approved" if answer["approved"] else "rejected"
        elif status == "pending" and not wait.is_open(now):
            status = "expired"
        edited = answer.get("payload") if status == "approved" else None
        return cls.model_validate(
            wait.model_dump(include={"id", "topic", "title", "reason", "created_at", "expires_at"})
            | {"status": status, "payload": wait.payload if edited is None else edited}
            | {"decided_by": wait.answered_by, "decided_at": wait.closed_at}
        )

"""An approval, as `ambient.approval` and the API give it."""

from datetime import datetime
from typing import Any, Literal

from outlast.core.codec import Record
from outlast.core.runs import Wait

ApprovalStatus = Literal["pending", "approved", "rejected", "expired", "cancelled"]


class Approval(Record):
    id: str
    """Also its id as a wait, by which an operator answers it."""
    status: ApprovalStatus
    topic: str | None
    title: str
    payload: Any
    """The edited one, if the person who approved it edited it."""
    reason: str | None = None
    decided_by: str | None = None
    created_at: datetime
    expires_at: datetime | None = None
    decided_at: datetime | None = None

    @classmethod
    def of(cls, wait: Wait, now: datetime) -> "Approval":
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

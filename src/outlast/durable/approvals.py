"""Pausing a body until a person approves or rejects something."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ConfigDict, Field, StrictBool

from outlast.core.codec import Codec, Json, Record
from outlast.core.durations import Duration, seconds_or_none
from outlast.core.errors import UsageError
from outlast.core.fingerprints import fingerprint
from outlast.core.ids import checked_label
from outlast.durable.awaiting import must_be_awaited
from outlast.durable.commands import Pause
from outlast.durable.scope import require_body

_PAYLOAD = Codec[Any](Any, "The payload of an approval")


class ApprovalAnswer(Record):
    """What a person sends."""

    model_config = ConfigDict(extra="forbid")

    approved: StrictBool
    payload: Json = None
    """Replaces the requested payload."""
    reason: str | None = Field(default=None, max_length=10_000)


@dataclass(frozen=True)
class Decision:
    """What the body gets."""

    status: Literal["approved", "rejected"]
    payload: Any
    """The payload as it was approved: the edited one, or else the one that was asked about."""
    reason: str | None = None
    timed_out: bool = False


@must_be_awaited
async def request_approval(
    *,
    topic: str = "approval",
    title: str | None = None,
    payload: object = None,
    token: str | None = None,
    timeout: Duration | None = None,
    fallback: Literal["approve", "reject"] = "reject",
) -> Decision:
    """Wait for a person's decision, for as long as it takes or until the timeout.

    Args:
        topic: The kind of decision, by which an inbox is filtered.
        title: What the person reads first.
        payload: What is being decided. The person may edit it when approving.
        token: A key of your own, by which the wait can be found.
        timeout: How long to wait. Without one there is no deadline.
        fallback: The decision when the time runs out.
    """
    body = require_body("request_approval")
    if fallback not in ("approve", "reject"):
        raise UsageError(f"fallback must be 'approve' or 'reject', not {fallback!r}.")
    asked = _PAYLOAD.encode(payload)
    pause = Pause(
        kind="approval",
        name="approval",
        fingerprint=fingerprint([topic, token, payload]),
        input={"topic": topic, "payload": asked},
        title=str(title or topic),
        topic=checked_label("A topic", topic),
        token=None if token is None else checked_label("A token", token),
        payload=asked,
        timeout=seconds_or_none(timeout),
        decode=decision_on(asked, approve_when_late=fallback == "approve"),
    )
    decision: Decision = await body.issue(pause)
    return decision


def decision_on(asked: Json, *, approve_when_late: bool = False) -> Callable[[Json], Decision]:
    def decode(closed: Json) -> Decision:
        if closed["status"] == "expired":
            return Decision("approved" if approve_when_late else "rejected", asked, timed_out=True)
        answer = ApprovalAnswer.model_validate(closed["answer"])
        payload = asked if answer.payload is None else answer.payload
        return Decision("approved" if answer.approved else "rejected", payload, answer.reason)

    return decode

"""Pauses a workflow until a person approves or rejects something."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, TypedDict, Unpack, overload

from pydantic import ConfigDict, Field, StrictBool
from typing_extensions import TypeVar

from outlast.core.codec import Codec, Encoded, Json, Record, in_full, validating
from outlast.core.durations import Duration, seconds_or_none
from outlast.core.errors import UsageError
from outlast.core.fingerprints import fingerprint
from outlast.core.ids import checked_label
from outlast.core.journal import CallKind
from outlast.core.outcomes import Fallback
from outlast.core.revisions import revised
from outlast.core.runs import ApprovalPolicy, Editable
from outlast.durable.awaiting import must_be_awaited
from outlast.durable.commands import OpenWait
from outlast.durable.instance import require_workflow

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True, default=Any)

Status = Literal["approved", "rejected"]

MAX_APPROVALS = 20

_WHAT = "The payload of an approval"
_PAYLOAD = Codec[Any](Any, _WHAT)


class ApprovalAnswer(Record):
    """What a person sends."""

    model_config = ConfigDict(extra="forbid")

    approved: StrictBool
    payload: Json = None
    """Replaces the requested payload."""
    reason: str | None = Field(default=None, max_length=10_000)


@dataclass(frozen=True)
class Decision(Generic[T_co]):
    """The result of an approval. If `timed_out` is True, `status` comes from the fallback."""

    status: Status
    payload: T_co
    """The payload with the person's edits, or the original payload if there were none."""
    reason: str | None = None
    timed_out: bool = False
    by: str | None = field(default=None, compare=False)
    """Who decided: a user's id, or the name of a key or of a member of staff."""
    at: datetime | None = field(default=None, compare=False)
    approvers: tuple[str, ...] = field(default=(), compare=False)
    """Everybody who approved, in order."""


@dataclass(kw_only=True, eq=False)
class ApprovalWait(OpenWait):
    """The command behind every approval: a workflow's, a tool's gate, and `ambient.approval`."""

    kind: CallKind = "approval"
    name: str = "approval"

    def __post_init__(self) -> None:
        self.input = {"topic": self.topic, "payload": self.payload}


class _Options(TypedDict, total=False):
    topic: str
    title: str | None
    payload: object
    editable: bool | Sequence[str]
    token: str | None
    timeout: Duration | None
    fallback: Fallback
    role: str | None
    not_requester: bool
    approvals: int


@overload
async def request_approval(*, schema: type[T], **options: Unpack[_Options]) -> Decision[T]: ...
@overload
async def request_approval(**options: Unpack[_Options]) -> Decision[Any]: ...
@must_be_awaited
async def request_approval(
    *,
    topic: str = "approval",
    title: str | None = None,
    payload: object = None,
    editable: bool | Sequence[str] = False,
    schema: Any = None,
    token: str | None = None,
    timeout: Duration | None = None,
    fallback: Fallback = "reject",
    role: str | None = None,
    not_requester: bool = False,
    approvals: int = 1,
) -> Decision[Any]:
    """Wait for a person to approve or reject something. Call it in workflow code, not in a step.

    Args:
        topic: The kind of decision. The inbox can be filtered by it.
        title: The heading that the person sees. By default, the topic.
        payload: The data that the person decides on.
        editable: The payload's keys that the person may change, or True for the whole payload. If
            you allow edits, act on `decision.payload`, not on the original payload.
        schema: The payload's type. It validates an edit, and is the type of `decision.payload`.
        token: A key of your choice, by which `runtime.waits.list(token=...)` finds the wait.
        timeout: How long to wait, such as `"24h"`. By default there is no deadline.
        fallback: The decision that applies after a timeout.
        role: Only somebody with this role may decide. An operator needs it too.
        not_requester: Whoever started the run may not decide.
        approvals: How many different people must approve. One rejection is enough.

    Example:
        ```python
        decision = await request_approval(
            title="Refund order A1?", payload={"amount": 59}, editable=["amount"], timeout="24h"
        )
        if decision.status == "approved":
            await pay(decision.payload["amount"])
        ```
    """
    instance = require_workflow("request_approval")
    if (policy := checked_policy(role, not_requester, approvals)) and approvals > 1 and editable:
        raise UsageError("An approval that needs several people cannot be editable.")
    checked_fallback(fallback)
    codec = Codec[Any](schema, _WHAT) if schema else _PAYLOAD
    value = codec.conform(copy.deepcopy(payload)) if schema else _PAYLOAD.encode(payload)
    stored = codec.store(value)
    asked = Encoded(in_full(value), stored.exact)

    def check(edit: Encoded) -> Encoded:
        with validating(_WHAT):
            edited = revised(value, edit.json, codec.decode) if schema else edit.json
        return Encoded(in_full(edited), codec.store(edited).exact)

    command = ApprovalWait(
        fingerprint=fingerprint([topic, token, payload]),
        title=str(title or topic),
        topic=checked_label("A topic", topic),
        token=None if token is None else checked_label("A token", token),
        payload=asked.json,
        schema=codec.schema() if schema else None,
        editable=checked_editable(editable, asked.json),
        policy=policy,
        check=check,
        timeout=seconds_or_none(timeout),
        fallback=None if timeout is None else fallback,
        restore=decision_on(asked, fallback=fallback, typed=codec.restore),
    )
    decision: Decision[Any] = await instance.issue(command)
    return decision


def checked_fallback(fallback: Fallback) -> None:
    if fallback not in ("approve", "reject"):
        raise UsageError(f"fallback must be 'approve' or 'reject', not {fallback!r}.")


def checked_policy(role: str | None, not_requester: bool, approvals: int) -> ApprovalPolicy | None:
    if type(approvals) is not int or not 1 <= approvals <= MAX_APPROVALS:
        raise UsageError(f"approvals= takes 1 to {MAX_APPROVALS}, and not {approvals!r:.100}.")
    role = None if role is None else checked_label("A role", role)
    policy = ApprovalPolicy(role=role, not_requester=bool(not_requester), approvals=approvals)
    return None if policy == ApprovalPolicy() else policy


def checked_editable(editable: object, asked: Json) -> Editable:
    if isinstance(editable, bool):
        return editable
    keys = [*asked] if isinstance(asked, dict) else []
    if not isinstance(editable, list | tuple) or not all(key in keys for key in editable):
        raise UsageError(
            "editable= takes True, or a list of the payload's keys, which are: "
            f"{', '.join(keys) or 'none'}."
        )
    return [*editable] or False


def decision_on(
    asked: Encoded, *, typed: Callable[[Encoded], Any], fallback: Fallback = "reject"
) -> Callable[[Encoded], Decision[Any]]:
    def restore(closed: Encoded) -> Decision[Any]:
        by, at = closed.json.get("by"), closed.json.get("at")  # Older journals have neither.
        at = at and datetime.fromisoformat(at)
        if closed.json["status"] == "expired":
            # The wait's own fallback comes first, because that is what people were shown.
            approves = closed.json.get("fallback", fallback) == "approve"
            status: Status = "approved" if approves else "rejected"
            return Decision(status, typed(asked), timed_out=True, at=at)
        answer = ApprovalAnswer.model_validate(closed.json["answer"])
        payload = asked if answer.payload is None else Encoded(answer.payload, closed.exact)
        status = "approved" if answer.approved else "rejected"
        approvers = closed.json.get("approved_by") or ([by] if by and answer.approved else [])
        return Decision(status, typed(payload), answer.reason, False, by, at, tuple(approvers))

    return restore

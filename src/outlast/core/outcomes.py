"""The words for what became of a run, a wait and a tool call.

The API sends these values, and the commands and the Studio show them unchanged.
"""

from typing import Literal

from outlast.core.codec import Json

Trouble = Literal["failed", "outcome unknown", "refused", "cut off"]
RunOutcome = (
    Literal["queued", "running", "waiting", "retrying", "blocked", "completed", "cancelled"]
    | Trouble
)
CallOutcome = Literal[
    "done",
    "done with edits",
    "awaiting approval",
    "rejected",
    "not run",
    "failed",
    "outcome unknown",
]
WaitOutcome = Literal[
    "pending",
    "answered",
    "approved",
    "approved with edits",
    "approved by silence",
    "rejected",
    "rejected by silence",
    "confirmed",
    "declined",
    "expired",
    "cancelled",
]
Fallback = Literal["approve", "reject"]

_TROUBLES: dict[str, Trouble] = {
    "outcome_unknown": "outcome unknown",
    "model_moderated": "refused",
    "model_reply_incomplete": "cut off",
}


def of_error(code: object) -> Trouble:
    return _TROUBLES.get(str(code), "failed")


def of_wait(
    kind: str,
    status: Literal["pending", "answered", "expired", "cancelled"],
    answer: Json,
    fallback: Fallback | None,
) -> WaitOutcome:
    match kind, status, answer:
        case "approval", "answered", {"approved": False}:
            return "rejected"
        case "approval", "answered", _:
            return "approved" if answer.get("payload") is None else "approved with edits"
        case "confirmation", "answered", _:
            return "confirmed" if answer["confirmed"] else "declined"
        case _, "expired", _ if fallback:
            return "approved by silence" if fallback == "approve" else "rejected by silence"
    return status


def of_call_without_one(content: str, is_error: bool) -> CallOutcome:
    """Read the outcome from the text of a tool's result that was stored with none."""
    if not is_error:
        return "done with edits" if content.startswith("A person changed") else "done"
    if content.startswith("A person rejected"):
        return "rejected"
    if content.startswith(("The tool did not run", "No tool ran", "There is no tool")):
        return "not run"
    is_unknown = "outcome is unknown" in content or "may have had its effect" in content
    return "outcome unknown" if is_unknown or "Check before doing it again" in content else "failed"

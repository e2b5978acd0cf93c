"""Converts waits to AG-UI interrupts, and resume entries to answers."""

from collections.abc import Sequence

from ag_ui import core as ag

from outlast.chat.session_view import SessionView
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.runs import Wait

_REASONS = {"question": "input_required"}
_TEXT = {"type": "string"}
_FLAG = {"type": "boolean"}


def interrupt(wait: Wait, subagents: Sequence[str]) -> ag.Interrupt:
    return ag.Interrupt(
        id=wait.id,
        reason="tool_call" if wait.is_gate else _REASONS.get(wait.kind, "confirmation"),
        message=wait.title,
        tool_call_id=wait.token if wait.is_gate else None,
        subagent_run_id=wait.run_id if wait.run_id in subagents else None,
        response_schema=_schema(wait),
        expires_at=wait.expires_at.isoformat() if wait.expires_at else None,
        metadata=wait.model_dump(
            include={"kind", "run_id", "topic", "payload", "audience"}, exclude_none=True
        ),
    )


def _schema(wait: Wait) -> dict[str, Json]:
    if wait.kind == "question":
        asked = wait.payload["questions"]
        required = [question["id"] for question in asked if not question["skippable"]]
        fields = {
            q["id"]: _TEXT
            | {"title": q["question"]}
            | ({"enum": q["options"]} if q["options"] else {})
            for q in asked
        }
    elif wait.kind == "approval":
        # Leave out the tool's schema, because its `$ref`s would not resolve when nested here.
        required, fields = ["approved"], {"approved": _FLAG, "reason": _TEXT}
        fields |= {} if wait.editable is False else {"editedArgs": {}}
    else:
        required, fields = ["confirmed"], {"confirmed": _FLAG, "feedback": _TEXT}
    return {"type": "object", "properties": fields, "required": required}


async def resume(thread: SessionView, entries: Sequence[ag.ResumeEntry]) -> None:
    """Apply the resume entries. Ignore any entry that names no open wait of this thread."""
    still_open = {wait.id: wait for wait in await thread.waits()} if entries else {}
    for named in still_open.keys() & {entry.interrupt_id for entry in entries}:
        await thread.require_may_answer(still_open[named])
    for entry in entries:
        if (wait := still_open.pop(entry.interrupt_id, None)) is None:
            continue
        if entry.status == "resolved":
            await thread.answer(wait, _answer(wait, entry.payload))
        elif wait.kind == "question":
            await thread.dismiss(wait)
        else:
            await thread.answer(wait, _answer(wait, {"approved": False, "confirmed": False}))


def _answer(wait: Wait, payload: Json) -> Json:
    if wait.kind == "question" and isinstance(payload, str):
        return {"answers": {wait.payload["questions"][0]["id"]: payload}}
    if not isinstance(payload, dict):
        problem = f"The payload for {wait.id} must be an object that fits its responseSchema."
        raise OutlastError("answer_invalid", problem)
    if wait.kind == "question":
        return {"answers": payload}
    if wait.kind == "approval":
        edited = payload.get("editedArgs")
        return {
            "approved": payload.get("approved"),
            "payload": edited,
            "reason": payload.get("reason"),
        }
    return {"confirmed": payload.get("confirmed"), "feedback": payload.get("feedback")}

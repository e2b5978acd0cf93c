"""Turns a wait for a person into requests to the host, and the host's replies into an answer."""

import json

from outlast.core.codec import Json, dumps
from outlast.core.errors import OutlastError
from outlast.core.host_protocol.events import ApprovalRequest, QuestionRequest
from outlast.core.host_protocol.translation import call_id
from outlast.core.ids import digest
from outlast.core.runs import ELICITATION, Wait

MAX_QUESTION = 8_192

_TRUTH = {True: "yes", False: "no"}


def grant_for(wait: Wait) -> str:
    """Return a digest that identifies an approval by its tool, title and arguments."""
    page = [wait.preview.digest] if wait.preview else []
    return digest(wait.topic, wait.title, json.dumps(wait.payload, sort_keys=True), *page)


def approval_request(wait: Wait) -> ApprovalRequest:
    return ApprovalRequest(
        id=wait.id,
        tool=wait.topic,
        tool_use_id=wait.token and call_id(wait.token),
        args=wait.payload,
        risk="high" if wait.topic == "run_command" else "medium",
        reason="\n".join([wait.title, *(wait.preview.lines if wait.preview else ())])[:4_096],
        binding=f"sha256:{digest(wait.id, grant_for(wait))}",
    )


class Interview:
    """The open questions of one wait.

    Each question is sent as its own request, and the wait is answered after the last reply.
    """

    def __init__(self, wait: Wait, session: str, run_id: str) -> None:
        self.wait, self.is_elicitation = wait, wait.topic == ELICITATION
        self._questions = wait.payload["questions"] if wait.kind == "question" else []
        self._answers: dict[str, str | None] = {}
        asked = [(each["question"], each["options"]) for each in self._questions]
        if self.is_elicitation or not asked:
            asked = [(wait.title, [] if self.is_elicitation else [*_TRUTH.values()])]
        bound = {"sessionId": session, "turnId": run_id, "toolUseId": wait.id}
        requests = (
            QuestionRequest(
                id=f"{wait.id}.{number}",
                question=text[:MAX_QUESTION] or "?",
                options=options or None,
                binding={**bound, "sequence": number},
                metadata=self.elicitation if self.is_elicitation else None,
            )
            for number, (text, options) in enumerate(asked, 1)
        )
        self.open = {request.id: request for request in requests}

    @property
    def elicitation(self) -> dict[str, Json]:
        given = self.wait.payload or {}
        about = {"kind": "mcp_elicitation", "elicitationId": self.wait.id}
        if "url" in given:
            return {**about, "mode": "url", "url": given["url"]}
        schema = given.get("schema") or {"type": "object", "properties": {}}
        return {**about, "mode": "form", "requestedSchema": schema}

    def take(self, id: str, answer: Json) -> Json:
        """Record a reply and return the answer so far, or None if a required one was skipped."""
        if self.wait.kind == "confirmation":
            is_yes = answer is not None if self.is_elicitation else _is_yes(answer)
            return {"confirmed": is_yes}
        if self.is_elicitation:
            if not isinstance(answer, dict | None):
                raise OutlastError("answer_invalid", "An elicitation takes an object, or null.")
            return {"answers": {name: _spelled(value) for name, value in (answer or {}).items()}}
        question, text = self._questions[int(id.rpartition(".")[2]) - 1], _spelled(answer)
        if text is None and not question["skippable"]:
            return None
        if text and question["options"] and text not in question["options"]:
            raise OutlastError("answer_invalid", f"It must be one of {question['options']}.")
        self._answers[question["id"]] = text
        return {"answers": self._answers}


def _is_yes(answer: Json) -> bool:
    if (text := (_spelled(answer) or "no").lower()) not in _TRUTH.values():
        raise OutlastError("answer_invalid", "It must be yes or no.")
    return text == "yes"


def _spelled(value: Json) -> str | None:
    match value:
        case None:
            return None
        case bool():
            return _TRUTH[value]
        case str():
            return value.strip() or None
        case list():
            return ", ".join(map(str, value))
    return dumps(value)

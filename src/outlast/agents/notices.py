"""Putting a run's id into a chat reply, and finding it when the reply comes back as history.

A reply that ends because its run is waiting has the id in a notice. A reply that calls a client's
tool has it in the id of the call.
"""

import re
from collections.abc import Sequence

from outlast.core.codec import Json
from outlast.core.messages import Message
from outlast.core.runs import FOR_PEOPLE, Wait

_NOTICE = re.compile(r"\[Waiting(?: for a person)?: [^\n]{0,1000}?Run (run_[0-9a-f]{24})\.\]")
_QUESTION = re.compile(r"your next message answers (wait_[0-9a-f]{24})\. Run run_")
_CALL = re.compile(r"call_([0-9a-f]{24})_\d+_\d+")


def notice(run_id: str, waits: Sequence[Wait]) -> str:
    if question := sole_question(waits):
        asked = dict.fromkeys((waits[0].title, question["question"]))
        options = f" ({' / '.join(question['options'])})" if question["options"] else ""
        waiting = f"[Waiting for a person: your next message answers {waits[0].id}. Run {run_id}.]"
        return f"{' '.join(asked)}{options}\n\n{waiting}"
    titles = "; ".join(" ".join(wait.title.split())[:200] for wait in waits[:3])
    more = f" and {len(waits) - 3} more" if len(waits) > 3 else ""
    if waits[0].kind not in FOR_PEOPLE:
        return f"[Waiting: {titles}{more}. This goes on by itself. Run {run_id}.]"
    return f"[Waiting for a person: {titles}{more}. This goes on once they answer. Run {run_id}.]"


def reference(run_id: str) -> Message:
    """A reply that stands for the messages of a run, as one with a notice does."""
    return Message(role="assistant", content=f"[Waiting: nothing. Run {run_id}.]")


def sole_question(waits: Sequence[Wait]) -> Json:
    """Return the question that a chat message would answer, or None.

    That is the first wait's question, provided that every wait asks exactly one question.
    """
    is_all = all(wait.kind == "question" and len(wait.payload["questions"]) == 1 for wait in waits)
    return waits[0].payload["questions"][0] if waits and is_all else None


def client_call_id(run_id: str, turn: int, index: int) -> str:
    return f"call_{run_id.removeprefix('run_')}_{turn}_{index}"


def named_run(message: Message) -> str | None:
    if message.role != "assistant" or message.source == "foreign":
        return None
    if found := _NOTICE.search(message.content):
        return found[1]
    calls = (_CALL.fullmatch(call.id) for call in message.tool_calls)
    return next((f"run_{call[1]}" for call in calls if call), None)


def named_question(message: Message) -> str | None:
    found = _QUESTION.search(message.content) if named_run(message) else None
    return found[1] if found else None


def without_notice(text: str) -> str:
    return _NOTICE.sub("", text).rstrip()

"""Pauses a workflow to ask a person for answers, or for a yes or no."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import ConfigDict, Field, StrictBool

from outlast.core.codec import Json, Record
from outlast.core.durations import Duration, seconds_or_none
from outlast.core.errors import OutlastError, UsageError
from outlast.core.fingerprints import fingerprint
from outlast.core.runs import Audience
from outlast.durable.awaiting import must_be_awaited
from outlast.durable.commands import OpenWait
from outlast.durable.instance import require_workflow

MAX_QUESTIONS = 100
MAX_REMARK = 10_000

Remark = Annotated[str, Field(max_length=MAX_REMARK)]


class Question(Record):
    """A question for a person. Its answer is returned under its `id`."""

    model_config = ConfigDict(extra="forbid")

    id: str = Field(min_length=1, max_length=200)
    question: str
    options: list[str] = Field(default_factory=list)
    """The allowed answers. If the list is empty, the answer is free text."""
    skippable: bool = False


class Answers(Record):
    """What a person sends for a list of questions. Null, or leaving one out, skips it."""

    model_config = ConfigDict(extra="forbid")

    answers: dict[str, Remark | None]
    reason: Remark | None = None

    def completed(self, questions: Sequence[Question]) -> "Answers":
        """Return a copy with an entry for every question, or raise an error listing the faults."""
        ids = [question.id for question in questions]
        faults = [f"there is no question {id!r:.200}" for id in self.answers if id not in ids][:10]
        given = {id: (self.answers.get(id) or "").strip() or None for id in ids}
        by_id = {}
        for question in questions:
            answer = given[question.id]
            if answer is None and not question.skippable:
                by_id[question.id] = "needs an answer"
            elif answer is not None and question.options and answer not in question.options:
                by_id[question.id] = f"must be one of {question.options}"
        if faults := faults + [f"{id!r} {fault}" for id, fault in by_id.items()]:
            problem = f"The answers do not fit: {'; '.join(faults)}."
            raise OutlastError("answer_invalid", problem, faults=by_id)
        return Answers(answers=given, reason=self.reason)


class ConfirmationAnswer(Record):
    """What a person sends for a confirmation."""

    model_config = ConfigDict(extra="forbid")

    confirmed: StrictBool
    feedback: Remark | None = None


@dataclass(frozen=True)
class Confirmation:
    """The result of `confirm`. After a timeout, `confirmed` is False and `timed_out` is True."""

    confirmed: bool
    feedback: str | None = None
    timed_out: bool = False


@must_be_awaited
async def ask(
    questions: Sequence[Question],
    *,
    title: str | None = None,
    timeout: Duration | None = None,
    to: Audience = "operator",
) -> dict[str, str | None]:
    """Wait for a person to answer questions. Call it in workflow code, not in a step.

    Args:
        questions: From 1 to 100 questions, each with a different id.
        title: The heading that the person sees. By default, the text of the first question.
        timeout: How long to wait, such as `"2h"`. By default there is no deadline.
        to: Who is asked. With `"operator"`, only operators see the questions. With `"caller"`, the
            person who is chatting with the agent sees them too.

    Returns:
        The answers by question id. A skipped question has the answer None.

    Raises:
        TimeoutError: Nobody answered in time.

    Example:
        ```python
        answers = await ask([Question(id="size", question="Which size?", options=["S", "M"])])
        size = answers["size"]
        ```
    """
    return answers_in(await require_workflow("ask").issue(asking(questions, title, timeout, to)))


def asking(
    questions: Sequence[Question], title: str | None, timeout: Duration | None, to: Audience
) -> OpenWait:
    if not 0 < len(questions) <= MAX_QUESTIONS or not all(type(q) is Question for q in questions):
        raise UsageError(f"ask takes a list of 1 to {MAX_QUESTIONS} Question objects.")
    if twice := [id for id, n in Counter(q.id for q in questions).items() if n > 1]:
        raise UsageError(f"Two questions have the id {twice[0]!r}. Give each its own.")
    ids = [question.id for question in questions]
    return OpenWait(
        kind="question",
        name="ask",
        fingerprint=fingerprint(ids),  # Only the ids, so the wording can change while runs wait.
        input={"questions": ids},
        title=str(title or questions[0].question),
        payload={"questions": [question.model_dump() for question in questions]},
        audience=_checked(to),
        timeout=seconds_or_none(timeout),
    )


def answers_in(closed: Json) -> dict[str, str | None]:
    if closed["status"] == "expired":
        raise TimeoutError("Nobody answered in time.")
    return dict(closed["answer"]["answers"])


@must_be_awaited
async def confirm(
    text: str, *, timeout: Duration | None = None, to: Audience = "operator"
) -> Confirmation:
    """Wait for a person's yes or no. Call it in workflow code, not in a step.

    Args:
        text: The question that the person sees.
        timeout: How long to wait, such as `"2h"`. A timeout counts as a no. By default there is no
            deadline.
        to: Who is asked. With `"operator"`, only operators see the question. With `"caller"`, the
            person who is chatting with the agent sees it too.
    """
    return confirmation_in(await require_workflow("confirm").issue(confirming(text, timeout, to)))


def confirming(text: str, timeout: Duration | None, to: Audience) -> OpenWait:
    return OpenWait(
        kind="confirmation",
        name="confirm",
        fingerprint=fingerprint(text),  # A yes to one text must never count for another.
        input={"text": text},
        title=str(text),
        audience=_checked(to),
        timeout=seconds_or_none(timeout),
    )


def confirmation_in(closed: Json) -> Confirmation:
    if closed["status"] == "expired":
        return Confirmation(confirmed=False, timed_out=True)
    return Confirmation(**closed["answer"])


def _checked(to: Audience) -> Audience:
    if to not in ("operator", "caller"):
        raise UsageError(f"to= must be 'operator' or 'caller', not {to!r}.")
    return to

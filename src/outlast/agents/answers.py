"""A chat message as the answer to the question on which a run waits."""

from datetime import datetime

from outlast.agents.branches import squeezed
from outlast.agents.notices import sole_question
from outlast.core.errors import OutlastError
from outlast.core.messages import Message
from outlast.core.runs import Run, Wait
from outlast.durable.questions import MAX_REMARK, Answers, Question
from outlast.store import journal, runs, tables, waits
from outlast.store.database import Tx

BY = "chat"


def answer(tx: Tx, run: Run, message: Message, token: str, now: datetime) -> Wait | None:
    """Close the run's question, if that is all that it waits for.

    The wait keeps the request's `token`, and which of the run's events the reply follows.
    """
    pending = waits.stopping(tx, run)
    if message.role != "user" or (asked := sole_question(pending)) is None:
        return None
    if len(message.content) > MAX_REMARK:
        raise OutlastError("answer_invalid", f"An answer may have {MAX_REMARK:,} characters.")
    question = Question(**asked)
    text = next((o for o in question.options if is_answer(message, o)), message.content)
    value = Answers(answers={question.id: text}).completed([question]).model_dump()
    value |= {"run_id": run.id, "seq": journal.last_seq(tx, run.id)}
    return waits.answer(tx, pending[0], value, BY, None, now, token=token)


def given_with(tx: Tx, token: str) -> Wait | None:
    """The latest question that a request like this one has answered."""
    found = waits.where(tx, tables.waits.c.token == token, tables.waits.c.answered_by == BY)
    return found[-1] if found else None


def given_in_chat(tx: Tx, run_id: str) -> list[str]:
    table = tables.waits
    family = table.c.run_id.in_(runs.family(run_id))
    found = waits.where(tx, family, table.c.kind == "question", table.c.answered_by == BY)
    return [text or "" for wait in found for text in wait.answer["answers"].values()]


def is_answer(message: Message, text: str) -> bool:
    said = squeezed(message.content).casefold()
    return message.role == "user" and said == squeezed(text).casefold()

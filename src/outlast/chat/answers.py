"""A chat message as the answer to the question on which a run waits."""

from collections.abc import Sequence
from datetime import datetime

from outlast.agents.notices import named_question, named_run, notice, sole_question
from outlast.agents.transcript import squeezed
from outlast.core.credentials import Credential
from outlast.core.errors import OutlastError
from outlast.core.messages import Message
from outlast.core.runs import Run, Wait
from outlast.db.transaction import Tx
from outlast.durable.questions import MAX_REMARK, Answers, Question
from outlast.engine import tables
from outlast.engine.store import journal, runs, waits
from outlast.sessions import message_history

BY = "chat"


def answer(
    tx: Tx, run: Run, message: Message, credential: Credential, token: str, now: datetime
) -> Wait | None:
    """Answer the run's question with the message, if the run waits only for questions.

    The wait stores the request's `token`, and the `seq` of the event after which the reply starts.
    """
    pending = [*map(credential.view_of, waits.stopping(tx, run))]
    if message.role != "user" or (asked := sole_question(pending)) is None:
        return None
    if len(message.content) > MAX_REMARK or message.images or message.files:
        problem = f"This answers a question, so it may have {MAX_REMARK:,} characters and no file."
        raise OutlastError("answer_invalid", problem)
    question = Question(**asked)
    text = next((o for o in question.options if is_answer(message, o)), message.content)
    value = Answers(answers={question.id: text}).completed([question]).model_dump()
    value |= {"run_id": run.id, "seq": journal.last_seq(tx, run.id)}
    return waits.answer(tx, pending[0], value, BY, None, now, token=token)


class Unseen(OutlastError):
    """The user has not seen the open question.

    The error shows it, so the next message can answer.
    """

    def __init__(self, run: Run, wait: Wait) -> None:
        problem = "Your message was not handled, because a question came while you were away."
        super().__init__("approval_pending", f"{problem} {notice(run.id, [wait])}")
        self.wait = wait


def note_shown(tx: Tx, wait: Wait) -> None:
    tx.execute(tables.waits.update().where(tables.waits.c.id == wait.id).values(is_shown=True))


def require_seen(tx: Tx, run: Run, credential: Credential) -> None:
    """Raise `Unseen` if the sender has not seen the open question, and so cannot answer it."""
    pending = [*map(credential.view_of, waits.stopping(tx, run))]
    if sole_question(pending) and pending[0].audience:  # Older waits do not say what was shown.
        this = tables.waits.c.id == pending[0].id
        if not waits.where(tx, this, tables.waits.c.is_shown):
            raise Unseen(run, pending[0])


def last_given(tx: Tx, run: Run) -> Wait | None:
    """The latest question of a run, or of its children, that a message has answered."""
    table = tables.waits
    found = waits.where(tx, table.c.run_id.in_(runs.family(run.id)), table.c.answered_by == BY)
    return found[-1] if found else None


def given_with(tx: Tx, token: str) -> Wait | None:
    """Return the latest question that a request with this token has answered."""
    found = waits.where(tx, tables.waits.c.token == token, tables.waits.c.answered_by == BY)
    return found[-1] if found else None


def given_after(tx: Tx, reply: Message, message: Message) -> Wait | None:
    """Return the question that `message` already answered when it was sent after `reply`."""
    table = tables.waits
    if wait_id := named_question(reply):
        which = table.c.id == wait_id
    elif run_id := named_run(reply):  # The question came after the reply had ended.
        which = table.c.run_id.in_(runs.family(run_id))
    else:
        return None
    for wait in waits.where(tx, which, table.c.kind == "question", table.c.answered_by == BY):
        if "seq" in wait.answer and any(
            is_answer(message, text or "") for text in wait.answer["answers"].values()
        ):
            return wait
    return None


def is_meant_for(tx: Tx, run: Run, sent: Sequence[Message]) -> bool:
    """Whether the last message follows on from the run. An edit or a regeneration does not."""
    if len(sent) > 1 and (wait_id := named_question(sent[-2])):
        return wait_id in [wait.id for wait in waits.stopping(tx, run)[:1]]
    if not run.input["messages"]:  # The run only compacts the history.
        return False
    own = Message(**run.input["messages"][-1])
    if len(sent) > 1:
        is_shown = own.role != "user" or any(is_answer(m, own.content) for m in sent[:-1])
        return is_shown or named_run(sent[-2]) is not None
    is_first = all(message.parent_id is None for message in message_history.of_run(tx, run)[:1])
    return not (is_first and is_answer(sent[0], own.content))


def is_answer(message: Message, text: str) -> bool:
    said = squeezed(message.content).casefold()
    return message.role == "user" and said == squeezed(text).casefold()

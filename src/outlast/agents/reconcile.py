"""Turning the history that a chat client sends into what its session does not have yet."""

from collections.abc import Iterator, Sequence

from outlast.agents.answers import given_in_chat, is_answer
from outlast.agents.branches import Place, Tree
from outlast.agents.notices import named_run, without_notice
from outlast.agents.records import HEAD
from outlast.core.errors import OutlastError
from outlast.core.messages import Message
from outlast.core.runs import Run
from outlast.store import lanes, ledger, runs, waits
from outlast.store.database import Tx


def tidied(sent: Sequence[Message]) -> list[Message]:
    """A client's messages, marked as its own and without the empty ones that providers refuse."""

    def marked(message: Message) -> Message:
        if message.role == "tool":
            content = message.content or "(no output)"
            return message.model_copy(update={"source": "client", "content": content})
        calls = [call.model_copy(update={"for_client": True}) for call in message.tool_calls]
        return message.model_copy(update={"tool_calls": calls})

    return [m for m in map(marked, sent[:-1]) if not m.is_empty] + [*map(marked, sent[-1:])]


def by_text(
    tx: Tx, agent: str, session_id: str | None, sent: Sequence[Message]
) -> tuple[Place, list[Message]]:
    """For a client that shows only the text of a reply."""
    after: Place = HEAD
    if session_id is not None and len(sent) > 1:
        after, sent = Tree(ledger.of_session(tx, agent, session_id)).locate_by_text(sent)
    return after, list(unfolded(tx, agent, sent))


def by_id(
    tx: Tx, agent: str, session_id: str, sent: Sequence[Message], *, again: bool
) -> tuple[Place, list[Message]]:
    """For a client that keeps every message with its id. There may be nothing new."""
    waiting = runs.in_lane(tx, lanes.of_session(agent, session_id))
    stored = ledger.of_session(tx, agent, session_id)
    queued = {m.get("client_id") for run in waiting for m in run.input["messages"]}
    queued -= {item.message.shown_id for item in stored}
    sent = [message for message in sent if message.client_id not in queued]
    after, new = Tree(stored).locate_by_id(sent, again=again and not waiting)
    return after, new if any(message.is_input for message in new) else []


def named(tx: Tx, agent: str, message: Message) -> Run | None:
    """The run of this agent's that a reply stands for."""
    run = runs.find(tx, run_id) if (run_id := named_run(message)) else None
    return run if run and (run.kind, run.name) == ("agent", agent) else None


def folded(tx: Tx, agent: str, sent: Sequence[Message]) -> list[Message]:
    """Without the answers to a run's questions and the replies to those, which are of that run."""
    kept: list[Message] = []
    answers: list[str] = []
    rest = iter(sent)
    for message in rest:
        if answers and message is not sent[-1] and is_answer(message, answers.pop(0)):
            if (reply := next(rest)).is_input:
                kept.append(reply)
                answers = []
            continue
        kept.append(message)
        run = named(tx, agent, message)
        answers = given_in_chat(tx, run.id) if run else []
    return kept


def unfolded(tx: Tx, agent: str, sent: Sequence[Message]) -> Iterator[Message]:
    """As the model should see them: a reply that names its run gives way to the real messages."""
    told = set()
    for message in sent:
        if (run := named(tx, agent, message)) is None:
            yield from plain([message])
        elif run.id not in told:
            told.add(run.id)
            _require_finished(tx, run)
            for real in ledger.of_run(tx, run)[len(run.input["messages"]) :]:
                if real.source != "summary":
                    yield real.model_copy(update={"id": "", "parent_id": None})


def plain(sent: Sequence[Message]) -> Iterator[Message]:
    """Without our notices."""
    for message in sent:
        if named_run(message):
            message = message.model_copy(update={"content": without_notice(message.content)})
        if message.is_input or not message.is_empty:
            yield message


def refuse_if_stuck(tx: Tx, run: Run) -> None:
    if run.status == "blocked":
        run.result()
    if pending := waits.stopping(tx, run):
        raise OutlastError(
            "approval_pending",
            f"The run {run.id} waits for a person ({pending[0].title}, {pending[0].id}). Send "
            "this message again once they have answered.",
        )


def _require_finished(tx: Tx, run: Run) -> None:
    if not run.finished:
        refuse_if_stuck(tx, run)
        problem = f"The run {run.id} is still at work. Send this message again when it has ended."
        raise OutlastError("approval_pending", problem)

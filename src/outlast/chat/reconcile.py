"""Finding which messages in a chat client's history the session does not have yet."""

from collections.abc import Collection, Iterator, Sequence

from outlast.agents.notices import named_run, without_notice
from outlast.agents.records import HEAD
from outlast.chat.answers import given_after
from outlast.chat.branches import Place, Tree, says_the_same
from outlast.core import key_prefixes
from outlast.core.credentials import ANONYMOUS, Credential, Trust
from outlast.core.errors import OutlastError
from outlast.core.ids import derived_id
from outlast.core.messages import Message
from outlast.core.runs import Run
from outlast.db.transaction import Tx
from outlast.engine.store import concurrency, runs, waits
from outlast.sessions import message_history
from outlast.sessions.session import SessionData

_REFUSALS = ("model_request_refused", "model_moderated", "model_context_exceeded")


def tidied(sent: Sequence[Message]) -> list[Message]:
    """Mark a client's tool calls and results as its own, and fix what a provider would refuse."""
    kept: list[Message] = []
    taken, renamed = {""}, dict[str | None, str]()
    for position, message in enumerate(sent, 1):
        calls = []
        for call in message.tool_calls:
            renamed[call.id] = derived_id("call", len(taken)) if call.id in taken else call.id
            taken.add(renamed[call.id])
            calls.append(call.model_copy(update={"id": renamed[call.id], "for_client": True}))
        changes: dict[str, object] = {"tool_calls": calls}
        if message.role == "tool":
            id = renamed.get(message.tool_call_id, message.tool_call_id)
            changes = {
                "source": "client",
                "tool_call_id": id,
                "content": message.content or "(no output)",
            }
        if not (message := message.model_copy(update=changes)).is_empty or position == len(sent):
            kept.append(message)
    return kept


def by_text(
    tx: Tx, agent: str, session_id: str | None, sent: Sequence[Message]
) -> tuple[Place, list[Message]]:
    """Find the new messages and their place, for a client that keeps only the text of replies."""
    if session_id is not None and len(sent) == 1 and sent[0].role == "user":
        return _past_refusal(tx, concurrency.session_key(agent, session_id)), list(sent)
    stored = SessionData.named(agent, session_id).messages.every(tx) if session_id else []
    unfinished = (
        runs.unfinished_with_key(tx, concurrency.session_key(agent, session_id))
        if session_id
        else []
    )
    sent, begun = folded(tx, sent), {item.run_id for item in stored}
    for run in unfinished:
        sent = sent if run.id in begun else _without_queued(run, sent)
    tree = Tree(stored, {run.id for run in unfinished})
    after, rest = tree.locate_by_text(sent) if sent else (HEAD, [])
    new = list(unfolded(tx, rest))
    _require_owed(new[-1:], tree.owed(after) | _client_calls(new))
    return after, new


def after_run(
    tx: Tx, run: Run, sent: Sequence[Message], trust: Trust
) -> tuple[Place, list[Message]]:
    """Go on from the end of a run. With no session, its whole conversation is sent again."""
    own = message_history.of_run(tx, run)
    new = [message for message in sent if trust.history or message.is_input]
    called = _client_calls([*own, *new] if trust.tool_results else own)
    _require_owed(new, called - {message.tool_call_id for message in own})
    if run.session_id is None:
        _require_finished(tx, run)
        return HEAD, [*_copies(run, own or [Message(**m) for m in run.input["messages"]]), *new]
    head = SessionData.named(run.name, run.session_id).messages.head(tx)
    return own[-1].id if own and run.finished and own[-1].id != head else HEAD, new


def _client_calls(messages: Sequence[Message]) -> set[str]:
    return {call.id for message in messages for call in message.tool_calls if call.for_client}


def _require_owed(messages: Sequence[Message], owed: Collection[str]) -> None:
    for id in (m.tool_call_id for m in messages if m.role == "tool" and m.tool_call_id not in owed):
        problem = f"No call of the client's tools awaits a result for {id!r:.200}."
        raise OutlastError("request_invalid", problem)


def _without_queued(run: Run, sent: Sequence[Message]) -> list[Message]:
    """Remove a queued run's messages. They are not in the message history yet, but are not new."""
    earlier = [message for message in sent[:-1] if named_run(message) != run.id]
    for queued in run.input["messages"]:
        copies = [n for n, m in enumerate(earlier) if says_the_same(Message(**queued), m)]
        earlier = [message for n, message in enumerate(earlier) if n not in copies[-1:]]
    return [*earlier, *sent[-1:]]


def _past_refusal(tx: Tx, concurrency_key: str) -> Place:
    """Return where to continue. Skip input that the provider refused: it would fail again."""
    last = runs.last_with_key(tx, concurrency_key)
    if last and last.error and last.error.code in _REFUSALS:
        own = message_history.of_run(tx, last)
        is_to_blame = last.error.code == "model_moderated" or any(m.images or m.files for m in own)
        if own and len(own) == len(last.input["messages"]) and is_to_blame:
            return own[0].parent_id
    return HEAD


def by_id(
    tx: Tx, agent: str, session_id: str, sent: Sequence[Message], *, again: bool
) -> tuple[Place, list[Message]]:
    """Find the new messages, if any, and their place, for a client that keeps message ids."""
    waiting = runs.unfinished_with_key(tx, concurrency.session_key(agent, session_id))
    stored = SessionData.named(agent, session_id).messages.every(tx)
    queued = {m.get("client_id") for run in waiting for m in run.input["messages"]}
    queued -= {item.message.shown_id for item in stored}
    sent = [message for message in sent if message.client_id not in queued]
    after, new = Tree(stored).locate_by_id(sent, again=again and not waiting)
    return after, new if any(message.is_input for message in new) else []


def vouched(tx: Tx, agent: str, credential: Credential, sent: Sequence[Message]) -> list[Message]:
    """Remove each reply's reference to a run, unless the run belongs to this agent and caller."""

    def checked(message: Message) -> Message:
        run = named(tx, message)
        is_whole = run and (credential.staff or not run.parent_id)
        if run and is_whole and (run.kind, run.name) == ("agent", agent) and credential.owns(run):
            return message
        return next(plain([message]), Message(role="assistant"))

    return [m for m in map(checked, sent) if m.is_input or not m.is_empty]


def named(tx: Tx, message: Message) -> Run | None:
    """Return the run that a reply refers to."""
    return runs.find(tx, run_id) if (run_id := named_run(message)) else None


def folded(tx: Tx, sent: Sequence[Message]) -> list[Message]:
    """Remove the answers to a run's questions, and the replies to them: they belong to the run."""
    inner = set()
    for position in range(1, len(sent) - 1):
        if given_after(tx, sent[position - 1], sent[position]):
            inner |= {position} if sent[position + 1].is_input else {position, position + 1}
    return [message for position, message in enumerate(sent) if position not in inner]


def unfolded(tx: Tx, sent: Sequence[Message]) -> Iterator[Message]:
    """Replace each reply that refers to a run with the run's real messages, for the model."""
    told = set()
    for message in sent:
        if (run := named(tx, message)) is None:
            yield message
        elif run.id not in told:
            told.add(run.id)
            _require_finished(tx, run)
            yield from _copies(run, message_history.of_run(tx, run)[len(run.input["messages"]) :])


def _copies(run: Run, messages: Sequence[Message]) -> Iterator[Message]:
    """A run's messages as the input of another run. Their files stay where they are."""
    area = key_prefixes.of(run.id, run.session_id)
    for real in (message for message in messages if message.source != "summary"):
        files = [f.model_copy(update={"area": f.area or area}) for f in real.files]
        yield real.model_copy(update={"id": "", "parent_id": None, "files": files})


def plain(sent: Sequence[Message]) -> Iterator[Message]:
    """Remove our notices from the messages, so that no message refers to a run."""
    for message in sent:
        if named_run(message):
            text = without_notice(message.content)
            message = message.model_copy(update={"content": text, "source": "foreign"})
        if message.is_input or not message.is_empty:
            yield message


def refuse_if_stuck(tx: Tx, run: Run) -> None:
    if run.status == "blocked":
        run.result()
    if pending := [*map(ANONYMOUS.view_of, waits.stopping(tx, run))]:
        raise OutlastError(
            "approval_pending",
            f"The run {run.id} waits for a person ({pending[0].title}, {pending[0].id}). Send "
            "this message again once they have answered.",
        )


def _require_finished(tx: Tx, run: Run) -> None:
    if not run.finished:
        refuse_if_stuck(tx, run)
        problem = f"The run {run.id} is still at work. Send this message again when it has ended."
        raise OutlastError("busy", problem)

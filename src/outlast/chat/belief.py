"""What is believed of the messages that a less trusted client sends, such as a browser."""

from collections.abc import Sequence

from outlast.agents.records import HEAD
from outlast.chat.branches import Place, Tree
from outlast.chat.reconcile import named
from outlast.core.credentials import Trust
from outlast.core.errors import OutlastError
from outlast.core.messages import Message
from outlast.db.transaction import Tx
from outlast.sessions import message_history
from outlast.sessions.message_history import StoredMessage
from outlast.sessions.session import SessionData


def believed(
    tx: Tx,
    data: SessionData,
    trust: Trust,
    sent: Sequence[Message],
    found: tuple[Place, list[Message]],
) -> tuple[Place, list[Message]]:
    """Given the messages that are not stored yet and their place, return those that count.

    An edit or a regeneration of what is stored still makes a branch. Any other history is dropped,
    and the last message goes on from the end of the stored conversation.
    """
    after, new = found
    if trust.history and trust.tool_results:
        return found
    stored, latest = _stored(tx, data, sent)
    if not trust.tool_results:
        _require_asked(new, stored, trust)
    if trust.history:
        return found
    start = max((n + 1 for n, message in enumerate(new) if not message.is_input), default=0)
    tail = new[start:]
    results = [message for message in tail if message.role == "tool"]
    if start or (tail[1:] and not results):
        after = latest
    owed = Tree(stored).owed(after)
    if trust.tool_results and start and any(m.tool_call_id not in owed for m in results):
        return after, [Message(role="assistant", tool_calls=new[start - 1].tool_calls), *tail]
    if not any(result.tool_call_id in owed for result in results):
        return after, [message for message in tail[-1:] if message.role == "user"]
    return after, [m for m in tail if m.role == "user" or m.tool_call_id in owed]


def _stored(
    tx: Tx, data: SessionData, sent: Sequence[Message]
) -> tuple[list[StoredMessage], Place]:
    """Return what we hold of the conversation, and its end.

    With no session, that is the messages of the client's own runs which its replies refer to.
    """
    if data.id is not None:
        return data.messages.every(tx), HEAD
    referred = [named(tx, message) for message in sent if message.role == "assistant"]
    stored = [
        StoredMessage(run.id, message)
        for run in {run.id: run for run in referred if run}.values()
        for message in message_history.of_run(tx, run)
    ]
    return stored, stored[-1].message.id if stored and referred[-1] else None


def _require_asked(new: Sequence[Message], stored: Sequence[StoredMessage], trust: Trust) -> None:
    """A frontend also sends back the results that it was shown. Those are dropped, not refused."""
    asked = {call.id for item in stored for call in item.message.tool_calls if call.for_client}
    shown = set() if trust.history else {item.message.shown_id for item in stored}
    for message in new:
        is_known = message.tool_call_id in asked or message.client_id in shown
        if message.source == "client" and not is_known:
            raise OutlastError(
                "forbidden",
                f"Nobody asked this client for the result of {message.tool_call_id!r:.200}. A "
                "person may send such results only with allow_tool_results in [auth].",
            )

"""The messages of agent runs. They are only ever added, and each points to the previous message."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa
from pydantic import TypeAdapter

from outlast.core.callers import Partition
from outlast.core.codec import Json, loads
from outlast.core.documents import Citation
from outlast.core.events import MessageAdded, ToolReturned
from outlast.core.messages import Message
from outlast.core.runs import Run
from outlast.db import partitions
from outlast.db.rows import put, unless_there
from outlast.db.transaction import Tx
from outlast.engine.run_hooks import Commit
from outlast.engine.store import runs
from outlast.sessions.tables import messages, sessions

_HEAD = sa.select(sessions.c.head_id).where(
    sessions.c.agent == sa.bindparam("agent"), sessions.c.id == sa.bindparam("session")
)
_LINK = sa.select(messages.c.number, messages.c.parent_id, messages.c.message)
_TIP = _LINK.where(messages.c.id == sa.bindparam("tip")).cte(recursive=True)
_CHAIN = _TIP.union_all(_LINK.where(messages.c.id == _TIP.c.parent_id))
_BRANCH = sa.select(sa.type_coerce(_CHAIN.c.message, sa.Text)).order_by(_CHAIN.c.number)
_NEAR = _LINK.add_columns(sa.literal(1, sa.Integer).label("depth"))
_NEAR_TIP = _NEAR.where(messages.c.id == sa.bindparam("tip")).cte(recursive=True)
_NEAR_CHAIN = _NEAR_TIP.union_all(
    _LINK.add_columns(_NEAR_TIP.c.depth + 1).where(
        messages.c.id == _NEAR_TIP.c.parent_id, _NEAR_TIP.c.depth < sa.bindparam("most")
    )
)
_LATEST = sa.select(sa.type_coerce(_NEAR_CHAIN.c.message, sa.Text)).order_by(_NEAR_CHAIN.c.number)
_FIRST_PAGE = 200
_MESSAGES = TypeAdapter(list[Message])


@dataclass(frozen=True)
class StoredMessage:
    run_id: str
    message: Message
    run_ending: Json = None


@dataclass(frozen=True)
class MessageHistory:
    """A session's messages, which form a tree. A run outside any session has the id None."""

    agent: str
    session_id: str | None

    def append(
        self, tx: Tx, added: Sequence[StoredMessage], whose: Partition | None, now: datetime
    ) -> None:
        """A session stays that of the person with whose message it began."""
        if not added:
            return
        shared = {**vars(self), "created_at": now}
        rows = [
            {**shared, **vars(item), "id": item.message.id, "parent_id": item.message.parent_id}
            for item in added
        ]
        tx.defer(unless_there(tx.dialect.name, messages), rows)
        if self.session_id is not None:
            moved = {"head_id": added[-1].message.id, "updated_at": now}
            owner = partitions.values(whose)
            row = {"agent": self.agent, "id": self.session_id, **moved, **owner}
            put(tx, sessions, row, keep=[*owner])

    def head(self, tx: Tx) -> str | None:
        """The id of the latest message, which is the tip of the current branch."""
        found: str | None = tx.scalar(_HEAD, {"agent": self.agent, "session": self.session_id})
        return found

    def current_branch(self, tx: Tx) -> list[Message]:
        return branch(tx, self.head(tx))

    def every(self, tx: Tx) -> list[StoredMessage]:
        """The messages of all branches, the oldest first."""
        return _stored(tx, self._rows) if self.session_id else []

    def stored_at(self, tx: Tx, message_id: str | None) -> datetime | None:
        this = sa.select(messages.c.created_at).where(self._rows, messages.c.id == message_id)
        moment: datetime | None = tx.scalar(this)
        return moment

    def erase(self, tx: Tx) -> None:
        tx.execute(messages.delete().where(self._rows))
        tx.execute(sessions.delete().filter_by(agent=self.agent, id=self.session_id))

    @property
    def _rows(self) -> sa.ColumnElement[bool]:
        assert self.session_id is not None
        return (messages.c.agent == self.agent) & (messages.c.session_id == self.session_id)


def store_messages(tx: Tx, commit: Commit) -> None:
    """The commit hook that stores the messages which a run has added."""
    origin = commit.origin
    added = [e.message for e in commit.events if isinstance(e, MessageAdded | ToolReturned)]
    # A subtask has its parent's session id, but does not take a turn in that session.
    history = MessageHistory(origin.name, origin.session_id if commit.concurrency_key else None)
    stored = [StoredMessage(origin.run_id, message) for message in added]
    history.append(tx, stored, origin.partition, commit.now)


def erase_outside_sessions(tx: Tx, root_id: str) -> None:
    """Delete the messages of a run and its descendants, except those that belong to a session."""
    own = messages.c.run_id.in_(runs.family(root_id)) & messages.c.session_id.is_(None)
    tx.execute(messages.delete().where(own))


def rewrite_for_model(tx: Tx, message_id: str, fields: dict[str, Json]) -> None:
    """Store the fields that models see instead of a message's own.

    Clients still see the original.
    """
    this = messages.c.id == message_id
    stored = tx.execute(sa.select(messages.c.message).where(this)).scalar_one()
    if stored.get("rewritten") != fields:
        tx.execute(messages.update().where(this).values(message=stored | {"rewritten": fields}))


def branch(tx: Tx, tip: str | None) -> list[Message]:
    """The conversation that ends in a message, oldest first."""
    return parsed(tx.scalars(_BRANCH, {"tip": tip}).all())


def parsed(texts: Sequence[str]) -> list[Message]:
    """Parsing all messages at once takes half the time."""
    return _MESSAGES.validate_python(loads(f"[{','.join(texts)}]"))


def since_summary(tx: Tx, tip: str | None) -> list[Message]:
    """Return as much of a branch as a model sees: from the last message that a summary covers."""
    found, before, covered = list[Message](), tip, None
    while before:
        page = latest(tx, before, max(len(found), _FIRST_PAGE))
        found, before = page + found, page[0].parent_id if page else None
        covered = covered or next((m.covers for m in page[::-1] if m.source == "summary"), None)
        if (start := next((n for n, m in enumerate(page) if m.id == covered), None)) is not None:
            return found[start:]
    return found


def latest(tx: Tx, tip: str | None, limit: int) -> list[Message]:
    """Return the end of a branch, oldest first."""
    return parsed(tx.scalars(_LATEST, {"tip": tip, "most": limit}).all())


def of_run(tx: Tx, run: Run) -> list[Message]:
    """Return a run's messages, without the copies in forks of its session."""
    session_id = None if run.parent_id else run.session_id
    own = (messages.c.run_id == run.id) & (messages.c.session_id == session_id)
    return [stored.message for stored in _stored(tx, own)]


def run_of(tx: Tx, message_id: str) -> str | None:
    found: str | None = tx.scalar(sa.select(messages.c.run_id).where(messages.c.id == message_id))
    return found


def citations(tx: Tx, root_id: str) -> list[Citation]:
    """The passages that tools have offered in a run and its descendants."""
    has_some = sa.type_coerce(messages.c.message, sa.Text).contains('"citations":')
    found = _stored(tx, messages.c.run_id.in_(runs.family(root_id)) & has_some)
    return [citation for stored in found for citation in stored.message.citations]


def _stored(tx: Tx, which: sa.ColumnElement[bool]) -> list[StoredMessage]:
    rows = sa.select(*messages.c["run_id", "message", "run_ending"]).where(which)
    return [
        StoredMessage(row.run_id, Message.model_validate(row.message), row.run_ending)
        for row in tx.execute(rows.order_by(messages.c.number))
    ]

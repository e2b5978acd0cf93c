"""Storage for an editor session's own fields, such as its title and its grants."""

from collections.abc import Callable
from datetime import datetime

import sqlalchemy as sa

from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.db import rows
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.editor.tables import editor_sessions


class EditorSession(Record):
    """What is stored about an editor session besides its messages. This is a stored format."""

    agent: str
    session: str
    title: str | None = None
    forked_from: str | None = None
    grants: list[str] = []
    """The digests of the calls that are approved for the whole session."""
    is_archived: bool = False
    revision: int = 0
    created_at: datetime
    updated_at: datetime


def find(tx: Tx, agent: str, session: str) -> EditorSession | None:
    found = tx.scalar(sa.select(editor_sessions.c.desk).filter_by(agent=agent, session=session))
    return None if found is None else EditorSession.model_validate(found)


def get(tx: Tx, agent: str, session: str) -> EditorSession:
    if found := find(tx, agent, session):
        return found
    raise OutlastError("session_not_found", f"The agent '{agent}' has no session {session!r:.200}.")


def search(tx: Tx, agent: str, with_archived: bool, limit: int) -> list[EditorSession]:
    """List an agent's editor sessions, the most recently active first."""
    rows = (
        sa.select(editor_sessions.c.desk)
        .filter_by(agent=agent)
        .order_by(editor_sessions.c.updated_at.desc())
    )
    rows = rows if with_archived else rows.filter_by(is_archived=False)
    return [EditorSession.model_validate(each) for each in tx.scalars(rows.limit(limit))]


def change(
    tx: Tx,
    agent: str,
    session: str,
    now: datetime,
    changes: Callable[[EditorSession], dict[str, object]],
) -> EditorSession:
    """Set the fields that `changes` returns for the current record. Creates a missing record."""
    lock(tx, [f"desk {agent} {session}"])
    old = find(tx, agent, session)
    old = old or EditorSession(agent=agent, session=session, created_at=now, updated_at=now)
    new = old.model_copy(update={**changes(old), "revision": old.revision + 1, "updated_at": now})
    values = {"desk": new, "is_archived": new.is_archived, "updated_at": now}
    rows.put(tx, editor_sessions, {"agent": agent, "session": session, **values})
    return new


def touch(tx: Tx, agent: str, session: str, now: datetime) -> None:
    """Note that the session is active, and make it if it is new."""
    change(tx, agent, session, now, lambda _: {})


def erase(tx: Tx, agent: str, session: str) -> None:
    tx.execute(editor_sessions.delete().filter_by(agent=agent, session=session))

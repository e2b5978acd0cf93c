"""Whole sessions: listing, finding and deleting them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa
from pydantic import AliasChoices, Field

from outlast.core.callers import Partition
from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.db import audit
from outlast.db.database import lock
from outlast.db.paging import page
from outlast.db.rows import first
from outlast.db.text_search import contains
from outlast.db.transaction import Tx
from outlast.engine.run_hooks import Cleanup
from outlast.engine.store import concurrency, run_admin, runs
from outlast.services.platform import Platform
from outlast.sessions import follow_ups, message_history
from outlast.sessions.message_history import StoredMessage
from outlast.sessions.session import SessionData
from outlast.sessions.session_hooks import SessionHooks
from outlast.sessions.tables import messages, sessions

_WITH_HEAD = sa.select(sessions, messages.c.number).where(messages.c.id == sessions.c.head_id)


class Session(Record):
    """A conversation with one agent."""

    agent: str
    id: str
    head_id: str
    """The latest message, which ends the current branch."""
    updated_at: datetime
    tenant: str | None = None
    user: str | None = Field(default=None, validation_alias=AliasChoices("user", "user_id"))
    """The caller with whose message the session began, if any."""
    title: str = ""
    """The start of the first message. It is set only when sessions are listed."""

    @property
    def partition(self) -> Partition | None:
        return Partition.of(self.tenant, self.user)

    @property
    def data(self) -> SessionData:
        return SessionData.named(self.agent, self.id)


@dataclass(frozen=True)
class SessionFilters:
    equal: Mapping[str, str | None]
    agents: Collection[str] | None
    prefix: str
    text: str


def search(tx: Tx, filters: SessionFilters, cursor: str | None, limit: int) -> Page[Session]:
    equal, prefix, text = filters.equal, filters.prefix, filters.text
    rows = _WITH_HEAD.where(*(sessions.c[k] == v for k, v in equal.items() if v is not None))
    rows = rows if filters.agents is None else rows.where(sessions.c.agent.in_(filters.agents))
    rows = rows.where(sa.func.substr(sessions.c.id, 1, len(prefix)) == prefix)
    rows = rows.where(contains(sessions.c.id, text)) if text else rows

    def titled(row: sa.RowMapping) -> Session:
        own = (messages.c.agent == row["agent"]) & (messages.c.session_id == row["id"])
        opening = tx.scalar(
            sa.select(messages.c.message).where(own).order_by(messages.c.number).limit(1)
        )
        return Session.model_validate({**row, "title": (opening or {}).get("content", "")[:100]})

    return page(tx, rows, titled, cursor, limit)


def get(tx: Tx, agent: str, id: str) -> Session:
    if found := first(tx, Session, sessions.select().filter_by(agent=agent, id=id)):
        return found
    problem = f"The agent {agent!r:.200} has no session {id!r:.200}."
    raise OutlastError("session_not_found", problem)


def reserve(tx: Tx, agent: str, id: str) -> SessionData:
    """Lock a new session's id until the transaction ends. Raises if the session exists."""
    lock(tx, [key := concurrency.session_key(agent, id)])
    if (data := SessionData.named(agent, id)).messages.head(tx) or concurrency.holder(tx, key):
        raise OutlastError("session_exists", f"The agent '{agent}' already has a session {id!r}.")
    return data


def branch_up_to(tx: Tx, session: Session, message_id: str | None) -> list[StoredMessage]:
    stored = {item.message.id: item for item in session.data.messages.every(tx)}
    if (tip := message_id or session.head_id) not in stored:
        raise OutlastError("session_not_found", f"The session has no message {tip!r:.200}.")
    return [stored[message.id] for message in message_history.branch(tx, tip)]


def delete(tx: Tx, platform: Platform, session: Session, hooks: SessionHooks) -> list[Cleanup]:
    audit.record(tx, "session.deleted", f"{session.id} of {session.agent}", about=session.partition)
    return erase(tx, platform, session.agent, session.id, hooks)


def erase(tx: Tx, platform: Platform, agent: str, id: str, hooks: SessionHooks) -> list[Cleanup]:
    """Delete a session, and also its runs, because their journals hold what was said."""
    lock(tx, [key := concurrency.session_key(agent, id)])
    cleanups: list[Cleanup] = []
    for root in runs.ids_with_key(tx, key):
        if run_id := runs.unfinished_in_family(tx, root):
            problem = f"The session's run {run_id} has not ended. Cancel it first."
            raise OutlastError("run_state_conflict", problem)
        cleanups += run_admin.erase_family(tx, root, hooks.on_delete_run)
    cleanups.append(platform.discarding(tx, SessionData.named(agent, id).erase(tx)))
    follow_ups.erase(tx, agent, id)
    cleanups += filter(None, [hook(tx, agent, id) for hook in hooks.on_delete])
    return cleanups

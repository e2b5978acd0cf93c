"""Copying a session as it was at one of its messages."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from outlast.core.errors import OutlastError
from outlast.core.events import StateChanged
from outlast.core.ids import new_id
from outlast.core.key_prefixes import ATTACHMENTS
from outlast.core.messages import Message
from outlast.db.transaction import Tx
from outlast.engine.store import concurrency, journal, runs
from outlast.services.objects.store import StoredObject
from outlast.sessions import message_history, store
from outlast.sessions.states import State
from outlast.sessions.store import Session


def copy_rows(tx: Tx, source: Session, at: str | None, id: str, now: datetime) -> Session:
    """Copy a branch, its facts and the state to a new session, which shares nothing with it."""
    target = store.reserve(tx, source.agent, id)
    branch = store.branch_up_to(tx, source, at)
    ids: dict[str | None, str] = {item.message.id: new_id("msg") for item in branch}

    def copied(old: Message) -> Message:
        links = {"parent_id": ids.get(old.parent_id), "covers": ids.get(old.covers)}
        return old.model_copy(update={"id": ids[old.id], "client_id": old.shown_id, **links})

    copies = [replace(item, message=copied(item.message)) for item in branch]
    target.messages.append(tx, copies, source.partition, now)
    state = _state_at(tx, source, _moment_of(tx, source, at))
    target.state.change(tx, lambda _: state)
    left_out = {item.run_id for item in source.data.messages.every(tx)}
    left_out -= {item.run_id for item in branch}
    source.data.facts.copy_to(tx, target.facts, left_out if at else set())
    return store.get(tx, source.agent, id)


def files_at(tx: Tx, session: Session, at: str | None, skip_changed: bool) -> list[StoredObject]:
    """List the session's files at a message. Raises if any changed since, unless `skip_changed`."""
    area, files = session.data.area, session.data.files.every(tx)
    if (moment := _moment_of(tx, session, at)) is None:
        return files
    newer = session.data.files.created_after(tx, moment)
    # A queued message has its attachments stored already, so go by the branch and not by time.
    newer |= {file.key for file in files if file.key.startswith(f"{area}{ATTACHMENTS}/")}
    newer -= {area + f.path for m in message_history.branch(tx, at) for f in m.files + m.sent}
    files = [file for file in files if file.key not in newer]
    changed = [file.key.removeprefix(area) for file in files if file.updated_at > moment]
    if changed and not skip_changed:
        raise OutlastError(
            "run_state_conflict",
            f"{', '.join(changed[:5])} changed after that message, and cannot be copied as it "
            "was. To fork without such files, give skip_changed_files (--skip-changed-files).",
        )
    return [file for file in files if file.updated_at <= moment]


def _moment_of(tx: Tx, session: Session, at: str | None) -> datetime | None:
    """When a message was stored. None if it is the session's latest."""
    return None if at in (None, session.head_id) else session.data.messages.stored_at(tx, at)


def _state_at(tx: Tx, session: Session, moment: datetime | None) -> State:
    """Return the state at a time.

    A key that changed later gets its earlier value, or is left out.
    """
    state = session.data.state.get(tx)
    if moment is None:
        return state
    changes = sorted(_state_changes(tx, session), key=lambda change: change.at or moment)
    later = {change.key for change in changes if (change.at or moment) > moment}
    earlier = {c.key: c.value for c in changes if c.key in later and (c.at or moment) <= moment}
    return {key: value for key, value in state.items() if key not in later} | earlier


def _state_changes(tx: Tx, session: Session) -> Iterator[StateChanged]:
    for root in runs.ids_with_key(tx, concurrency.session_key(session.agent, session.id)):
        for run_id, name in runs.names_in_family(tx, root):
            seq = 0
            while name == session.agent and (events := journal.events_after(tx, run_id, seq)):
                yield from (event for event in events if isinstance(event, StateChanged))
                seq = events[-1].seq

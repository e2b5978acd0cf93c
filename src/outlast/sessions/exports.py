"""A session as JSON lines. A session only grows, so a mirror is an export that is appended to."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from outlast.core.callers import Partition
from outlast.core.codec import Json, Record
from outlast.core.errors import OutlastError, explain
from outlast.core.facts import Fact
from outlast.core.host_protocol.lines import LineDecoder, encode_line
from outlast.core.ids import checked_label, derived_id, new_id
from outlast.core.messages import Message
from outlast.db.transaction import Tx
from outlast.sessions import message_history
from outlast.sessions import store as sessions
from outlast.sessions.session import SessionData
from outlast.sessions.session_hooks import SessionHooks


class Header(Record):
    """The first line of an export."""

    format: Literal["outlast-session"]
    version: Literal[1]
    agent: str
    session: str
    lines: int | None = None
    """How many lines follow. None in a mirror, because a mirror grows."""
    tenant: str | None = None
    user: str | None = None
    """Whose the session is. An imported copy is theirs too, and is erased with them."""


class ExportLine(Record):
    """A line that holds a message, a fact or the whole state. This is a stored format."""

    message: Message | None = None
    run_id: str = ""
    fact: Fact | None = None
    state: dict[str, Json] | None = None


def export(tx: Tx, agent: str, id: str, hooks: SessionHooks) -> bytes:
    about: dict[str, Json] = {}
    if not any(find(tx, agent, id) for find in hooks.finders):
        about = sessions.get(tx, agent, id).model_dump(include={"tenant", "user"})
    lines = [*_lines(tx, agent, id)]
    return _encoded([_header(agent, id).model_copy(update=about | {"lines": len(lines)}), *lines])


def mirror(tx: Tx, agent: str, id: str, file: Path) -> None:
    """Append the lines that the file lacks. A half-written last line is removed first."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab+") as opened:
        opened.seek(0)
        whole = b"".join(opened.read().rpartition(b"\n")[:2])
        try:
            had = _parsed(whole)[1] if whole else []
        except OutlastError:
            file.with_suffix(f".{new_id('damaged')}").write_bytes(whole)
            whole, had = b"", []
        opened.truncate(len(whole))
        known = {_key(line) for line in had if line.state is None}
        known.add(next((_key(line) for line in reversed(had) if line.state is not None), ""))
        new = [line for line in _lines(tx, agent, id) if _key(line) not in known]
        opened.write(_encoded(new if whole else [_header(agent, id), *new]))


def header_of(content: bytes) -> Header:
    return _parsed(content)[0]


def restore(
    tx: Tx, content: bytes, agent: str, id: str, hooks: SessionHooks, now: datetime
) -> None:
    """Store an export as a new session."""
    data = sessions.reserve(tx, agent, checked_label("A session's name", id, "request_invalid"))
    header, lines = _parsed(content)
    said = [(line.run_id, line.message) for line in lines if line.message]
    # A session that keeps its name keeps its message ids, because a mirror finds lines by id.
    is_same = (header.agent, header.session) == (agent, id)
    ids: dict[str | None, str] = {}
    stored = []
    for run_id, old in said:
        if not old.id or old.id in ids or (old.parent_id and old.parent_id not in ids):
            raise _invalid(f"the message {old.id!r:.100} is there twice, or follows no earlier one")
        is_free = is_same and not message_history.latest(tx, old.id, 1)
        ids[old.id] = old.id if is_free else derived_id("msg", agent, id, old.id)
        links = {
            "id": ids[old.id],
            "parent_id": ids.get(old.parent_id),
            "covers": ids.get(old.covers),
        }
        stored.append(message_history.StoredMessage(run_id, old.model_copy(update=links)))
    data.messages.append(tx, stored, Partition.of(header.tenant, header.user), now)
    for fact in (line.fact for line in lines if line.fact):
        data.facts.append(tx, fact.id, fact.kind, fact.value, fact.run_id, fact.at)
    if state := next((line.state for line in reversed(lines) if line.state is not None), None):
        data.state.change(tx, lambda _: state)
    for hook in hooks.on_import:
        hook(tx, agent, id, now)


def _lines(tx: Tx, agent: str, id: str) -> Iterator[ExportLine]:
    data = SessionData.named(agent, id)
    yield from (ExportLine(message=s.message, run_id=s.run_id) for s in data.messages.every(tx))
    yield from (ExportLine(fact=fact) for fact in data.facts.after(tx, 0, data.facts.count(tx)))
    if state := data.state.get(tx):
        yield ExportLine(state=state)


def _key(line: ExportLine) -> str:
    return held.id if (held := line.message or line.fact) else repr(line.state)


def _header(agent: str, id: str) -> Header:
    return Header(format="outlast-session", version=1, agent=agent, session=id)


def _encoded(lines: Iterable[Record]) -> bytes:
    return b"".join(encode_line(line.model_dump(exclude_defaults=True)) for line in lines)


def _parsed(content: bytes) -> tuple[Header, list[ExportLine]]:
    """Parse an export.

    A last line that a crash left half-written is ignored. Other bad lines raise.
    """
    decoder = LineDecoder()
    values = decoder.feed(content)
    values += [value for value in decoder.close() if not isinstance(value, OutlastError)]
    for number, value in enumerate(values, 1):
        if isinstance(value, OutlastError):
            raise _invalid(f"its entry {number} is damaged ({value.message})")
    if not values:
        raise _invalid("it is empty")
    try:
        header, lines = (
            Header.model_validate(values[0]),
            [*map(ExportLine.model_validate, values[1:])],
        )
    except ValidationError as error:
        raise _invalid(explain(error)) from None
    if header.lines is not None and len(lines) < header.lines:
        raise _invalid(f"it is cut short, with {len(lines)} of its {header.lines} entries")
    return header, lines


def _invalid(cause: str) -> OutlastError:
    return OutlastError("request_invalid", f"This is no exported session: {cause}")

"""The one definition of what needs a person. Every list and count of it comes from here."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from outlast.core.errors import OutlastError
from outlast.core.inbox import InboxItem, InboxKind
from outlast.core.pages import Page
from outlast.core.runs import FOR_PEOPLE, RESTORE, Run
from outlast.core.unknown_outcomes import UnknownOutcome
from outlast.db import audit, rows
from outlast.db.paging import page_by_time
from outlast.db.transaction import Tx
from outlast.engine import tables
from outlast.engine.store import holds, runs, waits

MAX_COUNTED = 1_000

_runs, _waits, _unknown = tables.runs, tables.waits, tables.unknown_outcomes
_is_open = _unknown.c.status == "open"
_is_awaited = sa.exists().where(
    _waits.c.token == _runs.c.id, _waits.c.status == "answered", _waits.c.kind == "child"
)
# A failure that a parent has received is the parent's. An unknown outcome is listed as that.
_has_failed = sa.and_(
    _runs.c.status == "failed",
    _runs.c.dismissed_at.is_(None),
    runs.top_level | ~_is_awaited,
    ~sa.exists().where(_unknown.c.run_id == _runs.c.id, _is_open),
)
# A run that a failed parent holds goes on with that parent, which is listed.
_is_blocked = (_runs.c.status == "blocked") & (
    sa.func.coalesce(_runs.c.held_by, RESTORE) == RESTORE
)


class _Source(NamedTuple):
    rows: sa.Select[str, Any, Any]
    at: sa.ColumnElement[Any]
    key: sa.ColumnElement[Any]


def search(
    tx: Tx, kinds: Collection[InboxKind], name: str | None, cursor: str | None, limit: int
) -> Page[InboxItem]:
    wanted = [source for kind, source in _sources(name).items() if not kinds or kind in kinds]
    found = page_by_time(tx, wanted, lambda row: _item(tx, row), cursor, limit)
    return Page(data=[*filter(None, found.data)], next_cursor=found.next_cursor)


def counts(tx: Tx, name: str | None) -> dict[InboxKind, int]:
    """Count each kind, up to `MAX_COUNTED`."""
    sources = _sources(name)
    capped = (source.rows.limit(MAX_COUNTED).subquery() for source in sources.values())
    each = (sa.select(sa.func.count()).select_from(some).scalar_subquery() for some in capped)
    return dict(zip(sources, tx.execute(sa.select(*each)).one(), strict=True))


def has_failure(tx: Tx, run_id: str) -> bool:
    return bool(tx.scalar(sa.select(_runs.c.id).where(_runs.c.id == run_id, _has_failed)))


def dismiss(tx: Tx, run_id: str, now: datetime) -> Run:
    run = runs.get(tx, run_id, for_update=True)
    if run.status != "failed":
        problem = f"The run {run_id} is {run.status}. Only a failed run can be dismissed."
        raise OutlastError("run_state_conflict", problem)
    if holds.held_by(tx, run_id):
        problem = f"The run {run_id} holds its children. Retry it, or cancel it to end them."
        raise OutlastError("run_state_conflict", problem)
    if has_failure(tx, run_id):
        runs.update(tx, run_id, dismissed_at=now)
        runs.record_action(tx, "run.dismissed", run.name, run_id)
    return run


def dismiss_all(tx: Tx, name: str | None, until: datetime, now: datetime) -> int:
    """Dismiss the failures up to a time, except those of runs that hold their children."""
    held = _runs.alias()
    holders = sa.select(held.c.held_by).where(
        held.c.status == "blocked", held.c.held_by.is_not(None)
    )
    these = _runs.update().where(
        _has_failed, _named(name), _runs.c.ended_at <= until, _runs.c.id.not_in(holders)
    )
    if count := tx.execute(these.values(dismissed_at=now)).rowcount:
        audit.record(tx, "run.dismissed", f"{count:,} runs of {name or 'any name'}")
    return count


def _named(name: str | None) -> runs.Condition:
    """A trial needs nobody, since its eval reports whatever becomes of it."""
    return _runs.c.trial.is_(None) & (_runs.c.name == name if name else sa.true())


def _sources(name: str | None) -> dict[InboxKind, _Source]:
    def of(kind: str, table: sa.Table, *where: runs.Condition) -> sa.Select[str, Any, Any]:
        columns = sa.literal(kind).label("kind"), table.c.number, _runs.c.name
        source = table if table is _runs else table.join(_runs)
        return sa.select(*columns).select_from(source).where(_named(name), *where)

    def waiting(kind: str) -> _Source:
        open_ones = of(kind, _waits, waits.pending, _waits.c.kind == kind)
        return _Source(open_ones, _waits.c.created_at, _waits.c.id)

    step = _unknown.c.run_id + " " + _unknown.c.step_id
    return {
        "unknown": _Source(of("unknown", _unknown, _is_open), _unknown.c.created_at, step),
        "approval": waiting("approval"),
        "question": waiting("question"),
        "confirmation": waiting("confirmation"),
        "blocked": _Source(of("blocked", _runs, _is_blocked), _runs.c.created_at, _runs.c.id),
        "failed": _Source(of("failed", _runs, _has_failed), _runs.c.ended_at, _runs.c.id),
    }


def _item(tx: Tx, row: sa.RowMapping) -> InboxItem | None:
    """Load what a row refers to. It may have been deleted since."""
    number, known = row["number"], {"kind": row["kind"], "name": row["name"]}
    if row["kind"] in FOR_PEOPLE:
        for wait in waits.where(tx, _waits.c.number == number):
            at, title = wait.created_at, wait.title
            return InboxItem(**known, at=at, title=title, run_id=wait.run_id, wait=wait)
    elif row["kind"] == "unknown":
        if step := rows.first(tx, UnknownOutcome, _unknown.select().filter_by(number=number)):
            at, title = step.created_at, f"Did {step.call.name} happen?"
            return InboxItem(**known, at=at, title=title, run_id=step.run_id, unknown=step)
    elif run := rows.first(tx, Run, _runs.select().filter_by(number=number)):
        at, title = run.ended_at or run.created_at, run.error.summary if run.error else ""
        return InboxItem(**known, at=at, title=title, run_id=run.id, run=run)
    return None

"""Searching runs for words, without reading every run.

A background job copies the text of ended runs into a trigram index, so that no run's own commit
pays for it. A search reads the runs that the index names, and those that the job has not reached.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from outlast.core.codec import dumps
from outlast.core.errors import OutlastError
from outlast.db import markers
from outlast.db.database import lock
from outlast.db.text_search import contains, folded_json
from outlast.db.transaction import Tx
from outlast.engine.store.runs import Condition
from outlast.engine.tables import run_texts, runs

MAX_SEARCH = 200
MAX_INDEXED = 2_000
"""Characters. A run with more text is read by every search."""
COMMON = 2_000
"""With this many hits, reading the newest runs fills a page sooner than the index does."""
BATCH = 500
SETTLED = timedelta(minutes=1)
"""A run that ended this long ago is committed, also on a worker whose clock is a little behind."""

_INDEXED_UNTIL = "runs are indexed until"
_TOO_LONG = "toolongtoindex"
_LABELS = (runs.c.id, runs.c.name, runs.c.session_id)
_STORED = [sa.type_coerce(column, sa.Text) for column in (runs.c.input, runs.c.error)]


def mentioning(tx: Tx, search: str) -> Condition:
    """Match the runs that have each word in their id, name, session, input or error."""
    if len(search) > MAX_SEARCH:
        raise OutlastError("request_invalid", f"A search may have {MAX_SEARCH} characters.")

    def has(word: str) -> Condition:
        found = [contains(column, word, is_json=True) for column in _STORED]
        return sa.or_(*found, *(contains(column, word) for column in _LABELS))

    exact = sa.and_(sa.true(), *map(has, search.split()))
    words = [folded_json(dumps(word)[1:-1]) for word in search.split()]
    numbers = _candidates(tx, [word for word in words if len(word) >= 3])
    return exact if numbers is None else runs.c.number.in_(numbers) & exact


def index_some(tx: Tx, now: datetime) -> bool:
    """Index the next runs that have ended, and return whether more are left."""
    lock(tx, [_INDEXED_UNTIL])
    ended = runs.c.ended_at.between(_indexed_until(tx), until := now - SETTLED)
    ends = sa.select(runs.c.ended_at).where(ended, runs.c.ended_at > _indexed_until(tx))
    last = tx.scalar(ends.order_by(runs.c.ended_at).offset(BATCH).limit(1))
    cut = [sa.func.substr(column, 1, MAX_INDEXED + 1) for column in _STORED]
    found = sa.select(runs.c.number, *_LABELS, *cut).where(
        ended, runs.c.ended_at <= (last or until)
    )
    rows = [{"rowid": row[0], "text": _text(row[1:4], row[4:])} for row in tx.execute(found)]
    if rows:
        forget(tx, found.with_only_columns(runs.c.number))  # A retried run ends twice.
        tx.execute(run_texts.insert(), rows)
        markers.put(tx, _INDEXED_UNTIL, (last or until).isoformat())
    return last is not None


def forget(tx: Tx, numbers: sa.Select[Any]) -> None:
    tx.execute(run_texts.delete().where(run_texts.c.rowid.in_(numbers)))


def _candidates(tx: Tx, words: list[str]) -> list[int] | None:
    """Return the numbers of the runs that may match, or None if the index is no help."""
    if not words:
        return None
    # This goes first: a run that ends or is indexed meanwhile is then found by one of the queries.
    since, numbers = _indexed_until(tx), sa.select(runs.c.number)
    wanted = [numbers.where(runs.c.ended_at.is_(None)), numbers.where(runs.c.ended_at >= since)]
    for word in (max(words, key=len), _TOO_LONG):
        is_sqlite, text = tx.dialect.name == "sqlite", run_texts.c.text
        has = (
            text.match('"' + word.replace('"', '""') + '"')
            if is_sqlite
            else text.contains(word, autoescape=True)
        )
        wanted.append(sa.select(run_texts.c.rowid).where(has))
    found = [tx.scalars(query.limit(COMMON)).all() for query in wanted]
    return (
        None if any(len(some) == COMMON for some in found) else [n for some in found for n in some]
    )


def _indexed_until(tx: Tx) -> datetime:
    return datetime.fromisoformat(markers.get(tx, _INDEXED_UNTIL) or "1970-01-01T00:00Z")


def _text(labels: Sequence[str | None], stored: Sequence[str | None]) -> str:
    """Everything as JSON spells it, which is ASCII, and in lower case."""
    text = folded_json(" ".join([*map(dumps, filter(None, labels)), *filter(None, stored)]))
    return _TOO_LONG if len(text) > MAX_INDEXED else text

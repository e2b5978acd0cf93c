"""Newest-first pages, whose cursors stay valid while rows are added."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.db.transaction import Tx

T = TypeVar("T")

PAGE = 50
MAX_PAGE = 1_000

_TIME_CURSOR = re.compile(r"([0-9]{1,18})-(.+)")


def page(
    tx: Tx, rows: sa.Select[Any], make: Callable[[Any], T], cursor: str | None, limit: int
) -> Page[T]:
    number = rows.selected_columns.number
    check_limit(limit)
    if cursor is not None:
        if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
            raise OutlastError("request_invalid", "cursor must be the next_cursor of a page.")
        rows = rows.where(number < int(cursor))
    found = tx.execute(rows.order_by(number.desc()).limit(limit + 1)).mappings().all()
    more = str(found[limit - 1]["number"]) if len(found) > limit else None
    return Page(data=[make(row) for row in found[:limit]], next_cursor=more)


def page_by_time(
    tx: Tx,
    sources: Sequence[
        tuple[sa.Select[*tuple[Any, ...]], sa.ColumnElement[Any], sa.ColumnElement[Any]]
    ],
    make: Callable[[Any], T],
    cursor: str | None,
    limit: int,
) -> Page[T]:
    """Merge queries with the same columns. Each comes with its time, and a unique text for ties."""
    check_limit(limit)
    if not (last := _TIME_CURSOR.fullmatch(cursor or "")) and cursor is not None:
        raise OutlastError("request_invalid", "cursor must be the next_cursor of a page.")
    firsts = []
    for rows, moment, key in sources:
        at = sa.type_coerce(moment, sa.BigInteger)
        rows = rows.add_columns(at.label("sort_at"), key.label("sort_key"))
        if last:
            rows = rows.where(at <= int(last[1]), (at < int(last[1])) | (key < last[2]))
        firsts.append(rows.order_by(at.desc(), key.desc()).limit(limit + 1).subquery().select())
    merged = sa.union_all(*firsts).subquery()
    ordered = merged.select().order_by(merged.c.sort_at.desc(), merged.c.sort_key.desc())
    found = tx.execute(ordered.limit(limit + 1)).mappings().all()
    more = "{sort_at}-{sort_key}".format(**found[limit - 1]) if len(found) > limit else None
    return Page(data=[make(row) for row in found[:limit]], next_cursor=more)


def check_limit(limit: int) -> None:
    if not 1 <= limit <= MAX_PAGE:
        raise OutlastError("request_invalid", f"limit must be from 1 to {MAX_PAGE}, not {limit}.")


def matching(table: sa.Table, filters: Mapping[str, object]) -> sa.Select[Any]:
    """The rows whose columns equal the filters that are given."""
    return table.select().filter_by(**{k: v for k, v in filters.items() if v is not None})

"""Reading one row, and adding one that may be there already, on either database."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.dialects import postgresql, sqlite

from outlast.db.compiled_writes import Row
from outlast.db.transaction import Tx

M = TypeVar("M", bound=BaseModel)


def add_new(tx: Tx, table: sa.Table, rows: Row | Sequence[Row]) -> None:
    """Insert rows, and skip those that already exist."""
    tx.execute(unless_there(tx.dialect.name, table), rows)


def put(
    tx: Tx, table: sa.Table, row: Row, *, by: Sequence[str] = (), keep: Sequence[str] = ()
) -> None:
    """Insert a row, or update the existing row except for the columns in `keep`.

    The existing row is matched on the columns in `by`, or by default on the primary key.
    """
    key = tuple(by or table.primary_key.columns.keys())
    changed = tuple(name for name in row if name not in key and name not in keep)
    tx.defer(_overwriting(tx.dialect.name, table, key, changed), row)


@functools.cache
def unless_there(dialect: str, table: sa.Table) -> sa.Insert:
    return _insert(dialect, table).on_conflict_do_nothing()


@functools.cache
def _overwriting(
    dialect: str, table: sa.Table, key: tuple[str, ...], changed: tuple[str, ...]
) -> sa.Insert:
    insert = _insert(dialect, table)
    values = {name: insert.excluded[name] for name in changed}
    return insert.on_conflict_do_update(index_elements=key, set_=values)


def _insert(dialect: str, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def first(tx: Tx, model: type[M], query: sa.Select[Any], values: Row | None = None) -> M | None:
    row = tx.execute(query, values).mappings().first()
    return None if row is None else model.model_validate(row)

"""A write's SQL and values, as the driver takes them. The SQL is compiled only once."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

Write = sa.Insert | sa.Update | sa.Delete
Row = Mapping[str, object]

MAX_ROWS = 16
"""The most rows of one insert. Each number of rows is compiled and cached apart."""

_DIALECTS: dict[str, sa.Dialect] = {
    "postgresql": PGDialect_psycopg(paramstyle="format"),  # type: ignore[no-untyped-call]
    "sqlite": SQLiteDialect_pysqlite(paramstyle="qmark"),
}


def compiled(dialect: str, statement: Write, rows: Sequence[Row]) -> tuple[str, list[object]]:
    """Only an insert may have several rows."""
    sql, parameters = _compiled(dialect, statement, tuple(rows[0]), len(rows))
    return sql, [bind(rows[row].get(key, fixed)) for row, key, fixed, bind in parameters]


class _Parameter(NamedTuple):
    row: int
    key: str
    fixed: object
    """Its value, if the statement itself has one."""
    bind: Callable[[Any], object]


@functools.lru_cache(maxsize=1_000)
def _compiled(
    name: str, statement: Write, keys: tuple[str, ...], count: int
) -> tuple[str, list[_Parameter]]:
    dialect, places = _DIALECTS[name], dict[str, tuple[int, str]]()
    if isinstance(statement, sa.Insert):
        places = {f"{key}_{n}": (n, key) for n in range(count) for key in keys}
        columns = statement.table.c
        statement = statement.inline().values(
            [
                {key: sa.bindparam(f"{key}_{n}", type_=columns[key].type) for key in keys}
                for n in range(count)
            ]
        )
    made: Any = statement.compile(dialect=dialect, column_keys=[] if places else [*keys])
    parameters = []
    for each in made.positiontup:
        bound, (row, key) = made.binds[each], places.get(each, (0, each))
        bind = bound.type.dialect_impl(dialect).bind_processor(dialect) or _as_is
        parameters.append(_Parameter(row, key, bound.value, bind))
    return made.string, parameters


def _as_is(value: object) -> object:
    return value

"""Several writes as one Postgres statement, in which each is a common table expression."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

Write = sa.Insert | sa.Update | sa.Delete

MAX_ROWS = 16
"""The most rows of one insert. Each number of rows is compiled and cached apart."""

_DIALECT = PGDialect_psycopg(paramstyle="format")  # type: ignore[no-untyped-call]
_DIVISION_BY_ZERO = "22012"


class MergedWrites:
    def __init__(self) -> None:
        self._parts: dict[object, str] = {}
        """The SQL for each table."""
        self._values: list[object] = []
        self._if_unmatched: type[Exception] | None = None

    def __bool__(self) -> bool:
        return bool(self._parts)

    def changes(self, statement: Write) -> bool:
        """Whether one of these writes is to the same table."""
        return statement.table in self._parts

    def add(
        self,
        statement: Write,
        rows: Sequence[Mapping[str, object]],
        if_unmatched: type[Exception] | None = None,
    ) -> None:
        """Only an insert may have several rows, and only the first write `if_unmatched`."""
        sql, parameters = _compiled(statement, tuple(rows[0]), len(rows))
        self._values += [each.bind(rows[each.row].get(each.key, each.fixed)) for each in parameters]
        self._parts[statement.table] = f"{sql} RETURNING 1" if if_unmatched else sql
        self._if_unmatched = self._if_unmatched or if_unmatched

    def send(self, execute: Callable[[str, tuple[object, ...]], object]) -> None:
        parts, values, if_unmatched = self._parts.values(), self._values, self._if_unmatched
        self._parts, self._values, self._if_unmatched = {}, [], None
        writes = ", ".join(f"write_{n} AS ({sql})" for n, sql in enumerate(parts))
        # Plain SQL cannot raise, but a division by zero takes the whole statement back.
        last = "SELECT 1 / count(*) FROM write_0" if if_unmatched else "SELECT 1"
        try:
            execute(f"WITH {writes} {last}", tuple(values))
        except sa.exc.DataError as error:
            if if_unmatched and getattr(error.orig, "sqlstate", None) == _DIVISION_BY_ZERO:
                raise if_unmatched from None
            raise


class _Parameter(NamedTuple):
    row: int
    key: str
    fixed: object
    """Its value, if the statement itself has one."""
    bind: Callable[[Any], object]


@functools.lru_cache(maxsize=1_000)
def _compiled(statement: Write, keys: tuple[str, ...], count: int) -> tuple[str, list[_Parameter]]:
    places: dict[str, tuple[int, str]] = {}
    if isinstance(statement, sa.Insert):
        places = {f"{key}_{n}": (n, key) for n in range(count) for key in keys}
        columns = statement.table.c
        statement = statement.inline().values(
            [
                {key: sa.bindparam(f"{key}_{n}", type_=columns[key].type) for key in keys}
                for n in range(count)
            ]
        )
    compiled: Any = statement.compile(dialect=_DIALECT, column_keys=[] if places else [*keys])
    parameters = []
    for name in compiled.positiontup:
        bound, (row, key) = compiled.binds[name], places.get(name, (0, name))
        bind = bound.type.dialect_impl(_DIALECT).bind_processor(_DIALECT) or _as_is
        parameters.append(_Parameter(row, key, bound.value, bind))
    return compiled.string, parameters


def _as_is(value: object) -> object:
    return value

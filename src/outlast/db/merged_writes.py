"""Several writes as one Postgres statement, in which each is a common table expression."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from outlast.db.compiled_writes import Row, Write, compiled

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
        rows: Sequence[Row],
        if_unmatched: type[Exception] | None = None,
    ) -> None:
        """Only the first write may have `if_unmatched`, which is raised if it matches no row."""
        sql, values = compiled("postgresql", statement, rows)
        self._values += values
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

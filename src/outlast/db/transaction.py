"""A transaction that spends as few round trips as it can.

On Postgres it sends `BEGIN` only before a statement that needs it, and it sends the writes whose
results nobody needs as one statement. If that statement is all there is, it commits by itself.
"""

import sqlite3
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import sqlalchemy as sa

from outlast.db.compiled_writes import MAX_ROWS, Row, Write, compiled
from outlast.db.merged_writes import MergedWrites


class Tx(sa.Connection):
    """The connection that a query function is given."""

    def __init__(self, engine: sa.Engine, begin: str, actor: str | None) -> None:
        """`begin` is the statement that begins it. A read has no `actor`."""
        super().__init__(engine)
        self.actor = actor
        self.locks: dict[int, bool] = {}
        """The advisory locks that it holds, and whether each is exclusive."""
        self._begin_statement: str | None = begin
        self._deferred = MergedWrites() if self.dialect.name == "postgresql" else None

    def defer(self, statement: Write, rows: Row | Sequence[Row]) -> None:
        """Write before the next statement or the commit, in no order with other deferred writes.

        `statement` must be built only once, because its SQL is cached.
        """
        rows = [rows] if isinstance(rows, Mapping) else rows
        if len(rows) > MAX_ROWS:
            self.execute(statement, rows)
        elif self._deferred is None:
            self._write_to_sqlite(statement, rows)
        else:
            if self._deferred.changes(statement):  # One statement cannot change a row twice.
                self._prepare()
            self._deferred.add(statement, rows)

    def require(self, statement: sa.Update, values: Row, otherwise: type[Exception]) -> None:
        """Defer an update without which nothing may be stored. It raises if it matches no row."""
        if self._deferred is None:
            if not self._write_to_sqlite(statement, [values]):
                raise otherwise
            return
        if self._deferred:
            self._prepare()
        self._deferred.add(statement, [values], otherwise)

    def take_snapshot(self) -> None:
        """Have all statements see the same data, as they do on SQLite. Call this before any."""
        if self.dialect.name == "postgresql":
            self.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def commit(self) -> None:
        self._send_deferred()
        super().commit()

    def _write_to_sqlite(self, statement: Write, rows: Sequence[Row]) -> int:
        """Return how many rows it matched. SQLAlchemy's own execution would cost twice as much."""
        self._prepare()
        sql, values = compiled("sqlite", statement, rows)
        try:
            return cast(sqlite3.Connection, self.connection).cursor().execute(sql, values).rowcount
        except sqlite3.Error as error:
            raise sa.exc.DBAPIError.instance(sql, None, error, sqlite3.Error) from error

    def _prepare(self, statement: object = None) -> None:
        """Send what has to come before a statement."""
        if (begin := self._begin_statement) and not self._needs_no_transaction(statement):
            self._begin_statement = None
            super().exec_driver_sql(begin)
        self._send_deferred()

    def _needs_no_transaction(self, statement: object) -> bool:
        """Postgres gives each statement a snapshot of its own, even inside a transaction."""
        is_read = self.actor is None and isinstance(statement, sa.Select)
        return is_read and self._deferred is not None

    def _send_deferred(self) -> None:
        if self._deferred:
            self._deferred.send(super().exec_driver_sql)

    if not TYPE_CHECKING:  # So that callers keep SQLAlchemy's own signatures.

        def execute(self, statement: Any, *args: Any, **kwargs: Any) -> Any:
            self._prepare(statement)
            return super().execute(statement, *args, **kwargs)

        def scalar(self, statement: Any, *args: Any, **kwargs: Any) -> Any:
            self._prepare(statement)
            return super().scalar(statement, *args, **kwargs)

        def begin_nested(self) -> Any:
            self._prepare()
            return super().begin_nested()

        def exec_driver_sql(self, *args: Any, **kwargs: Any) -> Any:
            self._prepare()
            return super().exec_driver_sql(*args, **kwargs)

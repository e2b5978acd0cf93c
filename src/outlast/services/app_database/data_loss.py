"""Detecting whether a migration loses data, by watching what it does inside its transaction."""

import contextlib
import re
from collections.abc import Iterator

import sqlalchemy as sa

_NOT_THE_AUTHORS = ("outlast_", "alembic_")
_CHANGES_ROWS = re.compile(
    r"(?:^|;)\s*(DELETE|UPDATE|TRUNCATE|REPLACE|MERGE)\s+(?!(FROM\s+)?alembic_)", re.I
)
_DROPS = re.compile(r"\bDROP\s+(COLUMN|SCHEMA|TABLE)\s+(?:IF\s+EXISTS\s+)?\W?(\w+)", re.I)


class DataLoss(Exception):
    """A migration would lose data. The message says what would be lost."""


def columns_of(connection: sa.Connection) -> dict[str, str]:
    """The type of each of the author's columns, by `table.column`."""
    inspector = sa.inspect(connection)
    return {
        f"{table}.{column['name']}": str(column["type"])
        for table in inspector.get_table_names()
        if not table.startswith(_NOT_THE_AUTHORS)
        for column in inspector.get_columns(table)
    }


@contextlib.contextmanager
def only_adding(connection: sa.Connection) -> Iterator[None]:
    """Raise DataLoss after the block if it lost data, so that the transaction is rolled back."""
    before, statements = columns_of(connection), list[str]()

    def note(_: object, __: object, statement: str, *rest: object) -> None:
        statements.append(statement)

    sa.event.listen(connection, "before_cursor_execute", note)
    try:
        yield
    finally:
        sa.event.remove(connection, "before_cursor_execute", note)
    after, whole = columns_of(connection), "\n".join(statements)
    for name, kind in before.items():
        if after.get(name) != kind:
            raise DataLoss(f"{'changes the type of' if name in after else 'drops'} {name}")
    for statement in statements if before else ():
        # SQLite alters a table by copying it, and dropping the original.
        if (drop := _DROPS.search(statement)) and f"_alembic_tmp_{drop[2]}" not in whole:
            raise DataLoss(f"drops {drop[2]}")
        if _CHANGES_ROWS.search(statement):
            raise DataLoss("changes or deletes rows")

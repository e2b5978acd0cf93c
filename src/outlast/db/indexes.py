"""Adding an index to a table in use, without stopping its writers.

A migration builds an index only if that is quick. `build_missing` builds the others later.
"""

import sqlalchemy as sa
from sqlalchemy.schema import CreateIndex

from outlast.db.database import Database
from outlast.db.tables import metadata

SMALL = 10_000
"""The most rows that a Postgres migration indexes while it holds its locks."""

_STATES = sa.text(
    "SELECT c.relname, i.indisvalid OR EXISTS "
    "(SELECT FROM pg_stat_progress_create_index p WHERE p.index_relid = c.oid) "
    "FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid WHERE pg_table_is_visible(c.oid)"
)


def add_index(tx: sa.Connection, name: str, table: str, *columns: str, where: str = "") -> None:
    """For a migration. The index must also be in its package's `tables.py`."""
    is_large = f"SELECT 1 FROM {table} LIMIT 1 OFFSET {SMALL}"
    if tx.dialect.name == "sqlite" or not tx.exec_driver_sql(is_large).first():
        partial = where and f" WHERE {where}"
        tx.exec_driver_sql(f"CREATE INDEX {name} ON {table} ({', '.join(columns)}){partial}")


def build_missing(database: Database) -> None:
    """It can take minutes, so call it in a thread. A build that was cut off begins again."""
    if database.is_sqlite:
        return
    own = database.with_own_connection().engine
    try:
        with own.connect() as connection:
            is_usable = {row[0]: row[1] for row in connection.execute(_STATES)}
            for index in (index for table in metadata.sorted_tables for index in table.indexes):
                if not is_usable.get(index.name):
                    create = str(CreateIndex(index).compile(connection))
                    connection.exec_driver_sql(f"DROP INDEX CONCURRENTLY IF EXISTS {index.name}")
                    connection.exec_driver_sql(create.replace("INDEX", "INDEX CONCURRENTLY", 1))
    finally:
        own.dispose()

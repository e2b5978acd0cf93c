"""`ambient.database`: plain async SQLAlchemy on the author's own tables."""

from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.util import await_

from outlast.db.engines import parsed_url, tune_sqlite
from outlast.services.environment import Environment
from outlast.services.service import Service, refuse_in_workflow

if TYPE_CHECKING:  # These load SQLAlchemy's ORM, which costs 8 MiB in a process with no use for it.
    from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession

SCHEMA = "app"
"""The schema of the author's tables when they share a Postgres database with Outlast's tables."""


class AuthorDatabase(Service):
    """Async SQLAlchemy on your own tables. Errors are raised, not returned as a `Result`."""

    capability = "database.direct"

    @property
    def engine(self) -> "AsyncEngine":
        """The SQLAlchemy engine. All callers share it and its connection pool."""
        refuse_in_workflow("database")
        platform = self._platform
        if platform.app_engine is None:
            platform.app_engine = create_app_engine(platform.environment)

            @sa.event.listens_for(platform.app_engine.sync_engine, "engine_connect")
            def gate(connection: sa.Connection) -> None:
                try:
                    await_(platform.enter(self.capability))
                except BaseException:
                    connection.close()
                    raise

        return platform.app_engine

    def session(self) -> "AsyncSession":
        """Return a new session. For a write that must happen exactly once, use `@transaction`.

        Example:
            async with ambient.database.session() as session, session.begin():
                order = await session.get(OrderRow, order_id)
        """
        from sqlalchemy.ext.asyncio import AsyncSession

        return AsyncSession(self.engine, expire_on_commit=False)


def create_app_engine(environment: Environment) -> "AsyncEngine":
    from sqlalchemy.ext.asyncio import create_async_engine

    own = environment.app_database_url
    url = parsed_url(own.get_secret_value() if own else environment.database)
    if url.drivername == "sqlite":
        file = url.database if own else str(environment.data_dir / "app.db")
        url = url.set(drivername="sqlite+aiosqlite", database=file)
        engine = create_async_engine(url, connect_args={"timeout": 30})
        tune_sqlite(engine.sync_engine)
        sa.event.listen(engine.sync_engine, "savepoint", _begin_first)
        return engine
    engine = create_async_engine(
        url,
        connect_args={"prepare_threshold": None},
        pool_pre_ping=True,
        pool_size=environment.pool_size,
        max_overflow=0,
    )
    if not own:
        engine.dialect._get_default_schema_name = lambda connection: SCHEMA  # type: ignore[method-assign]
        sa.event.listen(engine.sync_engine, "connect", _create_schema, insert=True)
        sa.event.listen(engine.sync_engine, "begin", _enter_schema)
    return engine


def _begin_first(connection: sa.Connection, name: str | None) -> None:
    """The driver begins only at a write, and SQLite commits a savepoint that is outermost."""
    if not connection.connection.driver_connection.in_transaction:  # type: ignore[union-attr]
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def _enter_schema(connection: sa.Connection) -> None:
    """For one transaction only, because a pooler gives the connection to Outlast's queries too."""
    connection.connection.cursor().execute(f"SET LOCAL search_path TO {SCHEMA}")


def _create_schema(connection: Any, _: object) -> None:
    cursor = connection.cursor()
    cursor.execute("SELECT pg_advisory_xact_lock(hashtext('outlast app schema'))")
    cursor.execute(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}")
    connection.commit()

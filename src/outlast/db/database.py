"""Connections and transactions. Each query runs in a thread, as one transaction.

Building a statement costs three times as much as running it, so the most common statements are
built once, with named parameters.
"""

import asyncio
import contextlib
import functools
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from outlast.core.callers import actor
from outlast.core.errors import OutlastError
from outlast.db.columns import Moment

P = ParamSpec("P")
T = TypeVar("T")

Tx = sa.Connection

CONNECTING: dict[str, Any] = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "tcp_user_timeout": 30_000,
}
"""Postgres connection options. Without the last two, a lost server takes minutes to detect."""

_OUR_FAULTS = (sa.exc.IntegrityError, sa.exc.DataError)
_DEADLOCK = "40P01"
_LOCK_SPACE = 0x6F75746C
_LOCKS = 1024
"""Keys share this many advisory locks, so that no transaction can exhaust the server's."""
_LOCK = sa.select(
    sa.func.pg_advisory_xact_lock(_LOCK_SPACE, sa.bindparam("number", type_=sa.Integer))
)


class Database:
    """Runs query functions in transactions, on separate thread pools for reads and writes."""

    def __init__(self, url: str, *, patience: float = 30, pool: int = 10) -> None:
        """`patience` is how many seconds Postgres lets an idle transaction hold its locks."""
        self.engine = create_engine(url, patience, pool)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        self._readers = ThreadPoolExecutor(pool // 2, "outlast-read")
        # SQLite has one writer. Queueing for a thread is fairer than polling for its lock.
        self._writers = ThreadPoolExecutor(1 if self.is_sqlite else pool // 2, "outlast-write")

    async def read(
        self, query: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        work = functools.partial(self._transact, lambda tx: query(tx, *args, **kwargs), None)
        return await asyncio.get_running_loop().run_in_executor(self._readers, work)

    async def write(
        self, query: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        work = functools.partial(self._transact, lambda tx: query(tx, *args, **kwargs), actor.get())
        return await asyncio.get_running_loop().run_in_executor(self._writers, work)

    def read_blocking(self, query: Callable[[Tx], T]) -> T:
        """Run a read query from a thread that has no event loop."""
        return self._readers.submit(self._transact, query, None).result()

    async def close(self) -> None:
        for threads in (self._readers, self._writers):
            await asyncio.to_thread(threads.shutdown)
        self.engine.dispose()

    def _transact(self, query: Callable[[Tx], T], writer: str | None) -> T:
        while True:
            try:
                with self.engine.connect() as tx:
                    tx.info["actor"] = writer
                    write = writer is not None
                    if self.is_sqlite:
                        tx.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                    result = query(tx)
                    if write:
                        tx.commit()
                    return result
            except sa.exc.DBAPIError as error:
                if isinstance(error, _OUR_FAULTS):
                    raise
                if getattr(error.orig, "sqlstate", None) != _DEADLOCK:
                    where = self.engine.url.render_as_string(hide_password=True).partition("?")[0]
                    cause = str(error.orig).partition("\n")[0]
                    problem = f"The database at {where} cannot be used: {cause}"
                    raise OutlastError("database_unavailable", problem) from None


def create_engine(url: str, patience: float, pool: int) -> sa.Engine:
    parsed = parsed_url(url)
    options: dict[str, Any] = {"pool_size": pool, "max_overflow": 0, "hide_parameters": True}
    if parsed.drivername != "sqlite":
        engine = sa.create_engine(
            parsed.set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            connect_args=CONNECTING,
            **options,
        )

        @sa.event.listens_for(engine, "connect")
        def limit(connection: Any, _: object) -> None:
            connection.execute(f"SET idle_in_transaction_session_timeout = {patience * 1000:.0f}")
            connection.commit()

        return engine
    engine = sa.create_engine(url, connect_args={"isolation_level": None, "timeout": 30}, **options)
    tune_sqlite(engine)
    return engine


def tune_sqlite(engine: sa.Engine) -> None:
    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.cursor().execute(f"PRAGMA {pragma}")


def parsed_url(url: str) -> sa.URL:
    with contextlib.suppress(ValueError, sa.exc.ArgumentError):
        parsed = sa.make_url(url)
        is_file = parsed.drivername == "sqlite" and parsed.database not in (None, "", ":memory:")
        if is_file or parsed.get_backend_name() in ("postgres", "postgresql"):
            return parsed
    raise OutlastError(
        "configuration_invalid",
        "OUTLAST_DATABASE_URL must be postgresql://user:password@host:5432/name or "
        "sqlite:///path/to/file.",
    )


def lock(tx: Tx, keys: Iterable[str]) -> None:
    """Lock these keys until the transaction ends. SQLite has one writer, so it needs no lock."""
    if tx.dialect.name == "postgresql":
        for number in sorted({zlib.crc32(key.encode()) % _LOCKS for key in keys}):
            tx.execute(_LOCK, {"number": number})


def database_time(tx: Tx) -> datetime:
    """The database's own clock, on which all machines agree."""
    if tx.dialect.name == "sqlite":
        seconds = "(julianday('now') - 2440587.5) * 86400"
    else:
        seconds = "extract(epoch FROM clock_timestamp())"
    micros = sa.literal_column(f"CAST({seconds} * 1000000 AS BIGINT)", Moment)
    return tx.execute(sa.select(micros)).scalar_one()

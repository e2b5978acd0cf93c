"""Connections and transactions. Each query function is one transaction, and runs in a thread.

Building a statement costs three times as much as running it, so the most common statements are
built once, with named parameters.
"""

import asyncio
import contextvars
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from typing import Concatenate, ParamSpec, TypeVar, cast

import sqlalchemy as sa

from outlast.core.credentials import actor
from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError
from outlast.db.columns import Moment
from outlast.db.engines import create_engine
from outlast.db.group_commit import GroupCommit, QueuedWrite
from outlast.db.transaction import Tx

P = ParamSpec("P")
T = TypeVar("T")

_OUR_FAULTS = (sa.exc.IntegrityError, sa.exc.DataError)
_TRY_AGAIN = ("40P01", "55P03")
"""A deadlock, and a lock that a migration did not get in time."""
_LOCK_SPACE = 0x6F75746C
_LOCKS = 1024
"""Keys share this many advisory locks, so that no transaction can exhaust the server's."""
_NOW = {
    dialect: sa.select(sa.literal_column(f"CAST({seconds} * 1000000 AS BIGINT)", Moment))
    for dialect, seconds in (
        ("sqlite", "(julianday('now') - 2440587.5) * 86400"),
        ("postgresql", "extract(epoch FROM clock_timestamp())"),
    )
}


class Database:
    """Runs query functions in transactions, on separate thread pools for reads and writes."""

    def __init__(self, url: str, *, patience: float = 30, pool: int = 10) -> None:
        """`patience` is how many seconds Postgres lets an idle transaction hold its locks."""
        self.engine = create_engine(url, pool)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        self._url, self._patience = url, patience
        self._readers = ThreadPoolExecutor(pool // 2, "outlast-read")
        # SQLite has one writer. Queueing for a thread is fairer than polling for its lock.
        self._writers = ThreadPoolExecutor(1 if self.is_sqlite else pool // 2, "outlast-write")
        self._group = GroupCommit(self._writers, self._transact, self._explain)

    async def read(
        self, query: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        result = self._readers.submit(self._transact, _bound(query, *args, **kwargs), None)
        return await asyncio.wrap_future(result)

    async def read_small(
        self, query: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Read a few rows by their keys. On SQLite that costs less than handing it to a thread."""
        if not self.is_sqlite:
            return await self.read(query, *args, **kwargs)
        return self._transact(lambda tx: query(tx, *args, **kwargs), None)

    async def write(
        self, query: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        queued = QueuedWrite(_bound(query, *args, **kwargs), actor.get())
        if self.is_sqlite:
            result = self._group.submit(queued)
        else:
            result = self._writers.submit(self._transact, queued.query, queued.actor)
        return cast(T, await asyncio.wrap_future(result))

    def read_blocking(self, query: Callable[[Tx], T]) -> T:
        """Run a read query from a thread that has no event loop."""
        return self._readers.submit(self._transact, query, None).result()

    def write_here(self, query: Callable[[Tx], T]) -> T:
        """Run a write query on the calling thread, and not behind the other writers."""
        return self._transact(query, actor.get())

    def with_own_connection(self) -> "Database":
        """The same database, for a thread that must never wait for a connection."""
        return Database(self._url, patience=self._patience, pool=2)

    async def close(self) -> None:
        for threads in (self._readers, self._writers):
            await asyncio.to_thread(threads.shutdown)
        self.engine.dispose()

    def _transact(self, query: Callable[[Tx], T], writer: str | None) -> T:
        while True:
            try:
                with closing(Tx(self.engine, self._begin(writer is not None), writer)) as tx:
                    result = query(tx)
                    if writer is not None:
                        tx.commit()
                    return result
            except sa.exc.DBAPIError as error:
                if isinstance(error, _OUR_FAULTS):
                    raise
                if getattr(error.orig, "sqlstate", None) not in _TRY_AGAIN:
                    raise self._explain(error) from None

    def _explain(self, error: BaseException) -> BaseException:
        if not isinstance(error, sa.exc.DBAPIError) or isinstance(error, _OUR_FAULTS):
            return error
        where = self.engine.url.render_as_string(hide_password=True).partition("?")[0]
        cause = str(error.orig).partition("\n")[0]
        code: ErrorCode = "database_damaged" if _is_damage(error) else "database_unavailable"
        return OutlastError(code, f"The database at {where} cannot be used: {cause}")

    def _begin(self, write: bool) -> str:
        if self.is_sqlite:
            return "BEGIN IMMEDIATE" if write else "BEGIN"
        return f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = {self._patience * 1000:.0f}"


def _bound(
    query: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
) -> Callable[[Tx], T]:
    """The query keeps its caller's context variables, such as the step and its secrets."""
    context = contextvars.copy_context()
    return lambda tx: context.run(query, tx, *args, **kwargs)


def _is_damage(error: sa.exc.DBAPIError) -> bool:
    """Whether waiting cannot help, as it can with an outage or a full disk."""
    state, name = (getattr(error.orig, key, None) or "" for key in ("sqlstate", "sqlite_errorname"))
    return state.startswith(("42", "XX")) or name in ("SQLITE_ERROR", "SQLITE_CORRUPT")


def lock(tx: sa.Connection, keys: Iterable[str], *, shared: Iterable[str] = ()) -> None:
    """Lock these keys until the transaction ends. SQLite has one writer, so it needs no lock.

    Any number of transactions can hold a `shared` key, unless one has it among its `keys`.
    """
    if tx.dialect.name != "postgresql":
        return
    asked = [*((key, False) for key in shared), *((key, True) for key in keys)]
    wanted = {zlib.crc32(key.encode()) % _LOCKS: is_exclusive for key, is_exclusive in asked}
    held = tx.locks if isinstance(tx, Tx) else {}  # The author's database has plain connections.
    new = {n: each for n, each in sorted(wanted.items()) if held.get(n) not in (True, each)}
    if new:
        calls = (
            f"pg_advisory_xact_lock{'' if is_exclusive else '_shared'}({_LOCK_SPACE}, {number})"
            for number, is_exclusive in new.items()
        )
        tx.exec_driver_sql(f"SELECT {', '.join(calls)}")
        held.update(new)


def database_time(tx: Tx) -> datetime:
    """The database's own clock, on which all machines agree."""
    return tx.execute(_NOW[tx.dialect.name]).scalar_one()

"""Receipts: rows in the author's database that record which transactions have committed."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet

import sqlalchemy as sa

from outlast.core.codec import Encoded, Json
from outlast.core.errors import OutlastError, UsageError
from outlast.core.fingerprints import fingerprint
from outlast.core.ids import new_id
from outlast.core.secrets import refuse_revealed
from outlast.core.signatures import Signature
from outlast.db.columns import JsonText, Label
from outlast.db.database import lock
from outlast.db.rows import unless_there
from outlast.db.transaction import Tx
from outlast.durable.scope import current_step
from outlast.engine.run_hooks import Cleanup
from outlast.engine.store import runs
from outlast.services.app_database.service import AuthorDatabase
from outlast.services.platform import Platform
from outlast.services.scope import AMBIENT, PlatformSource, Scope

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession

receipts = sa.Table(
    "outlast_receipts",
    sa.MetaData(),
    sa.Column("key", Label, primary_key=True),
    sa.Column("result", JsonText),
    sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    sa.Column("run_id", Label),
    sa.Index("outlast_receipts_by_run", "run_id"),
)

AT_ONCE = 10
"""The most concurrent transactions on Postgres, so that they do not take all of a larger pool."""

_ENCODED = "outlast.encoded"
"""Marks a result that is stored with its exact form. Receipts hold this value: do not change it."""

_rooms: WeakKeyDictionary[sa.Engine, asyncio.Semaphore] = WeakKeyDictionary()
_prepared: WeakSet[sa.Engine] = WeakSet()
_inside: ContextVar[bool] = ContextVar("outlast_transaction", default=False)


async def exactly_once(
    function: Callable[..., Awaitable[object]],
    args: tuple[object, ...],
    kwargs: Mapping[str, object],
    signature: Signature,
) -> object:
    step, engine = current_step(), AuthorDatabase(Scope(AMBIENT)).engine
    key = step.key_for(signature.label, fingerprint([args, kwargs])) if step else new_id("tx")
    if _inside.get():
        problem = f"The {signature.label} was called inside another. Call a plain function."
        raise UsageError(problem)
    # Transactions wait on this semaphore, because a wait for the pool or for SQLite's lock would
    # time out.
    pool_size = AMBIENT.get().environment.pool_size
    room = asyncio.Semaphore(
        1 if engine.dialect.name == "sqlite" else min(AT_ONCE, max(pool_size - 1, 1))
    )
    async with _rooms.setdefault(engine.sync_engine, room), _begun(engine) as connection:
        # Insert the receipt first, so that a concurrent attempt blocks here until this attempt
        # ends.
        row = unless_there(engine.dialect.name, receipts).values(
            key=key, created_at=datetime.now(UTC), run_id=step.origin.run_id if step else None
        )
        this = receipts.c.key == key
        if await connection.scalar(row.returning(receipts.c.key)) is None:
            result = await connection.scalar(sa.select(receipts.c.result).where(this))
        else:
            result = await _perform(connection, lambda s: function(s, *args, **kwargs), signature)
            await connection.execute(receipts.update().where(this).values(result=result))
    is_exact = isinstance(result, dict) and result.get("type") == _ENCODED
    stored = Encoded(result["json"], result["exact"]) if is_exact else Encoded(result)
    return signature.output.restore(stored)


async def _perform(
    connection: "AsyncConnection",
    work: Callable[["AsyncSession"], Awaitable[object]],
    signature: Signature,
) -> Json:
    from sqlalchemy.ext.asyncio import AsyncSession

    # The session joins the outer transaction, so that the author's own commit() cannot commit the
    # writes without the receipt.
    options = {"expire_on_commit": False, "join_transaction_mode": "rollback_only"}
    async with AsyncSession(connection, **options) as session:  # type: ignore[arg-type]
        outside = _inside.set(True)
        try:
            value = await work(session)
        finally:
            _inside.reset(outside)
        if not connection.in_transaction():
            raise UsageError(f"The {signature.label} rolled back. Raise an exception instead.")
        await session.commit()
    result = {"type": _ENCODED, **vars(signature.output.store(signature.output.conform(value)))}
    refuse_revealed(result, f"The result of the {signature.label}")
    return result


def erase_of_runs(platform: Platform, tx: Tx, root_id: str) -> Cleanup:
    """The delete hook for the receipts of a run and its descendants."""
    run_ids = [run_id for run_id, _ in runs.names_in_family(tx, root_id)]

    async def erase() -> None:
        environment = platform.environment
        is_embedded = platform.store.is_sqlite and not environment.app_database_url
        if is_embedded and not (environment.data_dir / "app.db").exists():
            return
        engine = AuthorDatabase(Scope(PlatformSource({}, platform))).engine
        try:
            async with engine.begin() as connection:
                if "run_id" in await connection.run_sync(_columns):
                    for start in range(0, len(run_ids), 1_000):
                        these = receipts.c.run_id.in_(run_ids[start : start + 1_000])
                        await connection.execute(receipts.delete().where(these))
        except (sa.exc.SQLAlchemyError, OutlastError) as error:  # They only take up space.
            logging.getLogger("outlast").warning("The receipts of %s stay: %s", root_id, error)

    return erase


@asynccontextmanager
async def _begun(engine: "AsyncEngine") -> AsyncIterator["AsyncConnection"]:
    if engine.sync_engine not in _prepared:
        async with engine.begin() as connection:
            await connection.run_sync(_prepare)
        _prepared.add(engine.sync_engine)
    async with engine.begin() as connection:
        yield connection


def _prepare(connection: sa.Connection) -> None:
    """The author's database has no migrations of ours, so this brings the table up to date."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    lock(connection, ["receipts"])
    if not (columns := _columns(connection)):
        receipts.create(connection)
    elif "run_id" not in columns:
        connection.exec_driver_sql(f"ALTER TABLE {receipts.name} ADD COLUMN run_id TEXT")
        next(iter(receipts.indexes)).create(connection)


def _columns(connection: sa.Connection) -> list[str]:
    inspector = sa.inspect(connection)
    found = inspector.get_columns(receipts.name) if inspector.has_table(receipts.name) else []
    return [column["name"] for column in found]

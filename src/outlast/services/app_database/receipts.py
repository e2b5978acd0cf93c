"""Receipts: rows in the author's database that record which transactions have committed."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from weakref import WeakKeyDictionary, WeakSet

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession
from sqlalchemy.schema import CreateTable

from outlast.core.codec import Encoded, Json
from outlast.core.errors import UsageError
from outlast.core.fingerprints import fingerprint
from outlast.core.ids import new_id
from outlast.core.secrets import refuse_revealed
from outlast.core.signatures import Signature
from outlast.db.columns import JsonText, Label
from outlast.db.database import lock
from outlast.db.rows import unless_there
from outlast.durable.scope import current_step
from outlast.services.app_database.service import AuthorDatabase
from outlast.services.scope import AMBIENT, Scope

receipts = sa.Table(
    "outlast_receipts",
    sa.MetaData(),
    sa.Column("key", Label, primary_key=True),
    sa.Column("result", JsonText),
    sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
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
            key=key, created_at=datetime.now(UTC)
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
    connection: AsyncConnection,
    work: Callable[[AsyncSession], Awaitable[object]],
    signature: Signature,
) -> Json:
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


@asynccontextmanager
async def _begun(engine: AsyncEngine) -> AsyncIterator[AsyncConnection]:
    if engine.sync_engine not in _prepared:
        async with engine.begin() as connection:
            await connection.run_sync(lock, ["receipts"])
            await connection.execute(CreateTable(receipts, if_not_exists=True))
        _prepared.add(engine.sync_engine)
    async with engine.begin() as connection:
        yield connection

"""Starting a run if and only if a transaction of the author's commits.

The start is a row in their database, written in their transaction. It becomes a run right after the
commit or, if that process dies first, when a worker next looks. Its id makes a repeat harmless.
"""

import asyncio
import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.schema import CreateTable
from sqlalchemy.util import await_

from outlast.core.callers import Caller
from outlast.core.codec import Encoded
from outlast.core.errors import OutlastError, UsageError
from outlast.core.runs import Run
from outlast.db import markers
from outlast.db.columns import JsonText, Label, Serial
from outlast.db.database import lock
from outlast.engine.new_runs import StartOptions, new_run
from outlast.engine.store import admission, runs
from outlast.engine.store.admission import NewRun
from outlast.services.app_database.service import SCHEMA, AuthorDatabase
from outlast.services.platform import Platform, Resource
from outlast.services.scope import PlatformSource, Scope

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession
    from sqlalchemy.orm import Session, SessionTransaction

BATCH = 200

_IN_USE = "the outbox is in use"

log = logging.getLogger("outlast")


class Outbox(Resource):
    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._database = AuthorDatabase(Scope(PlatformSource({}, platform)))
        is_shared = not (platform.store.is_sqlite or platform.environment.app_database_url)
        self._table = sa.Table(
            "outlast_outbox",
            sa.MetaData(schema=SCHEMA if is_shared else None),
            sa.Column("number", Serial, primary_key=True),
            sa.Column("run_id", Label, nullable=False),
            sa.Column("start", JsonText, nullable=False),
            sqlite_autoincrement=True,
        )
        self._create = CreateTable(self._table, if_not_exists=True)
        self._is_in_use = False
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, session: "AsyncSession | Session", new: NewRun) -> Run:
        """Return the run as it will be after the commit, or the earlier one that it repeats."""
        if earlier := await self._platform.store.read(runs.repeated, new.id, new.request):
            return earlier
        await self._add(session, new)
        now, priority = self._platform.clock.now(), new.priority or "normal"
        queued = {"status": "queued", "created_at": now, "priority": priority}
        return Run.model_validate(vars(new) | queued)

    async def _add(self, session: "AsyncSession | Session", new: NewRun) -> None:
        from sqlalchemy.ext.asyncio import AsyncSession
        from sqlalchemy.orm import Session

        if not isinstance(session, AsyncSession | Session):
            raise UsageError("transaction= takes a SQLAlchemy Session or AsyncSession.")
        own = session.sync_session if isinstance(session, AsyncSession) else session
        await self._prepare(own.get_bind().engine.url)
        kept = ("name", "input", "exact_input", "request", "caller", "priority")
        row = {"run_id": new.id, "start": {name: getattr(new, name) for name in kept}}

        def write(session: "Session") -> None:
            if session.get_bind().dialect.name == "sqlite":  # It may have the only write lock.
                session.execute(self._create)
            session.execute(self._table.insert(), row)

        await session.run_sync(write) if isinstance(session, AsyncSession) else write(session)
        self._relay_after(own, new.id, is_async=own is not session)

    async def relay(self, *only: str) -> None:
        """Make runs of the committed starts, or of those with these ids."""
        platform, table, after = self._platform, self._table, 0
        self._is_in_use = self._is_in_use or bool(await platform.store.read(markers.get, _IN_USE))
        query = table.select().where(*([table.c.run_id.in_(only)] if only else []))
        while self._is_in_use:
            async with self._database.engine.connect() as connection:
                has_table = await connection.run_sync(
                    lambda c: sa.inspect(c).has_table(table.name, table.schema)
                )
                page = query.where(table.c.number > after).order_by(table.c.number).limit(BATCH)
                rows = (await connection.execute(page)).all() if has_table else []
            if done := [row.number for row in rows if await self._admit(row.run_id, row.start)]:
                async with self._database.engine.begin() as connection:
                    await connection.execute(table.delete().where(table.c.number.in_(done)))
            if len(rows) < BATCH:
                return
            after = rows[-1].number

    async def close(self) -> None:
        await asyncio.gather(*self._tasks)

    async def _prepare(self, url: sa.URL) -> None:
        if _place(url) != _place((engine := self._database.engine).url):
            raise UsageError(
                "That session is on a database in which no worker would look for the start. Set "
                "OUTLAST_APP_DATABASE_URL to it, or use ambient.database.session()."
            )
        if not self._is_in_use:
            if engine.dialect.name != "sqlite":
                async with engine.begin() as connection:
                    await connection.run_sync(lock, [_IN_USE])
                    await connection.execute(self._create)
            await self._platform.store.write(markers.put, _IN_USE)
            self._is_in_use = True

    def _relay_after(self, session: "Session", run_id: str, *, is_async: bool) -> None:
        """An async commit returns when its runs exist. A rollback leaves no row to find."""
        loop, is_first = asyncio.get_running_loop(), self not in session.info
        session.info.setdefault(self, []).append(run_id)

        async def relay(ids: list[str]) -> None:
            try:
                await self.relay(*ids if len(ids) <= BATCH else ())
            except (OutlastError, sa.exc.SQLAlchemyError) as error:
                log.warning("A worker will start the committed runs. %s", type(error).__name__)

        def spawn(ids: list[str]) -> None:
            self._tasks.add(task := loop.create_task(relay(ids)))
            task.add_done_callback(self._tasks.discard)

        def on_end(_: "Session", transaction: "SessionTransaction") -> None:
            if transaction.parent is None and (ids := session.info.get(self)):
                session.info[self] = []
                await_(relay(ids)) if is_async else loop.call_soon_threadsafe(spawn, ids)

        if is_first:
            sa.event.listen(session, "after_transaction_end", on_end)

    async def _admit(self, run_id: str, start: dict[str, Any]) -> bool:
        """Return whether the row is done with. One that cannot start yet stays for later."""
        engine = self._platform.engine
        assert engine
        options: StartOptions = {"priority": start["priority"]}
        options["caller"] = Caller(**start["caller"]) if start["caller"] else None
        try:
            input = Encoded(start["input"], start["exact_input"])
            new = new_run(engine.find("workflow", start["name"]), input, run_id, None, options)
            new = replace(new, request=start["request"], release=engine.context.release)
            await self._platform.store.write(admission.admit, new, self._platform.clock.now())
        except OutlastError as error:
            if error.code != "idempotency_conflict":
                return False
            log.error("A committed start was dropped. %s", error.message)
        engine.context.announce()
        return True


def _place(url: sa.URL) -> tuple[object, ...]:
    if url.get_backend_name() == "sqlite":
        return (Path(url.database or "").resolve(),)
    return url.host or url.query.get("host"), url.port or 5432, url.database

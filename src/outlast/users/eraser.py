"""Deleting all that is held of a person or a tenant, in short transactions that can be repeated."""

import asyncio
import time
from collections.abc import Callable, Sequence
from datetime import datetime

import sqlalchemy as sa

from outlast.core.callers import Partition
from outlast.db import audit
from outlast.db.partitions import rows_of
from outlast.db.tables import markers
from outlast.db.text_search import merge_some
from outlast.db.transaction import Tx
from outlast.engine import tables
from outlast.engine.run_hooks import Cleanup
from outlast.engine.store import concurrency, run_admin, runs
from outlast.models import metering
from outlast.rag.store import documents
from outlast.rag.tables import terms
from outlast.services.platform import Platform, Resource
from outlast.services.tables import analytics, measures, objects
from outlast.sessions import store as sessions
from outlast.sessions.session import SessionData
from outlast.sessions.session_hooks import SessionHooks
from outlast.users import holdings

BATCH = 50
GRACE = 60.0
"""Seconds that cancelled runs get to clean up, before they are deleted as they are."""

_runs = tables.runs


class Eraser(Resource):
    def __init__(self, platform: Platform, hooks: SessionHooks) -> None:
        self._platform, self._hooks = platform, hooks
        self._read, self._write = platform.store.read, platform.store.write

    async def stop_runs(self, partition: Partition) -> None:
        """Cancel what is unfinished, and wait until it has ended or the grace period is over."""
        deadline, pause = time.monotonic() + GRACE, 0.02
        while await self._write(_cancel, partition, self._platform.clock.now()):
            self._platform.wake_workers()
            if time.monotonic() > deadline:
                return
            await asyncio.sleep(pause := min(pause * 1.5, 1))

    async def erase(self, partition: Partition) -> None:
        for data in await self._read(holdings.sessions_of, partition):
            await self._apply(self._erase_session, data)
        while await self._apply(self._erase_some_runs, partition):
            pass
        while await self._apply(self._erase_some_objects, partition):
            pass
        for name in await self._read(holdings.collections_of, partition):
            await self._write(documents.drop_collection, name)
        await self._write(_erase_the_rest, partition)
        await self._platform.finish_discarding()
        for index in (terms, tables.run_texts):
            is_first = True
            while await self._write(merge_some, index.name, is_first):
                is_first = False

    async def _apply(self, work: Callable[..., list[Cleanup]], subject: object) -> bool:
        cleanups = await self._write(work, subject)
        self._platform.wake_workers()  # A run may have queued behind one that is now gone.
        for cleanup in cleanups:
            await cleanup()
        return bool(cleanups)

    def _erase_session(self, tx: Tx, data: SessionData) -> list[Cleanup]:
        assert data.id is not None
        roots = runs.ids_with_key(tx, concurrency.session_key(data.agent, data.id))
        cleanups = self._erase_families(tx, roots)
        return cleanups + sessions.erase(tx, self._platform, data.agent, data.id, self._hooks)

    def _erase_some_runs(self, tx: Tx, partition: Partition) -> list[Cleanup]:
        roots = sa.select(_runs.c.id).where(rows_of(_runs, partition), runs.top_level)
        return self._erase_families(tx, tx.scalars(roots.limit(BATCH)).all())

    def _erase_families(self, tx: Tx, root_ids: Sequence[str]) -> list[Cleanup]:
        cleanups, ids = list[Cleanup](), list[str]()
        for root_id in root_ids:
            ids += (id for id, _ in runs.names_in_family(tx, root_id))
            while left := runs.unfinished_in_family(tx, root_id):
                run_admin.abort(tx, left, self._platform.clock.now())
            cleanups += run_admin.erase_family(tx, root_id, self._hooks.on_delete_run)
        if chosen := [id for id in ids if not id.startswith("run_")]:  # Such an id may be a name.
            tx.execute(markers.delete().where(markers.c.value.in_(chosen)))
        return cleanups

    def _erase_some_objects(self, tx: Tx, partition: Partition) -> list[Cleanup]:
        own = holdings.own_objects(partition)
        blob_ids = tx.scalars(sa.select(objects.c.blob_id).where(own).limit(20 * BATCH)).all()
        tx.execute(objects.delete().where(own, objects.c.blob_id.in_(blob_ids)))
        return [self._platform.discarding(tx, blob_ids)] if blob_ids else []


def _cancel(tx: Tx, partition: Partition, now: datetime) -> bool:
    """Return whether any run is unfinished. Without their schedules, no more will start."""
    tx.execute(tables.schedules.delete().where(rows_of(tables.schedules, partition)))
    theirs = rows_of(_runs, partition)
    runs.wake(tx, theirs & _runs.c.cancelled_at.is_(None), now, cancelled_at=now)
    return tx.scalar(sa.select(_runs.c.id).where(theirs, runs.unfinished).limit(1)) is not None


def _erase_the_rest(tx: Tx, partition: Partition) -> None:
    events = sa.select(analytics.c.number).where(rows_of(analytics, partition))
    tx.execute(measures.delete().where(measures.c.event.in_(events)))
    for plain in holdings.PLAIN:
        tx.execute(plain.table.delete().where(plain.of(partition)))
    audit.make_anonymous(tx, partition)
    metering.make_anonymous(tx, partition)

import asyncio
import contextlib
import contextvars
import threading
from datetime import UTC, datetime

import psycopg
import pytest
import sqlalchemy as sa

from outlast.db import markers
from outlast.db.database import Database
from outlast.db.tables import audit
from outlast.db.tables import markers as table
from tests.kit import eventually

pytestmark = pytest.mark.contract

REPLACE = table.update().where(table.c.key == sa.bindparam("which"))
AUDIT = audit.insert()


@pytest.fixture
async def store(database):
    opened = Database(database["OUTLAST_DATABASE_URL"])
    yield opened
    await opened.close()


async def test_a_deferred_write_is_seen_by_the_next_statement_and_by_the_next_write(store):
    def write(tx):
        for value in (1, 2):
            markers.put(tx, "a", value)
        seen = markers.get(tx, "a")
        markers.put(tx, "a", 3)
        return seen

    assert (await store.write(write), await store.read(markers.get, "a")) == (2, 3)


async def test_writes_that_were_sent_early_are_taken_back_too(store):
    def write(tx):
        for key in "abc":
            markers.put(tx, key)
        raise LookupError

    with pytest.raises(LookupError):
        await store.write(write)
    assert await store.read(markers.with_prefix, "") == {}


@pytest.mark.parametrize("count", [1, 3, 40])
async def test_nothing_is_stored_without_a_required_update(store, count):
    subjects = [f"100% '{n}' %s" for n in range(count)]

    def write(tx, key):
        tx.require(REPLACE, {"which": key, "value": 2}, otherwise=LookupError)
        at = datetime.now(UTC)
        tx.defer(AUDIT, [{"at": at, "actor": "a", "action": "b", "subject": s} for s in subjects])

    def stored(tx):
        return tx.scalars(sa.select(audit.c.subject).order_by(audit.c.number)).all()

    await store.write(markers.put, "a", 1)
    with pytest.raises(LookupError):
        await store.write(write, "missing")
    assert await store.read(stored) == []
    await store.write(write, "a")
    assert (await store.read(stored), await store.read(markers.get, "a")) == (subjects, 2)


async def test_a_query_has_the_context_variables_of_its_caller(store):
    variable = contextvars.ContextVar("variable")

    async def use(method, value):
        variable.set(value)
        return await method(lambda tx: variable.get())

    methods = [store.read, store.read_small, store.write, store.write]
    assert await asyncio.gather(*map(use, methods, "abcd")) == [*"abcd"]


async def test_a_read_stores_nothing(store):
    await store.read(lambda tx: tx.execute(table.insert(), {"key": "a", "value": 1}).close())
    assert await store.read(markers.get, "a") is None


async def test_queued_writes_share_a_commit_and_fail_alone(tmp_path, _migrated_file):
    (file := tmp_path / "a.db").write_bytes(_migrated_file.read_bytes())
    store, commits, release = Database(f"sqlite:///{file}"), [], threading.Event()
    sa.event.listen(store.engine, "commit", commits.append)

    def write(tx, number):
        markers.put(tx, str(number))
        if number == 2:
            raise LookupError
        if number == 3:
            tx.exec_driver_sql("SELECT * FROM nowhere")
        if number == 5:
            raise asyncio.CancelledError
        return number

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("outlast.db.group_commit.OPEN_FOR", 3_600)
        first = asyncio.ensure_future(store.write(lambda tx: release.wait()))
        others = asyncio.gather(*(store.write(write, n) for n in range(6)), return_exceptions=True)
        await asyncio.sleep(0)
        assert store._writers._work_queue.qsize() <= 1  # Or they would pile up under load.
        release.set()
        zero, one, two, three, four, five = await others
        await first
    assert isinstance(five, asyncio.CancelledError)
    assert (zero, one, type(two), three.code, four) == (0, 1, LookupError, "database_damaged", 4)
    assert (sorted(await store.read(markers.with_prefix, "")), len(commits)) == (["0", "1", "4"], 1)
    await store.close()


async def test_a_connection_that_the_server_has_closed_is_replaced(postgres):
    store = Database(url := postgres.new_database(postgres.migrated))
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"
    await store.write(markers.put, "a", 1)
    with contextlib.closing(psycopg.connect(url, autocommit=True)) as admin:
        assert admin.execute(f"SELECT pg_terminate_backend(pid) {others}").fetchall()
        await eventually(lambda: not admin.execute(f"SELECT 1 {others}").fetchall())
    await store.write(markers.put, "a", 2)
    assert await store.read(markers.get, "a") == 2
    await store.close()

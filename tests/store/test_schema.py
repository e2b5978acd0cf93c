import asyncio

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from outlast import Runtime
from outlast.store import schema
from outlast.store.database import Database
from outlast.store.tables import metadata
from tests.kit import free_port, refused


@pytest.fixture
async def connect(database):
    opened = []
    yield lambda: opened.append(Database(database["OUTLAST_DATABASE_URL"])) or opened[-1]
    for each in opened:
        await each.close()


async def test_the_migrations_give_the_schema_also_when_workers_start_together(connect):
    await asyncio.gather(*(connect().write(schema.migrate) for _ in range(4)))

    def differences(tx):
        context = MigrationContext.configure(tx, opts={"version_table": schema.VERSION_TABLE})
        return compare_metadata(context, metadata)

    assert await connect().read(differences) == []


async def test_a_newer_schema_is_refused(connect):
    store = connect()
    await store.write(schema.migrate)
    await store.write(
        lambda tx: tx.execute(sa.text("UPDATE outlast_schema SET version_num='9999'"))
    )
    with refused("schema_too_new", "Upgrade Outlast"):
        await store.write(schema.migrate)


async def test_an_unusable_database_is_named_without_its_password(workspace, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database " * 100)
    for url, code in [
        (f"postgresql://me:hunter2@127.0.0.1:{free_port()}/shop", "database_unavailable"),
        ("postgresql://me:hunter2@127.0.0.1:port/shop", "configuration_invalid"),
        (f"sqlite:///{tmp_path}/notes.txt", "database_unavailable"),
        ("mysql://me:hunter2@127.0.0.1/shop", "configuration_invalid"),
    ]:
        with refused(code) as caught:
            await Runtime(workspace, env={"OUTLAST_DATABASE_URL": url}).__aenter__()
        assert "hunter2" not in caught.value.message

import asyncio
import itertools

import pytest
import sqlalchemy as sa

from outlast import FatalError, Runtime, ambient, transaction, workflow
from outlast.testing import TestRuntime
from tests.kit import launch, refused, stories, write
from tests.kit.processes import KILLED, play
from tests.kit.servers import outlast

pytestmark = pytest.mark.contract


async def query(sql):
    async with ambient.database.engine.begin() as connection:
        result = await connection.execute(sa.text(sql))
        return result.scalars().all() if result.returns_rows else None


async def test_the_author_s_tables_are_apart_from_ours(runtime):
    await query("CREATE TABLE runs (n INTEGER)")
    async with ambient.database.engine.connect() as connection:
        assert await connection.run_sync(lambda c: sa.inspect(c).get_table_names()) == ["runs"]
    with pytest.raises(sa.exc.DBAPIError):
        await query("SELECT * FROM outlast_runs")


async def test_a_transaction_is_all_or_nothing_even_if_it_commits(runtime):
    @transaction
    async def add(session, n: int) -> int:
        await session.execute(sa.text(f"INSERT INTO numbers VALUES ({n})"))
        await session.commit()
        if n == 2:
            raise FatalError("no twos")
        return n if n < 3 else "not a number"

    @workflow
    async def main() -> list:
        results = await asyncio.gather(*map(add, (1, 1, 2, 3)), return_exceptions=True)
        return [isinstance(result, int) for result in results]

    await query("CREATE TABLE numbers (n INTEGER)")
    assert (await launch(runtime, main)).output == [True, True, False, False]
    assert await query("SELECT n FROM numbers") == [1, 1]


async def test_transactions_queue_for_the_pool_and_do_not_nest(runtime):
    @transaction(retries=0)
    async def add(session, n: int) -> None:
        await session.execute(sa.text(f"INSERT INTO numbers VALUES ({n})"))
        await query("SELECT 1")  # A second connection, which a crowd must leave room for.
        if n < 0:
            await add(0)

    @workflow
    async def main() -> None:
        await asyncio.gather(*map(add, range(40)))
        await add(-1)

    await query("CREATE TABLE numbers (n INTEGER)")
    assert "inside another" in (await launch(runtime, main)).error.message
    assert await query("SELECT count(*) FROM numbers") == [40]


LEDGER = """
    import sqlalchemy as sa
    from outlast import transaction, workflow

    @transaction
    async def book(session, cents: int) -> int:
        await session.execute(sa.text("CREATE TABLE IF NOT EXISTS ledger (cents INTEGER)"))
        await session.execute(sa.text("INSERT INTO ledger VALUES (:c)"), {"c": cents})
        return await session.scalar(sa.text("SELECT count(*) FROM ledger"))

    @workflow
    async def main() -> list[int]:
        return [await book(5), await book(5)]
"""


@pytest.mark.ci
def test_a_transaction_happens_exactly_once_with_a_kill_at_any_commit(database, request, tmp_path):
    async def outcome():
        async with Runtime(workspace, env=env) as runtime:
            await stories.run_main(runtime)
            return await runtime.runs.result("r"), await query("SELECT cents FROM ledger")

    for commit in itertools.count(1):
        workspace, env = write(tmp_path / str(commit), {"workflows/main.py": LEDGER}), {}
        if database["OUTLAST_DATABASE_URL"].startswith("postgres"):
            env["OUTLAST_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
        if play(workspace, env, stories.run_main, kill_at=("after", commit)) != KILLED:
            break
        assert asyncio.run(outcome()) == ([1, 2], [5, 5])
    assert commit > 12


TABLES = """
    import sqlalchemy as sa

    metadata = sa.MetaData()
    sa.Table("notes", metadata, sa.Column("id", sa.Integer, primary_key=True), {})
"""

BROKEN = """
    from alembic import op
    revision, down_revision = "broken", "{}"

    def upgrade():
        op.execute("DROP TABLE notes")
        op.execute("NOT SQL")
"""


@pytest.mark.process
async def test_migrations_are_written_applied_by_dev_and_fail_whole(workspace, database, tmp_path):
    env = database | {"OUTLAST_DATA_DIR": str(tmp_path / "data")}

    def db(*arguments):
        done = outlast("db", *arguments, cwd=workspace, env=env)
        return done.stdout + done.stderr

    write(workspace, {"tables.py": TABLES.format("")})
    assert "Wrote" in db("revision", "-m", 'add "notes"')
    assert "Applied" in db("upgrade")
    assert "Nothing has changed" in db("revision")
    write(workspace, {"tables.py": TABLES.format('sa.Column("text", sa.Text)')})
    db("revision", "-m", "add text")
    async with TestRuntime(workspace, env=env) as runtime:
        assert await query("SELECT text FROM notes") == []
        [head] = await query("SELECT version_num FROM alembic_version")
        write(workspace, {"migrations/broken.py": BROKEN.format(head)})
        with refused("migration_failed", "migrations/broken.py:6"):
            await runtime.reload()
        assert await query("SELECT text FROM notes") == []

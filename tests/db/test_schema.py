import asyncio
import contextlib
import re
import sqlite3

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from outlast import Runtime
from outlast.db import schema
from outlast.db.database import Database
from tests.kit import free_port, refused, write
from tests.kit.schema import metadata
from tests.kit.servers import outlast

pytestmark = [pytest.mark.unmigrated, pytest.mark.contract]


@pytest.fixture
async def connect(database):
    opened = []
    yield lambda: opened.append(Database(database["OUTLAST_DATABASE_URL"])) or opened[-1]
    for each in opened:
        await each.close()


@pytest.mark.filterwarnings("ignore:.*expression-based index")  # test_claim_plans.py checks that.
async def test_the_migrations_give_the_schema_also_when_workers_start_together(connect):
    await asyncio.gather(*(connect().write(schema.migrate) for _ in range(4)))

    def differences(tx):
        context = MigrationContext.configure(tx, opts={"version_table": schema.VERSION_TABLE})
        found = compare_metadata(context, metadata)
        return [
            d for d in found if not re.search("outlast_(terms|run_texts|runs_by_dispatch)", str(d))
        ]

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


@pytest.mark.process
async def test_a_run_that_waits_in_the_first_schema_is_checked_and_goes_on(
    workspace, database, connect
):
    source = """
        from outlast import request_approval, workflow

        @workflow
        async def main() -> str:
            return (await request_approval()).status
    """
    write(
        workspace,
        {
            "workflows/main.py": source,
            ".env": f"OUTLAST_DATABASE_URL={database['OUTLAST_DATABASE_URL']}",
        },
    )
    async with Runtime(workspace) as runtime:
        run = await runtime.runs.settle((await runtime.start("main")).id)
    later_tables = "versions secrets objects states keys sign_ins audit"
    later_tables += (
        " document_requests terms vectors chunks facets documents collections connections sandboxes"
    )
    later_tables += (
        " facts views measures analytics releases artifacts records desks markers "
        "unknown_outcomes run_texts earlier_attempts memories usage "
        "eval_results evals permits turns allowances spending reservations code_releases deploys"
    )
    is_postgres = "postgres" in database["OUTLAST_DATABASE_URL"]
    store = connect()
    stemming = "DROP TEXT SEARCH DICTIONARY outlast_stems CASCADE"
    for statement in (
        *([stemming] if is_postgres else []),
        *(f"DROP TABLE outlast_{name}" for name in later_tables.split()),
        *(f"DROP INDEX outlast_runs_by_{name}" for name in ("dispatch", "rating")),
        "DROP TRIGGER outlast_old_claims" + " ON outlast_leases" * is_postgres,
        *(
            f"DROP INDEX outlast_runs_by_{name}"
            for name in ("key", "kind", "end", "failure", "user", "tenant", "queue", "backlog")
        ),
        *(
            f"DROP INDEX outlast_waits_by_{name}"
            for name in ("run_status", "opening", "closing", "role")
        ),
        *(f"DROP INDEX outlast_sessions_by_{name}" for name in ("user", "tenant")),
        *(
            f"ALTER TABLE outlast_{table} DROP COLUMN {name}"
            for table, more in {
                "runs": ["caller", "root_session_id", "priority", "rank", "held_back", "progress"],
                "sessions": [],
                "schedules": ["caller"],
                "hook_values": ["reach"],
            }.items()
            for name in ("tenant", "user_id", *more)
        ),
        *(
            f"ALTER TABLE outlast_waits DROP COLUMN {name}"
            for name in ("tenant", "fallback", "policy", "role", "approved_by", "preview")
        ),
        "ALTER TABLE outlast_messages DROP COLUMN run_ending",
        "ALTER TABLE outlast_leases DROP COLUMN claimed_by",
        "ALTER TABLE outlast_workers DROP COLUMN about",
        *(
            f"ALTER TABLE outlast_runs DROP COLUMN {name}"
            for name in (
                "cost",
                "turns",
                "key_id",
                "version",
                "digest",
                "folder",
                "desk",
                "link",
                "held_by",
                *("generation", "rewrites", "suspect_steps", "on_trial", "crash_cause"),
                *("retry_at", "dismissed_at", "is_reaction", "dispatched_for", "redispatch_at"),
                *("release", "keeps_release", "trial", "feedback", "rating"),
                "exact_input",
                "exact_output",
            )
        ),
        "ALTER TABLE outlast_schedules DROP COLUMN paused",
        "ALTER TABLE outlast_schedules DROP COLUMN follow_up",
        "ALTER TABLE outlast_schedules DROP COLUMN missed",
        "ALTER TABLE outlast_schedules DROP COLUMN exact_input",
        "ALTER TABLE outlast_hook_values DROP COLUMN exact",
        "ALTER TABLE outlast_hook_values DROP COLUMN passed_by",
        "ALTER TABLE outlast_waits DROP COLUMN exact",
        "ALTER TABLE outlast_waits DROP COLUMN is_shown",
        "ALTER TABLE outlast_waits DROP COLUMN editable",
        "ALTER TABLE outlast_waits DROP COLUMN audience",
        "DROP INDEX outlast_runs_by_creation",
        "UPDATE outlast_schema SET version_num = '0001'",
    ):
        await store.write(lambda tx, sql=statement: tx.exec_driver_sql(sql))
    assert "1, of which none" in outlast("check", cwd=workspace).stdout
    async with Runtime(workspace) as runtime:
        await runtime.waits.approve((await runtime.waits.list()).data[0].id)
        assert await runtime.runs.result(run.id) == "approved"


async def test_a_new_file_opens_while_another_connection_writes_to_it(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/new.db")
    with contextlib.closing(sqlite3.connect(tmp_path / "new.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        asyncio.get_running_loop().call_later(0.2, other.commit)
        mode = await database.read(lambda tx: tx.exec_driver_sql("PRAGMA journal_mode").scalar())
    await database.close()
    assert mode == "wal"

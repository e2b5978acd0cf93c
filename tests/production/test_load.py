"""What many workers, clients and rows cost, counted in statements and not in time."""

import asyncio
import contextlib
import sqlite3
import threading

import pytest

from outlast import Agent, Runtime, call_agent, request_approval, step, transaction, workflow
from outlast.core.messages import Message
from outlast.db import engines, indexes
from outlast.db.database import lock
from outlast.engine import database_dispatcher
from outlast.engine.store import concurrency, run_search
from outlast.sessions import message_history
from outlast.sessions.message_history import MessageHistory, StoredMessage
from outlast.testing import call
from tests.kit import deploy, eventually, free_port, launch, refused, write
from tests.kit.pgbouncer import PgBouncer
from tests.kit.provider import calls
from tests.kit.servers import serving
from tests.kit.statements import statements

pytestmark = pytest.mark.contract


@step
async def echo(text: str) -> str:
    return text


@workflow
async def quick(text: str = "") -> str:
    return await echo(text)


@workflow
async def gated() -> None:
    await request_approval()


@pytest.fixture
def env(postgres):
    url = postgres.new_database(postgres.migrated)
    return {"OUTLAST_DATABASE_URL": url, "OUTLAST_SECRET_KEY": "a key for the tests alone"}


def scalar(runtime, statement):
    return runtime.platform.store.write(lambda tx: tx.exec_driver_sql(statement).scalar())


@contextlib.asynccontextmanager
async def holding(runtime, take):
    """Keep a transaction open that has taken some locks."""
    taken, release = threading.Event(), threading.Event()
    held = asyncio.ensure_future(
        runtime.platform.store.write(lambda tx: (take(tx), taken.set(), release.wait()))
    )
    await eventually(taken.is_set)
    try:
        async with asyncio.timeout(10):
            yield
    finally:
        release.set()
        await held


async def test_root_workflows_start_side_by_side(workspace, env):
    async with Runtime(workspace, env=env) as runtime:
        await deploy(runtime, quick)
        async with holding(
            runtime, lambda tx: concurrency.take_locks(tx, "a", "workflow", None, None)
        ):
            assert (
                await runtime.runs.result((await runtime.start(quick, {"text": "b"}, id="b")).id)
                == "b"
            )


async def test_a_locked_session_holds_up_no_other(workspace, env):
    async with Runtime(workspace, env=env, worker=False) as runtime:
        await deploy(runtime, Agent(name="a"))
        async with holding(runtime, lambda tx: lock(tx, [concurrency.session_key("a", "s")])):
            stuck = asyncio.ensure_future(runtime.send("a", "Hi", session="s"))
            await asyncio.gather(*(runtime.send("a", "Hi", session=f"other {n}") for n in range(5)))
            assert not stuck.done()
        await stuck


async def test_one_worker_is_asked_for_a_run_and_claims_it_in_one_statement(
    workspace, env, monkeypatch
):
    monkeypatch.setattr(database_dispatcher, "POLL", 3_600)
    async with contextlib.AsyncExitStack() as exits:
        fleet = [await exits.enter_async_context(Runtime(workspace, env=env)) for _ in range(3)]
        front = await exits.enter_async_context(Runtime(workspace, env=env, worker=False))
        for runtime in (*fleet, front):
            await deploy(runtime, quick)
            await eventually(lambda runtime=runtime: runtime.engine.context.notifier.is_listening)
        for runtime in fleet:
            await runtime.engine.worker._heartbeat.beat_now()
        for runtime in fleet:
            await runtime.engine.worker.dispatcher.recover()
        with statements(*fleet) as sent:
            for _ in range(10):
                await front.runs.result((await front.start(quick)).id)
    assert sum("picked AS" in statement for statement in sent) == 10
    assert sum("AS anon_1, EXISTS" in statement for statement in sent) < 20


async def test_clients_that_wait_share_one_query(workspace, database):
    async with (
        Runtime(workspace, env=database) as back,
        Runtime(workspace, env=database, worker=False) as front,
    ):
        for runtime in (back, front):
            await deploy(runtime, gated)
        runs = [await back.runs.settle((await back.start(gated)).id) for _ in range(20)]
        back.engine.context.notifier = None  # So that only the watcher can find the changes.
        with statements(front) as sent:
            results = asyncio.gather(*(front.runs.result(run.id) for run in runs))

            def polls():
                return sum("GROUP BY" in statement for statement in sent)

            await eventually(lambda: polls() >= 4)
            sent.clear()
            await eventually(lambda: polls() >= 2)
            assert len(sent) <= 5
        for wait in (await back.waits.list()).data:
            await back.waits.approve(wait.id)
        assert await results == [None] * 20


async def test_a_chat_client_that_hangs_up_is_no_longer_followed(live, api, provider):
    await deploy(live, gated, Agent(name="a", tools=[gated]))
    provider.script(calls("gated", {}))
    body = {"model": "a", "messages": [{"role": "user", "content": "Hi"}]}
    listeners = live.engine.context.watcher._followers
    asking = asyncio.ensure_future(
        api.post("/openai/v1/chat/completions", json=body, headers={"x-outlast-hold": "3600"})
    )

    async def is_waiting():
        assert not asking.done(), asking.result().text
        return listeners and (await live.waits.list(kinds=["approval"])).data

    await eventually(is_waiting)
    asking.cancel()
    await eventually(lambda: not listeners)
    assert (await live.runs.list(kind="agent")).data[0].status != "cancelled"


async def test_a_turn_reads_only_what_follows_the_summary(runtime, monkeypatch):
    said = [
        Message(role="user", content="x", id=f"m{n}", parent_id=f"m{n - 1}" if n else None)
        for n in range(1_000)
    ]
    said[900] = said[900].model_copy(update={"source": "summary", "covers": "m750"})
    store, history = runtime.platform.store, MessageHistory("a", "s")
    await store.write(
        history.append, [StoredMessage("r", message) for message in said], None, runtime.now()
    )
    with statements(runtime) as sent:
        assert await store.read(message_history.since_summary, "m999") == said[750:]
    assert sum("outlast_messages" in statement for statement in sent) == 2
    assert await store.read(message_history.since_summary, "m899") == said[:900]


@pytest.mark.parametrize(
    ("row", "count", "words"),
    [(b'{"a":"bcdefghijk"},', 950_000, "16 MiB"), (b"[],", 1_100_000, "arrays")],
)
async def test_a_huge_input_is_refused_before_it_is_parsed(live, api, row, count, words):
    await deploy(live, quick)
    unparsable = b'{"text":[' + row * count
    error = (await api.post("/api/workflows/quick/start", content=unparsable)).json()["error"]
    assert (error["code"], words in error["message"]) == ("value_too_large", True)


async def test_a_search_reads_only_the_runs_that_may_match(runtime):
    await deploy(runtime, quick, gated)
    texts = ["Teapot 50%", 'a "Käse" b', "x" * 5_000 + " teapot", "cups"]
    ids = [(await runtime.settle(await runtime.start(quick, {"text": text}))).id for text in texts]

    async def found():
        searches = ("TEAPOT", "teapot 50%", '"Käse"', "up", "nothing", ids[3][4:])
        return [
            [ids.index(run.id) for run in (await runtime.runs.list(search=s)).data]
            for s in searches
        ]

    expected, store = [[2, 0], [0], [1], [3], [], [3]], runtime.platform.store
    assert await found() == expected
    await runtime.advance("1h")
    assert not await store.write(run_search.index_some, runtime.now())
    ids.append((await runtime.settle(await runtime.start(quick, {"text": "A teapot"}))).id)
    assert await found() == [[4, 2, 0], *expected[1:]]
    assert len(await store.read(run_search._candidates, ["nothing"])) == 2  # The long and the new.
    await runtime.runs.prune(older_than="30m")
    assert await scalar(runtime, "SELECT count(*) FROM outlast_run_texts") == 0


async def test_pruning_takes_a_run_s_files_and_receipts(runtime, model, tmp_path):
    @transaction
    async def book(session) -> int:
        return 1

    @workflow
    async def main() -> None:
        await book()
        await call_agent("a", "Write")

    async def left():
        async with runtime.client.database.engine.connect() as connection:
            receipts = (
                await connection.exec_driver_sql("SELECT count(*) FROM outlast_receipts")
            ).scalar()
        return receipts, await scalar(runtime, "SELECT count(*) FROM outlast_objects")

    async with runtime.client.database.engine.begin() as connection:  # As the last release left it.
        await connection.exec_driver_sql(
            "CREATE TABLE outlast_receipts (key TEXT PRIMARY KEY, result TEXT, created_at "
            "TIMESTAMP)"
        )
    model.script(call("write_file", path="a.txt", content="Hi"), "Done")
    await launch(runtime, main, Agent(name="a"))
    assert await left() == (1, 1)
    await runtime.advance("2d")
    await runtime.runs.prune(older_than="1d")
    assert await left() == (0, 0)
    assert [*(runtime.platform.environment.data_dir / "objects").glob("*/blob_*")] == []


SHOP = {
    "workflows/book.py": """
        import sqlalchemy as sa
        from outlast import request_approval, transaction, workflow

        @transaction
        async def insert(session, n: int) -> int:
            await session.execute(sa.text("INSERT INTO entries VALUES (:n)"), {"n": n})
            return n

        @workflow
        async def book(n: int) -> int:
            return await insert(n)
    """
}


@pytest.mark.parametrize("is_direct", [False, True])
async def test_behind_pgbouncer_in_transaction_mode(workspace, env, is_direct, caplog):
    caplog.set_level("INFO", "outlast")
    write(workspace, SHOP)
    with contextlib.closing(PgBouncer(env["OUTLAST_DATABASE_URL"], connections=3)) as pooler:
        pooled = env | {"OUTLAST_DATABASE_URL": f"{pooler.url}?pgbouncer=true"}
        pooled["OUTLAST_DIRECT_DATABASE_URL"] = env["OUTLAST_DATABASE_URL"] * is_direct
        for start in (0, 20):
            async with Runtime(workspace, env=pooled) as runtime:
                async with runtime.client.database.engine.begin() as connection:
                    await connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS entries (n INT)")
                runs = [await runtime.start("book", {"n": n}) for n in range(start, start + 20)]
                assert [await runtime.runs.result(run.id) for run in runs] == [
                    *range(start, start + 20)
                ]
                assert runtime.engine.context.notifier.is_listening == is_direct
                in_app = (
                    "SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_tables WHERE "
                    "schemaname = 'app'"
                )
                assert await scalar(runtime, in_app) == "entries outlast_receipts"
                assert await scalar(runtime, "SELECT count(*) FROM app.entries") == start + 20
    assert ("OUTLAST_DIRECT_DATABASE_URL" in caplog.text) != is_direct


async def test_a_url_may_list_several_hosts(workspace, env):
    url = env["OUTLAST_DATABASE_URL"].replace("@", f"@127.0.0.1:{free_port()},")
    async with Runtime(workspace, env=env | {"OUTLAST_DATABASE_URL": url}) as runtime:
        await deploy(runtime, quick)
        assert await runtime.runs.result((await runtime.start(quick, {"text": "a"})).id) == "a"
        await eventually(lambda: runtime.engine.context.notifier.is_listening)


async def test_an_index_of_a_large_table_is_built_later_and_beside_its_writers(
    workspace, env, monkeypatch
):
    monkeypatch.setattr(indexes, "SMALL", 0)
    exists = (
        "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass('outlast_runs_by_kind')"
    )
    async with Runtime(workspace, env=env, worker=False) as runtime:
        await deploy(runtime, quick)
        store, run = runtime.platform.store, await runtime.start(quick)
        await store.write(lambda tx: tx.exec_driver_sql("DROP INDEX outlast_runs_by_kind").close())
        await store.write(
            indexes.add_index, "outlast_runs_by_kind", "outlast_runs", "kind", "number"
        )
        assert await scalar(runtime, exists) is None
        async with holding(
            runtime, lambda tx: tx.exec_driver_sql("UPDATE outlast_runs SET crashes = 0")
        ):
            building = asyncio.ensure_future(asyncio.to_thread(indexes.build_missing, store))

            async def has_begun():
                return await scalar(runtime, exists) is False

            await eventually(has_begun)
            assert (await runtime.start(quick)).id != run.id
        await building
        assert await scalar(runtime, exists) is True


async def test_sqlite_syncs_fully_and_an_old_one_is_refused(live, monkeypatch):
    assert await scalar(live, "PRAGMA fullfsync") == 1
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with refused("configuration_invalid", "3.35"):
        engines.create_engine("sqlite:///unused.db", 2)


async def test_a_small_object_is_one_request_to_s3(workspace, site_for_s3):
    server, seen = site_for_s3
    env = {
        "OUTLAST_STORAGE_URL": "s3://bucket",
        "OUTLAST_S3_ENDPOINT": server,
        "AWS_ACCESS_KEY_ID": "id",
        "AWS_SECRET_ACCESS_KEY": "a secret key",
    }
    async with Runtime(workspace, env=env) as runtime:
        (await runtime.client.storage.bucket("b").upload("k", b"12345")).unwrap()
    assert seen == [("PUT", b"", b"12345")]


@pytest.fixture
async def site_for_s3():
    seen = []

    async def app(scope, receive, send):
        if scope["type"] == "http":
            seen.append((scope["method"], scope["query_string"], (await receive())["body"]))
            await send(
                {"type": "http.response.start", "status": 200, "headers": [(b"etag", b'"1"')]}
            )
            await send({"type": "http.response.body"})

    async with serving(None, app) as url:
        yield url, seen

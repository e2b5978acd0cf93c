"""`serve` and `worker` as real processes, and what happens when things go away."""

import asyncio
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import httpx2
import psutil
import pytest

from outlast import Runtime
from outlast.db import schema
from outlast.engine import database_dispatcher, run_watcher
from tests.kit import copy_example, eventually, until
from tests.kit.clients import OpenAIWindow
from tests.kit.provider import Plain, delta, says
from tests.kit.servers import Server, outlast
from tests.production import chaos

pytestmark = pytest.mark.contract


@pytest.fixture
def plant(tmp_path):
    return chaos.plant(tmp_path)


def executed(plant):
    file = plant / "executions"
    return [line.split()[0] for line in file.read_text().splitlines()] if file.exists() else []


def operator(server, env):
    made = outlast(
        "keys", "create", f"key {id(server)}", "--scope", "operator", cwd=server.workspace, env=env
    )
    return httpx2.Client(
        base_url=server.url, headers={"x-api-key": made.stdout.strip()}, timeout=30
    )


@pytest.mark.ci
@pytest.mark.timeout(400)
@pytest.mark.parametrize(("dispatcher", "faults"), [("database", 9), ("temporal", 11)])
async def test_chaos(postgres, tmp_path, dispatcher, faults):
    tally = await chaos.run(tmp_path, runs=90, faults=faults, seed=1, dispatcher=dispatcher)
    assert tally["temporal"] == (2 if dispatcher == "temporal" else 0)
    assert tally["runs"] > 90
    assert all(tally[fault] for fault in chaos.FAULTS)


def test_a_server_without_a_worker_and_a_handover_on_sigterm(plant, database, serve, provider):
    env = database | provider.env
    front, back = (
        serve(plant, "--no-worker", env=env, kind=Server),
        serve(plant, env=env, kind=Server),
    )
    assert "outlast keys create" in front.output
    with operator(front, env) as api:
        window, gate = OpenAIWindow(front.url, "clerk", "s"), threading.Event()
        provider.script([delta(content="From "), gate, *says("afar")])
        client = window.client.with_options(api_key=api.headers["x-api-key"])
        pieces = []
        for chunk in client.chat.completions.create(
            model="clerk", messages=[{"role": "user", "content": "Hi"}], stream=True
        ):
            pieces += filter(None, [chunk.choices[0].delta.content])
            if pieces:
                gate.set()
        window.close()
        assert pieces == ["From ", "afar"]

        run_id = api.post("/api/workflows/slow/start", json={"seconds": 2}).json()["run_id"]
        until(lambda: executed(plant))
        back.process.terminate()
        until(lambda: httpx2.get(f"{back.url}/ready").status_code == 503)
        assert (back.process.wait(30), executed(plant)) == (0, ["pay-0"])
        assert {"message": "Paying", "run_id": run_id}.items() <= next(
            line for line in back.logs() if line["logger"] == "plant"
        ).items()
        assert api.get("/api/workers").json()["data"] == []

        with subprocess.Popen(
            [sys.executable, "-m", "outlast", "worker", plant], env=os.environ | env
        ) as heir:
            until(lambda: api.get(f"/api/runs/{run_id}").json()["status"] == "completed")
            shown = outlast(
                "workers",
                cwd=plant,
                env={"OUTLAST_URL": front.url, "OUTLAST_API_KEY": api.headers["x-api-key"]},
            )
            heir.send_signal(signal.SIGINT)
        assert (heir.returncode, str(heir.pid) in shown.stdout) == (0, True)
    assert executed(plant) == ["pay-0", "reserve-0"]


def test_a_reply_that_outlasts_its_server_ends_with_an_error_that_names_the_run(plant, serve):
    server = serve(plant, "--no-worker", env={"OUTLAST_GRACE": "0.2"}, kind=Server)
    body = {"model": "clerk", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    with (
        operator(server, {}) as api,
        api.stream("POST", "/openai/v1/chat/completions", json=body) as reply,
    ):
        server.process.terminate()
        assert f"{reply.headers['x-outlast-run']} goes on" in reply.read().decode()
    assert (server.process.wait(30), server.logs()[-1]["message"]) == (0, "Stopped.")


async def test_signals_cross_processes_without_polling(plant, postgres, monkeypatch):
    for module in (run_watcher, database_dispatcher):
        monkeypatch.setattr(module, "POLL", 3_600)
    env = {"OUTLAST_DATABASE_URL": postgres.new_database()}
    async with Runtime(plant, env=env, worker=False) as front, Runtime(plant, env=env) as back:
        here = "FROM pg_stat_activity WHERE datname = current_database()"
        listeners = f"SELECT count(*) {here} AND query ^@ 'LISTEN'"
        await eventually(
            lambda: back.platform.store.read(lambda tx: tx.exec_driver_sql(listeners).scalar() == 2)
        )
        async with asyncio.timeout(30):
            run = await front.runs.settle((await front.start("order", {"n": 1})).id)
            await front.waits.approve((await front.waits.list()).data[0].id, reason="Heard")
            assert (await front.runs.result(run.id))["answer"] == "Heard"
            await front.runs.cancel((run := await front.start("slow", {"seconds": 600})).id)
            assert (await front.runs.settle(run.id)).status == "cancelled"


async def test_two_messages_to_two_workers_run_in_order(plant, database, provider):
    provider.respond = chaos.clerk
    env = database | provider.env
    async with Runtime(plant, env=env) as first, Runtime(plant, env=env) as second:
        runs = [
            await runtime.send("clerk", str(n), session="s")
            for n, runtime in enumerate((first, second))
        ]
        assert [await first.runs.result(run.id) for run in runs] == ["Seen 1", "Seen 2"]


def test_a_newer_schema_and_a_missing_secret_key_are_refused(plant, postgres):
    assert "No keys" in outlast("keys", "list", cwd=plant).stdout
    with closing(sqlite3.connect(plant / ".outlast/outlast.db", isolation_level=None)) as database:
        database.execute(f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'")
    assert "Upgrade Outlast" in outlast("worker", cwd=plant).stderr
    refused = outlast("worker", cwd=plant, env={"OUTLAST_DATABASE_URL": postgres.new_database()})
    assert (refused.returncode, "OUTLAST_SECRET_KEY" in refused.stderr) == (1, True)


def test_a_backup_that_is_taken_under_load_restores_whole(tmp_path, serve):
    server = serve(shop := copy_example("support", tmp_path), "--no-reload")
    run_id = server.start_run("refund", order_id="A1", amount=5)
    server.run_when(run_id, "waiting")
    server.cli("secrets", "set", "receipt_key", input="hunter2hunter2")
    stop = threading.Event()

    def overwrite():
        with httpx2.Client() as client:
            while not stop.is_set():
                client.put(f"{server.url}/api/storage/b/hot", content=b"x" * 50_000)

    (writer := threading.Thread(target=overwrite)).start()
    until(lambda: server.get("/api/storage/b")["data"])
    done = outlast("backup", archive := tmp_path / "shop.tar.gz", cwd=shop)
    stop.set()
    writer.join()
    assert (done.stderr, archive.stat().st_mode & 0o777) == ("", 0o600)
    assert "holds data" in outlast("restore", archive, cwd=shop).stderr

    copy = copy_example("support", tmp_path / "elsewhere")
    (cut := tmp_path / "cut").write_bytes(archive.read_bytes()[:-4])
    assert "was not restored" in outlast("restore", cut, cwd=copy).stderr
    (stale := copy / ".outlast/outlast.db-wal").write_bytes(b"left over")
    assert "outlast.db-wal" in outlast("restore", archive, cwd=copy).stderr
    stale.unlink()
    assert f"Held runs: {run_id}" in outlast("restore", archive, cwd=copy).stdout
    assert ("secret.key" in done.stdout, (copy / ".outlast/secret.key").exists()) == (True, False)
    shutil.copy(shop / ".outlast/secret.key", copy / ".outlast")
    restored = serve(copy, "--no-reload")
    assert len(httpx2.get(f"{restored.url}/api/storage/b/hot").content) == 50_000
    restored.post(
        f"/api/waits/{restored.get('/api/waits')['data'][0]['id']}/answer", {"approved": True}
    )
    assert restored.run_when(run_id, "blocked")["error"]["code"] == "run_held"
    assert "Nothing is held" in outlast("release", "--all", cwd=copy).stdout
    restored.run_when(run_id, "completed")
    assert "Signature" in httpx2.get(f"{restored.url}/api/storage/receipts/A1/1.txt").text


def test_a_full_disk_is_an_error_and_the_runs_go_on_when_there_is_room(plant, serve):
    server = serve(plant, "--no-reload")
    run_id = server.start_run("slow", seconds=1)
    until(lambda: executed(plant))
    process, unlimited = psutil.Process(server.process.pid), psutil.RLIM_INFINITY
    process.rlimit(psutil.RLIMIT_FSIZE, (4_096, unlimited))  # No file grows, as on a full disk.
    responses = [
        httpx2.post(f"{server.url}/api/workflows/order/start", json={"n": 1}),
        httpx2.put(f"{server.url}/api/storage/b/k", content=b"x" * 100_000),
    ]
    assert [r.json()["error"]["code"] for r in responses] == [
        "database_unavailable",
        "storage_unavailable",
    ]
    until(lambda: " fails. The database" in server.output)
    assert httpx2.get(f"{server.url}/ready").status_code == 503
    process.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
    server.run_when(run_id, "completed")
    assert (executed(plant), len(server.get("/api/runs")["data"])) == (["pay-0", "reserve-0"], 1)
    with closing(sqlite3.connect(plant / ".outlast/outlast.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.ci
def test_schemathesis_finds_no_server_error(tmp_path, serve, provider, postgres):
    provider.respond = lambda request: Plain(200, {"data": []})
    env = {
        "OUTLAST_DATABASE_URL": postgres.new_database(),
        "OUTLAST_SECRET_KEY": "x" * 20,
        "OUTLAST_RATE_LIMIT": "1000000",
    }
    server = serve(copy_example("support", tmp_path), env=env | provider.env, kind=Server)
    with operator(server, env) as api:
        key = api.headers["x-api-key"]
    options = "--checks not_a_server_error --phases fuzzing --seed 1 --max-examples 3 --no-color"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    done = subprocess.run(
        [*command, "-H", f"x-api-key: {key}", *options.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6_000:]
    assert [line for line in server.logs() if line["level"] == "error"] == []

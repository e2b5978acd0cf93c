"""The `outlast` command, against a real server."""

import asyncio
import json
import re
import socket

import pytest

from outlast.testing import replay
from tests.kit import free_port, refused, until, write
from tests.kit.servers import outlast

TRIP = """
    import logging
    from pathlib import Path
    from outlast import FatalError, Question, ask, confirm, sleep, step, wait_for_hook, workflow

    @step
    def pack(item: str) -> str:
        logging.getLogger("trip").info("packing %s", item)
        if not (Path(__file__).parent / "stock").exists():
            raise FatalError("out of [red]stock \\x1b[2J")
        return item

    @workflow
    async def trip(item: str) -> list:
        await pack(item)
        await sleep("1d")
        answers = await ask([Question(id="to", question="Where?")])
        return [answers["to"], (await confirm("Go?")).confirmed, await wait_for_hook("t", int)]
"""


def ok(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def fails(done, *words):
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    for word in words:
        assert word in done.stderr


@pytest.fixture
def new(tmp_path):
    ok(outlast("init", "new", cwd=tmp_path))
    return tmp_path / "new"


def test_a_new_user_s_first_minutes(new, serve):
    for kind, name in [("agent", "my-bot"), ("workflow", "daily-report"), ("workflow", "import")]:
        ok(outlast("add", kind, name, cwd=new))
    fails(outlast("add", "agent", "my-bot", cwd=new), "already exists")
    fails(outlast("add", "agent", "../x", cwd=new), "cannot name")
    fails(outlast("init", ".", cwd=new), "already exists")
    server = serve(new)
    assert "not an AI" in server.output
    assert "announce, daily-report, import" in server.output

    chat = ok(
        server.cli("chat", "my-bot", input='count_words text="a b"\nsend_note to=me text=hi\n')
    )
    assert "count_words returned: 2" in chat
    ok(server.cli("waits", "reject", re.search(r"wait_\w+", chat)[0], "--reason", "Not now"))
    run_id = re.search(r"run_\w+", chat)[0]
    assert "Not now" in server.run_when(run_id, "completed")["output"]
    assert re.search(rf"{run_id} +agent +my-bot +completed", ok(server.cli("runs", "list")))
    assert "calls send_note" in ok(server.cli("runs", "show", run_id))

    fails(server.cli("run", "announce", "--input", "{text: 1}"), "--input is not JSON")
    refusal = server.cli("run", "announce", "--json")
    fails(refusal, "text: Field required")
    assert json.loads(refusal.stdout)["error"]["code"] == "workflow_input_invalid"
    fails(server.cli("chat", "nobody", "Hi"), "Known: assistant, my-bot")


def test_operating_a_run(workspace, serve, tmp_path):
    server = serve(write(workspace, {"workflows/trip.py": TRIP}), "--no-reload")
    failed = server.cli("run", "trip", "--input", '{"item": "tent"}', "--json")
    run_id = json.loads(failed.stdout)["id"]
    assert failed.returncode == 1
    shown = ok(server.cli("runs", "show", run_id))
    assert "out of [red]stock \\x1b[2J" in shown
    assert "in pack" in shown
    assert "info [pack] packing tent" in ok(server.cli("runs", "logs", run_id))

    def waiting_for(kind):
        return until(lambda: server.get(f"/api/waits?status=pending&kind={kind}")["data"])[0]["id"]

    (workspace / "workflows/stock").touch()
    assert f"outlast runs wake {run_id}" in ok(server.cli("runs", "retry", run_id))
    ok(server.cli("runs", "wake", run_id))
    fails(server.cli("waits", "approve", waiting_for("question")), "QUESTION=ANSWER")
    ok(server.cli("waits", "answer", waiting_for("question"), "to=a=b"))
    ok(server.cli("waits", "approve", waiting_for("confirmation")))
    ok(server.cli("waits", "answer", hook := waiting_for("hook"), "--value", "3"))
    assert server.run_when(run_id, "completed")["output"] == ["a=b", True, 3]
    assert "answered by" in ok(server.cli("waits", "show", hook))

    fork = json.loads(ok(server.cli("runs", "fork", run_id, "--step", "3", "--json")))["id"]
    ok(server.cli("runs", "export", fork, "-o", tmp_path / "history.json"))
    ok(server.cli("runs", "cancel", fork))
    server.run_when(fork, "cancelled")
    assert "deleted: 2" in ok(server.cli("runs", "prune", "--older-than", "0s"))

    assert asyncio.run(replay(tmp_path / "history.json", workspace)) == ["ask"]
    write(workspace, {"workflows/trip.py": TRIP.replace("pack(item)", "pack(item * 2)")})
    with refused("run_blocked", "Step 1 changed"):
        asyncio.run(replay(tmp_path / "history.json", workspace))


def test_schedules(new, serve):
    server = serve(new)
    options = ["--workflow", "announce", "--cron", "0 9 * * MON", "--timezone", "Asia/Tokyo"]
    fails(server.cli("schedules", "set", "weekly/a", *options), "text: Field required")
    ok(server.cli("schedules", "set", "weekly/a", *options, "--input", '{"text": "hi"}'))
    assert "Asia/Tokyo" in ok(server.cli("schedules", "list"))
    ok(server.cli("schedules", "remove", "weekly/a"))
    assert server.get("/api/schedules")["data"] == []


def test_dev_reloads_on_a_save_and_survives_a_broken_one(workspace, serve):
    source = "from outlast import workflow\n@workflow\nasync def w() -> int:\n    return {}\n"
    server = serve(write(workspace, {"workflows/w.py": source.format(1)}))

    def output():
        return server.run_when(server.start_run("w"), "completed")["output"]

    assert output() == 1
    write(workspace, {"workflows/w.py": source.format("(")})
    until(lambda: "workflows/w.py:4: SyntaxError" in server.output)
    assert output() == 1
    write(workspace, {"workflows/w.py": source.format(2)})
    until(lambda: output() == 2)
    server.process.terminate()
    assert server.process.wait(20) == 0
    assert "Traceback" not in server.output


def test_check_finds_the_runs_that_a_deploy_would_block(workspace, serve, database):
    write(workspace, {"workflows/trip.py": TRIP, "workflows/stock": ""})
    assert "No run was checked" in ok(outlast("check", cwd=workspace))
    assert not (workspace / ".outlast").exists()
    server = serve(workspace, "--no-reload", env=database)
    run_id = server.run_when(server.start_run("trip", item="tent"), "waiting")["id"]
    before = server.get(f"/api/runs/{run_id}/export")

    write(
        workspace, {"workflows/trip.py": "    # A comment\n" + TRIP.replace("packing", "wrapping")}
    )
    assert "1, of which none" in ok(outlast("check", cwd=workspace, env=database))
    write(workspace, {"workflows/trip.py": TRIP.replace("await pack(item)", "await confirm(item)")})
    checked = outlast("check", workspace, cwd=workspace.parent, env=database)
    assert checked.returncode == 1
    assert f"{run_id} (workflow trip) would be blocked" in checked.stdout
    assert server.get(f"/api/runs/{run_id}/export") == before

    server.kill()
    server.start()
    server.post(f"/api/runs/{run_id}/wake")
    assert "Step 1 changed" in server.run_when(run_id, "blocked")["error"]["message"]
    server.kill()
    write(workspace, {"workflows/trip.py": TRIP})
    server.start()
    server.run_when(run_id, "waiting")


@pytest.mark.process
def test_mistakes_get_one_line_and_no_traceback(new, tmp_path):
    nowhere = {"OUTLAST_URL": f"http://127.0.0.1:{free_port()}"}
    fails(outlast("runs", "list", cwd=new, env=nowhere), "outlast dev")
    fails(outlast("dev", "missing", "--port", 0, cwd=tmp_path), "not a workspace")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        fails(outlast("dev", "--port", taken.getsockname()[1], cwd=new), "--port")
    write(new, {"workflows/bad.py": "import nothing"})
    fails(outlast("check", cwd=new), "workflows/bad.py:1")

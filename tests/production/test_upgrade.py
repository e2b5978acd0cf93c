"""Upgrading a deployment of the last release on Postgres, while it works."""

import contextlib
import os
import subprocess
import sys
from collections import Counter

import httpx2
import pytest

from outlast import Runtime
from tests.kit import eventually, free_port
from tests.kit.release import released_source
from tests.production import chaos
from tests.production.chaos_checks import executions

pytestmark = pytest.mark.ci

ORDERS = 60


async def test_with_runs_waiting_and_an_old_worker_alive_nothing_is_lost_or_repeated(
    postgres, tmp_path
):
    plant, port = chaos.plant(tmp_path), free_port()
    (plant / "workflows/trouble.py").unlink()  # It uses what the release lacks.
    env = {
        "OUTLAST_DATABASE_URL": postgres.new_database(),
        "OUTLAST_SECRET_KEY": "a key for the tests alone",
        "OUTLAST_STORAGE_URL": (tmp_path / "objects").as_uri(),
    }
    released = {
        "cwd": plant,
        "env": os.environ | env | {"PYTHONPATH": str(released_source(tmp_path / "release"))},
    }
    outlast = [sys.executable, "-m", "outlast"]
    key = subprocess.check_output(
        [*outlast, "keys", "create", "k", "--scope", "operator"], text=True, **released
    )
    old = subprocess.Popen([*outlast, "serve", "--port", str(port)], **released)
    with contextlib.ExitStack() as exits:
        exits.callback(old.wait)
        exits.callback(old.kill)
        api = exits.enter_context(
            httpx2.Client(
                base_url=f"http://127.0.0.1:{port}/api",
                headers={"x-api-key": key.strip()},
                timeout=60,
            )
        )

        def waiting():
            with contextlib.suppress(httpx2.ConnectError):
                return api.get("/waits?status=pending&limit=100").raise_for_status().json()["data"]

        def start(n):
            given = {"n": n, "seconds": 6 if n < 10 else 0.3}
            return (
                api.post("/workflows/order/start", json=given).raise_for_status().json()["run_id"]
            )

        await eventually(lambda: waiting() == [])
        ids = [start(n) for n in range(ORDERS // 2)]
        await eventually(lambda: len(waiting()) == len(ids))
        for wait in (wait for wait in waiting() if wait["payload"]["n"] < 10):
            api.post(
                f"/waits/{wait['id']}/answer", json={"approved": True, "reason": "old"}
            ).raise_for_status()
        await eventually(lambda: all(executions(plant)[f"pay-{n}"] for n in range(10)))
        ids += [start(n) for n in range(len(ids), ORDERS - 10)]

        async with Runtime(plant, env=env | {"OUTLAST_DATA_DIR": str(tmp_path / "new")}) as new:
            assert not executions(plant, "endings")["pay-0"], "the upgrade was not made under load"
            # The old server goes on taking requests, as it does in a rolling deploy.
            ids += [start(n) for n in range(len(ids), ORDERS)]

            async def have_all_ended():
                for wait in (await new.waits.list(status="pending")).data:
                    await new.waits.approve(wait.id, reason="new")
                return all([(await new.runs.get(id)).finished for id in ids])

            await eventually(have_all_ended)
            outputs = [await new.runs.result(id) for id in ids]
        assert old.poll() is None

    done = executions(plant)
    for n, output in enumerate(outputs):
        for name in ("reserve", "pay"):
            assert [each.mark for each in done[f"{name}-{n}"]] == [output[name]]
    payers = Counter((each["answer"], done[f"pay-{n}"][0].pid) for n, each in enumerate(outputs))
    assert payers == {("old", old.pid): 10, ("new", os.getpid()): ORDERS - 10}

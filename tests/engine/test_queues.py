"""Sending work to particular workers."""

import os

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from outlast import Agent, Runtime, UsageError, workflow
from outlast.testing import TestRuntime
from tests.kit import eventually, refused, write
from tests.kit.processes import Command
from tests.kit.servers import outlast, serving

pytestmark = pytest.mark.contract

SOURCE = """
    import os
    from outlast import step, workflow

    @step
    async def where() -> int:
        return os.getpid()

    @workflow(queue="{queue}")
    async def render() -> int:
        return await where()

    @workflow
    async def main() -> list[int]:
        return [await where(), await (await render.start()).result()]
"""
AGENT = """
    import os
    from outlast import Agent

    async def answer(message, ctx):
        return str(os.getpid())

    agent = Agent(name="painter", on_message=answer, queue="gpu")
"""


@pytest.fixture
def workspace(workspace):
    files = {"workflows/main.py": SOURCE.format(queue="gpu"), "agents/painter/agent.py": AGENT}
    return write(workspace, files)


@pytest.mark.process
async def test_runs_wait_for_a_worker_of_their_queue_and_say_so(workspace, database, tmp_path):
    async with Runtime(workspace, env=database) as runtime, serving(runtime) as url:
        run, reply = await runtime.start("main"), await runtime.send("painter", "A cat")
        await eventually(lambda: _has_depth(runtime, 2))
        reason = (await runtime.monitor.diagnose(reply.id)).reason
        assert (reason.kind, reason.queue) == ("no_worker", "gpu")
        async with httpx2.AsyncClient(base_url=url) as client:
            for page in (f"/runs/{reply.id}", "/workers"):
                assert "outlast worker --queue gpu" in (await client.get(page)).text
            families = text_string_to_metric_families((await client.get("/metrics")).text)
        figures = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
        assert [figures[f"outlast_queue_{name}", "gpu"] for name in ("depth", "workers")] == [2, 0]
        assert figures["outlast_queue_slots", "default"] == 200

        streams = [os.devnull, tmp_path / "log", tmp_path / "log"]
        gpu = Command(["worker", "--queue", "gpu"], workspace, database, streams)
        try:
            assert await runtime.runs.result(run.id) == [os.getpid(), gpu.pid]
            assert await runtime.runs.result(reply.id) == str(gpu.pid)
            await runtime.drain()
            left = await runtime.start("main")
            assert (await runtime.monitor.diagnose(left.id)).reason.queue == "default"
        finally:
            gpu.kill()


async def _has_depth(runtime, depth):
    return (await runtime.monitor.loads())["gpu"].depth == depth


async def test_a_run_that_no_worker_serves_can_be_cancelled_or_moved(workspace, database):
    async with Runtime(workspace, env=database | {"OUTLAST_QUEUES": "other"}) as runtime:
        cancelled = await runtime.runs.cancel((await runtime.start("render")).id)
        assert (await runtime.runs.settle(cancelled.id)).status == "cancelled"
    async with Runtime(workspace, env=database) as runtime:
        moved = await runtime.start("render")
        write(workspace, {"workflows/main.py": SOURCE.format(queue="default")})
        await runtime.reload()
        assert await runtime.runs.result(moved.id) == os.getpid()


async def test_development_serves_every_queue(workspace, database):
    async with TestRuntime(workspace, env=database) as runtime:
        assert await runtime.result(await runtime.start("main")) == [os.getpid()] * 2


async def test_metrics_are_only_for_staff(live):
    async with serving(live, require_keys=True) as url, httpx2.AsyncClient() as client:
        assert (await client.get(f"{url}/metrics")).status_code == 401


@pytest.mark.process
def test_a_queue_s_name_is_checked(workspace):
    with refused("usage_error", "cannot name a queue"):
        Agent(name="a", queue="big machines")
    with pytest.raises(UsageError, match="cannot name a queue"):
        workflow(queue="")(_has_depth)
    done = outlast("worker", "--queue", "a/b", cwd=workspace)
    assert (done.returncode, "cannot name a queue" in done.stdout + done.stderr) == (1, True)

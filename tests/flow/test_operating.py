"""Pausing, acting on many runs, starting many, and progress: by code, the API and the command."""

import asyncio
import json

import httpx2
import pytest

from outlast import Caller, Runtime, UsageError, progress, request_approval, sleep, step, workflow
from outlast.flow import MaxConcurrent
from tests.kit import deploy, events, eventually, launch, pending, refused, write
from tests.kit.browser import browsing
from tests.kit.servers import serving


@workflow
async def double(n: int) -> int:
    return 2 * n


@pytest.mark.contract
@pytest.mark.parametrize("concurrency", ["concurrent", "serial", MaxConcurrent(1)])
async def test_a_pause_holds_new_runs_until_it_ends(runtime, concurrency):
    @workflow(concurrency=concurrency)
    async def job(asks: bool):
        return (await request_approval()).status if asks else "done"

    begun = await launch(runtime, job, asks=True)
    assert (await runtime.queues.pause("job")).is_paused
    held = await runtime.start_many(job, [{"asks": False}] * 3)
    await runtime.waits.approve((await pending(runtime, begun))[0].id)
    assert await runtime.result(begun) == "approved"
    await runtime.advance("1d")
    assert (await runtime.monitor.diagnose(held[0])).reason.limit == "the pause of 'job'"
    assert [(q.queued, q.held_back) for q in await runtime.queues.list()] == [(0, 3)]
    await runtime.queues.resume("job")
    assert [await runtime.result(id) for id in held] == ["done"] * 3
    with refused("workflow_not_found"):
        await runtime.queues.pause("typo")


@pytest.mark.contract
async def test_many_runs_are_cancelled_or_retried_by_a_filter(runtime):
    is_down = True

    @step
    async def call():
        assert not is_down

    @workflow
    async def job(hours: int):
        await (sleep(hours * 3_600) if hours else call())

    await deploy(runtime, job)
    inputs = [{"hours": hours} for hours in (0, 0, 1, 1, 1)]
    ids = await runtime.start_many(job, inputs, caller=Caller("u1", "acme"))
    ids += await runtime.start_many(job, inputs[1:3])

    async def statuses():
        return "".join([(await runtime.settle(id)).status[:2] for id in ids])

    before, is_down = await statuses(), False
    assert (await runtime.queues.cancel(tenant="acme", dry_run=True)).runs == 3
    assert (await runtime.queues.retry(name="job", dry_run=True)).runs == 3
    assert await statuses() == before == "fafawawawafawa"
    await runtime.queues.cancel(tenant="acme")
    await runtime.queues.retry(name="job", tenant="acme")
    assert await statuses() == "cococacacafawa"
    for filter in ({}, {"nmae": "job"}):
        with refused("request_invalid"):
            await runtime.queues.cancel(**filter)


async def test_start_many_starts_all_or_none_and_a_repeat_starts_none(live, api):
    await deploy(live, double)
    path, key = "/api/workflows/double/start-many", {"idempotency-key": "k"}
    bad = await api.post(path, json={"inputs": [{"n": 1}, {"n": "x"}]})
    assert (bad.status_code, "index 1" in bad.text) == (400, True)
    assert "10,000" in (await api.post(path, json=[{"n": 1}] * 10_001)).text
    assert not (await live.runs.list()).data
    first, again = [await api.post(path, json=[{"n": 1}, {"n": 2}], headers=key) for _ in "ab"]
    assert (first.status_code, first.json()) == (202, again.json())
    assert [await live.runs.result(id) for id in first.json()["run_ids"]] == [2, 4]
    assert (await api.post(path, json=[{"n": 1}], headers=key)).status_code == 422


async def test_progress_shows_on_the_run_and_is_no_step(live, api):
    gate = asyncio.Event()

    @step
    async def load():
        for done in range(1, 1_001):
            progress(done=done, total=2_000, note="<b>rows")
        await gate.wait()

    @workflow
    async def job():
        await load()
        progress(done=2_000, total=2_000)

    async def shown():
        return (await api.get(f"/api/runs/{run.id}")).json()["progress"]

    await deploy(live, job)
    run = await live.start(job)
    assert await eventually(shown) == {"done": 1_000, "total": 2_000, "note": "<b>rows"}
    page = (await api.get(f"/runs/{run.id}", follow_redirects=True)).text
    assert ("1,000 of 2,000" in page, "<b>rows" in page) == (True, False)
    gate.set()
    await live.runs.result(run.id)
    assert [event.done for event in await events(live, run, "progress")][99:] == [100, 1_000, 2_000]
    assert len(await live.runs.steps(run.id)) == 1
    with pytest.raises(UsageError, match="numbers from 0"):
        progress(done=float("nan"))


async def test_the_commands_and_the_page(serve, workspace):
    source = """
        from outlast import workflow

        @workflow
        async def double(n: int) -> int:
            return 2 * n
    """
    server = serve(write(workspace, {"workflows/double.py": source}))
    assert "Paused double" in server.cli("queues", "pause", "double").stdout
    server.start_run("double", n=1)
    held = server.cli("run", "double", "--input", '{"n": 2}', "--priority", "low").stdout
    assert "Held back by the pause of 'double', with 1 ahead." in held
    assert "Would cancel 2 runs" in server.cli("queues", "cancel", "double", "--dry-run").stdout
    assert "Give a filter" in server.cli("queues", "cancel").stderr
    [queue] = json.loads(server.cli("queues", "list", "--json").stdout)["data"]
    assert (queue["held_back"], queue["is_paused"]) == (2, True)
    async with browsing(server.url) as visit:
        page = await visit(f"/runs/{(run_id := held.split()[1])}")
        await page.get_by_text("1 is ahead of it").wait_for()
        await page.goto("/queues")
        await page.get_by_role("button", name="Resume").click()
        await page.get_by_text("Resumed double").wait_for()
    assert server.run_when(run_id, "completed")["output"] == 4


async def test_the_api_s_rate_limit_holds_across_processes(workspace, database):
    write(workspace, {"agents/a/agent.py": "from outlast import Agent\nagent = Agent(name='a')"})
    env = database | {"OUTLAST_RATE_LIMIT": "6"}
    async with (
        Runtime(workspace, env=env) as one,
        Runtime(workspace, env=env) as other,
        serving(one, require_keys=True) as first,
        serving(other, require_keys=True) as second,
        httpx2.AsyncClient() as http,
    ):
        made = await one.keys.create("app", scope="chat", on_behalf=True)
        key = {"authorization": f"Bearer {made.key}"}

        async def status(url, user):
            headers = key | {"x-outlast-on-behalf-of": user}
            return (await http.get(f"{url}/openai/v1/models", headers=headers)).status_code

        assert [await status(url, "u1") for url in (first, second) * 4] == [200] * 6 + [429] * 2
        assert await status(first, "u2") == 200

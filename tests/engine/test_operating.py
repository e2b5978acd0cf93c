import asyncio
from collections import Counter
from datetime import timedelta

import pytest

import outlast
from outlast import Agent, FatalError, request_approval, sleep, step, workflow
from outlast.testing import TestRuntime
from tests.kit import deploy, eventually, launch, pending, refused


@pytest.fixture
def ran():
    return Counter()


@pytest.fixture
def broken():
    return {"ship"}


@pytest.fixture
def do(ran, broken):
    @step(effect="once")
    async def do(name: str) -> str:
        ran[name] += 1
        if name in broken:
            raise FatalError(f"{name} is down")
        return f"{name} {ran[name]}"

    return do


async def test_a_retry_repeats_only_the_step_that_failed(runtime, do, ran, broken):
    @workflow
    async def main() -> list[str]:
        charged = await do("charge")
        shipping = asyncio.create_task(do("ship"))
        await sleep("1h")
        mailed = await do("mail")  # This ends after the failure, and does not follow from it.
        try:
            return [charged, mailed, await shipping]
        except FatalError as error:
            await do("alert")
            raise RuntimeError("could not ship") from error

    run = await launch(runtime, main)
    with refused("run_failed", "could not ship"):
        await runtime.result(run)
    broken.clear()
    assert (await runtime.runs.retry(run.id)).error is None
    assert await runtime.result(run) == ["charge 1", "mail 1", "ship 2"]
    assert ran == {"charge": 1, "ship": 2, "mail": 1, "alert": 1}
    with refused("run_state_conflict", "completed"):
        await runtime.runs.retry(run.id)
    with refused("run_state_conflict", "completed"):
        await runtime.runs.cancel(run.id)


async def test_a_retry_reopens_the_waits_that_the_failure_closed(runtime, do, broken):
    @workflow
    async def main() -> str:
        async with asyncio.TaskGroup() as group:
            decision = group.create_task(request_approval())
            group.create_task(do("ship"))
        return decision.result().status

    run = await launch(runtime, main)
    assert (run.status, await pending(runtime, run)) == ("failed", [])
    broken.clear()
    await runtime.runs.retry(run.id)
    [wait] = await pending(runtime, await runtime.settle(run))
    await runtime.waits.approve(wait.id)
    assert await runtime.result(run) == "approved"


async def test_a_retry_uses_mended_code_and_reaches_a_failed_child(runtime, do, ran):
    def child(divisor):
        @workflow(name="child")
        async def version() -> float:
            return len(await do("charge")) / divisor

        return version

    @workflow
    async def main() -> float:
        return await (await child(1).start()).result()

    run = await launch(runtime, main, child(0))
    assert "division by zero" in run.error.message
    await deploy(runtime, main, child(2))
    await runtime.runs.retry(run.id)
    assert await runtime.result(run) == 4
    assert ran == {"charge": 1}


async def test_a_retry_does_not_repeat_a_once_step_that_was_cut_off(runtime, do, broken):
    began = []

    @step(effect="once")
    async def pay() -> None:
        began.append(1)
        await asyncio.Event().wait()

    @workflow
    async def main() -> None:
        await asyncio.gather(pay(), do("ship"))

    run = await launch(runtime, main)
    broken.clear()
    await runtime.runs.retry(run.id)
    assert (await runtime.settle(run)).error.code == "outcome_unknown"
    assert began == [1]


async def test_a_retried_serial_run_waits_for_its_turn(runtime, do, broken):
    @workflow(concurrency="serial")
    async def main(name: str) -> None:
        await do(name)
        await sleep("1h")

    failed = await launch(runtime, main, name="ship")
    other = await launch(runtime, main, name="other")
    broken.clear()
    await runtime.runs.retry(failed.id)
    assert (await runtime.settle(failed)).status == "queued"
    await runtime.result(failed)
    assert (await runtime.runs.get(other.id)).status == "completed"


async def test_a_fork_keeps_what_came_before_its_step(runtime, do, ran):
    @workflow
    async def main() -> list[str]:
        first = await do(f"{outlast.uuid()} at {outlast.now()}")
        return [first, (await request_approval(timeout="1h")).status, await do("last")]

    source = await launch(runtime, main)
    original = await runtime.result(source)
    fork = await runtime.settle(await runtime.runs.fork(source.id, step=2))
    [wait] = await pending(runtime, fork)
    await runtime.waits.approve(wait.id)
    assert await runtime.result(fork) == [original[0], "approved", "last 2"]
    assert fork.forked_from == source.id
    assert (await runtime.runs.get(source.id)).output == original
    with refused("step_not_found", "has 3 steps"):
        await runtime.runs.fork(source.id, step=9)


async def test_cancelling_stops_a_running_step(runtime):
    began = asyncio.Event()

    @step
    async def hang() -> None:
        began.set()
        await asyncio.Event().wait()

    @workflow
    async def main() -> None:
        await hang()

    await deploy(runtime, main)
    run = await runtime.start(main)
    await began.wait()
    await runtime.runs.cancel(run.id)
    assert (await runtime.settle(run)).status == "cancelled"
    assert [row.status for row in await runtime.runs.steps(run.id)] == ["dropped"]


@workflow
async def nap(days: int, child_days: int | None = None) -> None:
    if child_days is not None:
        await nap.start(child_days)
    await sleep(f"{days}d")


async def test_lists_filter_and_page_while_runs_are_added(runtime):
    await deploy(runtime, nap)
    runs = [await runtime.settle(await runtime.start(nap, {"days": n % 2})) for n in range(5)]
    first = await runtime.runs.list(limit=2)
    await runtime.advance("1h")
    await runtime.start(nap, {"days": 0})
    rest = await runtime.runs.list(cursor=first.next_cursor)
    assert [run.id for run in first.data + rest.data] == [run.id for run in reversed(runs)]
    assert rest.next_cursor is None
    assert len((await runtime.runs.list(status="waiting", name="nap", kind="workflow")).data) == 2
    middle = runtime.now() - timedelta(minutes=30)
    assert len((await runtime.runs.list(since=middle)).data) == 1
    assert len((await runtime.runs.list(until=middle)).data) == 5
    with refused("request_invalid", "cursor"):
        await runtime.runs.list(cursor="x")


async def test_pruning_spares_unfinished_runs_with_their_families_and_sessions(runtime, model):
    model.script("One", "Two")
    await deploy(runtime, nap, Agent(name="a"))
    await runtime.result(await runtime.send("a", "Remember me", session="s"))
    old = await runtime.start(nap, {"days": 0, "child_days": 1})
    await runtime.start(nap, {"days": 99, "child_days": 0})
    await runtime.start(nap, {"days": 0, "child_days": 99})
    await runtime.start(nap, {"days": 35})
    await runtime.advance("40d")

    assert await runtime.runs.prune(older_than="30d", dry_run=True) == 3
    assert await runtime.runs.prune(older_than="30d") == 3
    assert len((await runtime.runs.list()).data) == 5
    with refused("run_not_found"):
        await runtime.runs.steps(old.id)
    await runtime.result(await runtime.send("a", "Who am I?", session="s"))
    assert model.prompts[-1].messages[0].content == "Remember me"


async def test_the_retention_setting_prunes(workspace, database):
    async with TestRuntime(workspace, env=database) as runtime:
        await launch(runtime, nap, days=0)
        waiting = await launch(runtime, nap, days=1)
    async with TestRuntime(workspace, env=database | {"OUTLAST_RETENTION": "1ms"}) as runtime:

        async def only_the_waiting_one_is_left():
            return [run.id for run in (await runtime.runs.list()).data] == [waiting.id]

        await eventually(only_the_waiting_one_is_left)

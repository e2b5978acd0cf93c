"""Runs that are woken many times: the cache of suspended runs, and `continue_as_new`."""

import asyncio

import pytest
from pydantic import PositiveInt

from outlast import (
    Agent,
    Runtime,
    continue_as_new,
    invocation_context,
    patched,
    request_approval,
    sleep,
    step,
    uuid,
    wait_for_hook,
    workflow,
)
from outlast.durable import instance
from tests.kit import deploy, events, launch, pending, refused

pytestmark = pytest.mark.contract


def summing():
    """A workflow that adds up a hook's values, and a list that grows whenever its code starts."""
    starts = []

    @workflow
    async def main(token: str, count: int) -> int:
        starts.append(token)
        total = 0
        for _ in range(count):
            total += await wait_for_hook(token, PositiveInt) if patched("new") else 0
        return total

    return main, starts


async def post(runtime, run, token, value):
    await runtime.runs.settle(run.id)
    await runtime.waits.resume_hook(token, value)


async def test_neither_a_wake_nor_the_check_of_an_answer_replays(workspace, database):
    main, starts = summing()
    async with Runtime(workspace, env=database) as runtime:
        await deploy(runtime, main)
        run = await runtime.start(main, {"token": "t", "count": 30})
        await runtime.runs.settle(run.id)
        for value in range(1, 31):
            with refused("answer_invalid"):
                await runtime.waits.resume_hook("t", -1)
            await runtime.waits.resume_hook("t", value)
        assert (await runtime.runs.result(run.id), starts) == (465, ["t"])


async def test_a_server_with_no_worker_catches_up_and_does_not_replay(workspace, database):
    main, starts = summing()
    async with (
        Runtime(workspace, env=database) as back,
        Runtime(workspace, env=database, worker=False) as front,
    ):
        for runtime in (back, front):
            await deploy(runtime, main)
        run = await front.start(main, {"token": "t", "count": 4})
        for value in range(1, 5):
            await post(front, run, "t", value)
        assert (await front.runs.result(run.id), starts) == (10, ["t", "t"])


@pytest.mark.parametrize("size", [0, 1, 200])
async def test_eviction_changes_nothing(workspace, database, size):
    main, starts = summing()
    async with Runtime(workspace, env=database | {"OUTLAST_CACHED_RUNS": str(size)}) as runtime:
        await deploy(runtime, main)
        runs = {token: await runtime.start(main, {"token": token, "count": 3}) for token in "ab"}
        for value in (1, 2, 3):
            for token, run in runs.items():
                await post(runtime, run, token, value)
        assert [await runtime.runs.result(run.id) for run in runs.values()] == [6, 6]
        assert [len((await runtime.runs.export(run.id)).journal) for run in runs.values()] == [7, 7]
        assert (len(starts) == 2) == (size == 200)


async def test_the_test_kit_replays_at_each_pause(runtime):
    main, starts = summing()
    run = await launch(runtime, main, token="t", count=3)
    for value in (1, 2, 3):
        await post(runtime, run, "t", value)
    assert await runtime.result(run) == 6
    assert len(starts) > 6


async def test_a_cached_run_gets_new_code_and_a_journal_that_a_retry_has_rewritten(
    workspace, database
):
    attempts = []

    @step(retries=0)
    async def flaky() -> int:
        attempts.append(1)
        return 1 // (len(attempts) - 1)

    def version(word):
        @workflow
        async def main() -> str:
            await request_approval()
            await flaky()
            await wait_for_hook("t")
            return word

        return main

    async with (
        Runtime(workspace, env=database) as back,
        Runtime(workspace, env=database, worker=False) as front,
    ):
        for runtime in (back, front):
            await deploy(runtime, version("old"))
        run = await front.runs.settle((await front.start("main")).id)
        await front.waits.approve((await pending(front, run))[0].id)
        assert (await front.runs.settle(run.id)).status == "failed"
        await front.runs.retry(run.id)
        await front.runs.settle(run.id)
        await deploy(back, version("new"))
        await post(front, run, "t", 1)
        assert await front.runs.result(run.id) == "new"


async def test_each_generation_has_its_own_keys_waits_children_and_uuids(runtime):
    seen = []

    @step(effect="once")
    async def charge() -> str:
        return invocation_context().active_step.idempotency_key

    @step
    async def note(*ids: str) -> None:
        seen.extend(ids)

    @workflow
    async def child() -> None:
        pass

    @workflow
    async def main(month: int = 1) -> int:
        await request_approval()
        await note(await charge(), (await child.start()).id, str(uuid()))
        if month < 3:
            await sleep("30d")
            try:
                continue_as_new(month=month + 1)
            except Exception:
                return -1
        return month

    @workflow
    async def parent() -> int:
        return await (await main.options(id="r").start()).result()

    top = await launch(runtime, parent, main, child)
    for _ in range(3):
        [wait] = await pending(runtime, top, "approval")
        seen.append(wait.id)
        await runtime.waits.approve(wait.id)
        await runtime.advance("31d")
    assert (await runtime.result(top), len(seen), len(set(seen))) == (3, 12, 12)
    run = await runtime.runs.get("r")
    assert (run.generation, run.input, len(await runtime.runs.steps("r"))) == (2, {"month": 3}, 4)
    types = [event.type for event in await events(runtime, run)]
    assert (types.count("run_started"), types.count("run_ended")) == (1, 1)
    fork = await runtime.runs.fork("r", step=5)
    assert await runtime.result(fork) == 3


async def test_it_keeps_its_hook_values_and_its_place_and_can_be_cancelled(runtime):
    @workflow(concurrency="serial")
    async def main(got: list[int]) -> list[int]:
        if got == [0]:
            return got
        async with asyncio.TaskGroup():
            continue_as_new(got=[*got, await wait_for_hook("t", int)])
        return []

    run = await launch(runtime, main, got=[])
    behind = await runtime.start(main, {"got": [0]})
    for value in (1, 2, 3):
        await runtime.waits.resume_hook("t", value)
    run = await runtime.settle(run)
    assert (run.input, (await runtime.runs.get(behind.id)).status) == ({"got": [1, 2, 3]}, "queued")
    await runtime.runs.cancel(run.id)
    assert ((await runtime.settle(run)).status, await runtime.result(behind)) == ("cancelled", [0])


async def test_wrong_arguments_and_agents_are_refused_and_the_limit_points_to_it(
    runtime, monkeypatch
):
    @workflow
    async def main(n: int = 0) -> None:
        while n:
            await sleep(0.001)
        continue_as_new(n="many")

    async def handler(message, ctx):
        continue_as_new()

    assert (
        await launch(runtime, main, Agent(name="a", on_message=handler))
    ).error.code == "workflow_input_invalid"
    assert "@workflow" in (await runtime.settle(await runtime.send("a", "Hi"))).error.message
    monkeypatch.setattr(instance, "MAX_CALLS", 3)
    assert (
        "continue_as_new"
        in (await runtime.settle(await runtime.start(main, {"n": 1}))).error.message
    )

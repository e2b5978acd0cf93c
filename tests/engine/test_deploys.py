import asyncio
import itertools

import pytest
from pydantic import BaseModel

from outlast import patched, request_approval, sleep, step, workflow
from outlast.engine.run_writer import RunWriter
from tests.kit import deploy, events, launch, pending

ran = []


@step
async def work(name: str) -> str:
    ran.append(name)
    return name


@step
async def audit() -> str:
    return "audit"


@workflow(name="main")
async def original() -> list[str]:
    return [await work("a"), await audit(), (await request_approval()).status, await work("b")]


async def approve(runtime, run):
    [wait] = await pending(runtime, run)
    await runtime.waits.approve(wait.id)
    return await runtime.settle(run)


async def test_a_changed_step_and_steps_added_further_on_just_work(runtime):
    @step(name="work")
    async def renamed(name: str, loud: bool = True) -> str:
        return name.upper()

    @workflow
    async def main() -> list[str]:
        before = [await renamed("a"), await audit()]
        await request_approval(title="Another title", timeout="1d")
        return [*before, await renamed("new"), await renamed("b")]

    run = await launch(runtime, original)
    await deploy(runtime, main)
    assert (await approve(runtime, run)).output == ["a", "audit", "NEW", "B"]


async def test_reordered_steps_block_the_run_intact_until_the_code_is_back(runtime):
    @workflow
    async def main() -> None:
        await audit()
        await work("a")
        await request_approval()

    run = await launch(runtime, original)
    before, ran[:] = await runtime.runs.export(run.id), []
    await deploy(runtime, main)
    blocked = await approve(runtime, run)
    assert blocked.status == "blocked"
    for words in ("Step 1 changed", 'work(name="a")', "audit()", "patched"):
        assert words in blocked.error.message
    assert (await events(runtime, run))[-1].code == "run_blocked"
    assert await runtime.runs.export(run.id) == before
    assert ran == []

    await deploy(runtime, original)
    assert await runtime.result(run) == ["a", "audit", "approved", "b"]
    assert ran == ["b"]


async def test_a_removed_workflow_blocks_its_runs_and_they_can_be_cancelled(runtime):
    run = await launch(runtime, original)
    await deploy(runtime)
    assert "no longer has the workflow 'main'" in (await approve(runtime, run)).error.message
    await runtime.runs.retry(run.id)
    assert (await runtime.settle(run)).status == "blocked"
    await runtime.runs.cancel(run.id)
    assert (await runtime.settle(run)).status == "cancelled"


async def test_a_deploy_reaches_a_run_that_the_old_code_is_just_blocking(runtime, monkeypatch):
    commit, fixes = RunWriter.commit, [original]

    async def after_a_deploy(writer, batch):
        if batch.transition and batch.transition.status == "blocked" and fixes:
            await deploy(runtime, fixes.pop())
        return await commit(writer, batch)

    run = await launch(runtime, original)
    await deploy(runtime)
    monkeypatch.setattr(RunWriter, "commit", after_a_deploy)
    assert (await approve(runtime, run)).status == "completed"
    assert not fixes


async def test_a_result_that_no_longer_fits_its_type_blocks_the_run(runtime):
    class Report(BaseModel):
        pages: int

    @step(name="audit")
    async def typed() -> Report: ...

    @workflow
    async def main() -> None:
        await work("a")
        await typed()

    run = await launch(runtime, original)
    await deploy(runtime, main)
    assert "Step 2 changed: what audit() returned" in (await approve(runtime, run)).error.message


async def test_patched_lets_old_runs_pass_and_gives_new_ones_the_step(runtime):
    def version(guard):
        @workflow
        async def main() -> list[str]:
            done = [await work("a")]
            if guard():
                done.append(await work("inserted"))
            done += [await audit(), (await request_approval()).status]
            await sleep("1d")
            return done

        return main

    old = await launch(runtime, version(lambda: False))
    new = await launch(runtime, version(lambda: patched("insert")))
    await approve(runtime, old)
    assert await runtime.result(old) == ["a", "audit", "approved"]
    await deploy(runtime, version(lambda: True))  # The guard goes once the old runs have ended.
    await approve(runtime, new)
    assert await runtime.result(new) == ["a", "inserted", "audit", "approved"]


@pytest.mark.parametrize("edited", ["9d", "1s"])
async def test_the_length_of_a_sleep_may_be_edited(runtime, edited):
    def version(length):
        @workflow
        async def main() -> None:
            await sleep(length)

        return main

    run = await launch(runtime, version("1d"))
    await deploy(runtime, version(edited))
    await runtime.advance("25h")
    assert (await runtime.runs.get(run.id)).status == "completed"


async def test_in_development_a_body_that_cannot_replay_shows_before_the_approval(runtime):
    outside = itertools.count()

    @workflow
    async def main() -> None:
        await work(str(next(outside)))
        await request_approval()

    run = await launch(runtime, main)
    assert run.status == "blocked"
    assert "outlast.now()" in run.error.message


async def test_parallel_branches_keep_their_results_and_a_race_its_winner(runtime):
    second_is_done = asyncio.Event()

    @step
    async def fetch(name: str, part: int) -> str:
        if name == "slow":
            await second_is_done.wait()
        return f"{name}{part}"

    @step
    async def release() -> None:
        second_is_done.set()

    @workflow
    async def main() -> list:
        order = []

        async def branch(name):
            order.append(result := [await fetch(name, 1), await fetch(name, 2)])
            await release()
            return result

        results = await asyncio.gather(branch("slow"), branch("fast"))
        await sleep("1d")
        return [results, order[0]]

    assert await runtime.result(await launch(runtime, main)) == [
        [["slow1", "slow2"], ["fast1", "fast2"]],
        ["fast1", "fast2"],
    ]

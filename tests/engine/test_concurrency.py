import asyncio

import pytest

from outlast import request_approval, sleep, step, workflow
from tests.kit import deploy, launch, pending, refused

pytestmark = pytest.mark.contract


async def test_serial_runs_take_turns_in_order_and_a_waiting_one_keeps_its_place(runtime):
    log = []

    @step
    async def note(text: str) -> None:
        log.append(text)

    @workflow(concurrency="serial")
    async def main(n: int) -> None:
        await note(f"{n} in")
        await sleep(f"{10 - n}h")
        await note(f"{n} out")

    await deploy(runtime, main)
    runs = [await runtime.start(main, {"n": n}) for n in range(4)]
    assert [(await runtime.settle(run)).status for run in runs] == ["waiting", *["queued"] * 3]
    await runtime.runs.cancel(runs[1].id)
    await runtime.result(runs[3])
    assert log == ["0 in", "0 out", "2 in", "2 out", "3 in", "3 out"]


async def test_no_serial_run_is_stranded_when_starts_and_endings_race(runtime):
    active = []

    @step
    async def alone() -> None:
        active.append(1)
        await asyncio.sleep(0)
        assert active.pop() and not active

    @workflow(concurrency="serial")
    async def main() -> None:
        await alone()

    await deploy(runtime, main)

    async def client():
        for _ in range(5):
            await runtime.runs.result((await runtime.start(main)).id)

    await asyncio.gather(*(client() for _ in range(4)))
    assert len((await runtime.runs.list(status="completed")).data) == 20


@workflow
async def ordinary() -> None:
    await request_approval()


@workflow(concurrency="exclusive")
async def migrate() -> None:
    await (await ordinary.start()).result()


async def test_an_exclusive_run_and_any_other_refuse_each_other(runtime):
    other = await launch(runtime, ordinary, migrate)
    with refused("busy", other.id):
        await runtime.start(migrate)
    await runtime.runs.cancel(other.id)
    await runtime.settle(other)

    alone = await runtime.settle(await runtime.start(migrate))
    for workflow_ in (ordinary, migrate):
        with refused("busy", "'migrate' is exclusive"):
            await runtime.start(workflow_)
    [of_its_child] = await pending(runtime, alone, "approval")
    await runtime.waits.approve(of_its_child.id)
    await runtime.result(alone)
    assert (await runtime.start(ordinary)).status == "queued"


async def test_of_exclusive_starts_at_once_one_is_admitted(runtime):
    await deploy(runtime, ordinary, migrate)
    starts = [runtime.start(migrate) for _ in range(6)]
    results = await asyncio.gather(*starts, return_exceptions=True)
    assert sorted(getattr(result, "code", "admitted") for result in results) == [
        "admitted",
        *["busy"] * 5,
    ]

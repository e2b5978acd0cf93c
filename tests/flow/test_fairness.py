"""Who gets a busy worker's slots, with nothing configured."""

import asyncio

import pytest

from outlast import Agent, Caller, Runtime, request_approval, step, workflow
from outlast.flow import MaxConcurrent
from outlast.testing import TestRuntime
from tests.kit import deploy, eventually, pending, refused

pytestmark = [pytest.mark.contract, pytest.mark.database_dispatcher]

BIG, SMALL = Caller("u1", "big"), Caller("u1", "small")


class Batch:
    """Runs that keep their slots until they are let go."""

    def __init__(self):
        self.begun, self.gate = [], asyncio.Event()

        @step
        async def work(label):
            self.begun.append(label)
            await self.gate.wait()

        @workflow
        async def batch(label: str):
            await work(label)

        self.workflow = batch

    async def start(self, runtime, label, count, **options):
        return await runtime.start_many("batch", [{"label": label}] * count, **options)


@workflow
async def refund():
    return (await request_approval()).status


@workflow
async def quick():
    return "done"


@pytest.fixture
def opened(workspace, model, database):
    def open(**env):
        settings = {f"OUTLAST_{name.upper()}": str(value) for name, value in env.items()}
        return TestRuntime(workspace, model=model, env=database | settings)

    return open


async def test_chat_answers_cancels_and_a_small_tenant_pass_a_full_worker(opened, model):
    batch = Batch()
    async with opened(concurrency=20) as runtime:
        await deploy(runtime, batch.workflow, refund, quick, Agent(name="a"))
        approved, cancelled = [await runtime.settle(await runtime.start(refund)) for _ in "ab"]
        queued = await batch.start(runtime, "big", 300, caller=BIG)
        await eventually(lambda: len(batch.begun) == 18)
        model.script("Hello")
        await runtime.waits.approve((await pending(runtime, approved))[0].id)
        async with asyncio.timeout(30):
            assert await runtime.runs.result((await runtime.send("a", "Hi")).id) == "Hello"
            assert await runtime.runs.result(approved.id) == "approved"
            for id in (cancelled.id, queued[-1]):
                await runtime.runs.cancel(id)
                assert (await runtime.runs.settle(id)).status == "cancelled"
            small = await runtime.start(quick, caller=SMALL)
            assert await runtime.runs.result(small.id) == "done"
        assert len(batch.begun) == 18


async def order_of(opened, *groups):
    batch = Batch()
    async with opened(concurrency=1) as runtime:
        await deploy(runtime, batch.workflow)
        await batch.start(runtime, "first", 1)
        await eventually(lambda: batch.begun)
        for label, count, options in groups:
            await batch.start(runtime, label, count, **options)
        batch.gate.set()
        await eventually(lambda: len(batch.begun) == 1 + sum(group[1] for group in groups))
    return "".join(batch.begun[1:])


async def test_tenants_take_turns(opened):
    order = await order_of(opened, ("B", 12, {"caller": BIG}), ("s", 3, {"caller": SMALL}))
    assert order[:6] in ("BsBsBs", "sBsBsB")


async def test_high_goes_first_and_low_is_not_starved(opened):
    groups = ("l", 2, {"priority": "low"}), ("n", 2, {}), ("H", 30, {"priority": "high"})
    order = await order_of(opened, *groups)
    assert order.startswith("H" * 15)
    assert order.index("l") < order.rindex("H")
    assert order.endswith("nl")


async def test_children_inherit_a_priority_unless_they_have_their_own(runtime):
    @workflow(priority="high")
    async def urgent():
        pass

    @workflow(priority="high")
    async def parent():
        started = quick.start(), urgent.start(), urgent.options(priority="normal").start()
        return [(await each).id for each in started]

    await deploy(runtime, parent, quick, urgent)
    ids = await runtime.result(await runtime.start(parent, priority="low"))
    assert [(await runtime.runs.get(id)).priority for id in ids] == ["low", "high", "normal"]


async def test_the_backlog_refuses_only_the_tenant_and_class_that_filled_it(
    workspace, database, provider
):
    @workflow(concurrency=MaxConcurrent(1))
    async def limited():
        pass

    env = database | provider.env | {"OUTLAST_MAX_BACKLOG": "3", "OUTLAST_MAX_HELD_BACK": "8"}
    async with Runtime(workspace, env=env, worker=False) as runtime:
        await deploy(runtime, quick, limited, Agent(name="a"))
        await runtime.start_many(quick, [{}] * 3, caller=BIG)
        with refused("backlog_full", "3 runs of the tenant 'big' of the class normal"):
            await runtime.start(quick, caller=BIG)
        with refused("backlog_full"):
            await runtime.start_many(quick, [{}] * 4, caller=SMALL)
        await runtime.start_many(quick, [{}] * 3, caller=SMALL)
        await runtime.start(quick, caller=BIG, priority="high")
        await runtime.send("a", "Hi", caller=BIG)
        await runtime.start_many(limited, [{}] * 9)
        with refused("backlog_full", "8 runs may be held back"):
            await runtime.start(limited)

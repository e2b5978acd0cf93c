"""A cap is passed by one call at most, however many run at once."""

import asyncio
import threading

import pytest

from outlast import Agent, Caller, Runtime, ambient, call_agent, step, workflow
from outlast.core.messages import Cost, Message
from outlast.flow import Limits
from outlast.models import budgets
from outlast.models.interface import ModelReply
from tests.kit import copy_example, deploy, eventually, refused, write
from tests.kit.provider import USAGE, Plain, delta, says

pytestmark = pytest.mark.contract

PRICED = '[models.default]\nmodel = "m"\nprice = { input = 1000, output = 0 }\n'
"""Each reply of the provider then costs a cent."""

agent = Agent(name="a", model="default")


@step(effect="read")
async def ask(n):
    asked = {"model": "default", "messages": [{"role": "user", "content": f"Hi {n}"}]}
    async for _ in (await ambient.ai.chat.completions.create(**asked, stream=True)).unwrap():
        pass


@workflow
async def child(n: int):
    await ask(n)


async def through_a_child(n):
    await (await child.start(n)).result()


async def through_an_agent(n):
    await call_agent("a", f"Hi {n}")


def batch(way, **limits):
    @workflow(name="batch", limits=Limits(**limits))
    async def run():
        await asyncio.gather(*map(way, range(12)))

    return run


@pytest.fixture
def opened(workspace, provider, database):
    provider.respond = lambda request: says("Hi")

    def open(toml=PRICED):
        return Runtime(write(workspace, {"outlast.toml": toml}), env=provider.env | database)

    return open


async def ended(runtime, run):
    return await runtime.runs.settle((await run).id)


@pytest.mark.parametrize("way", [ask, through_a_child, through_an_agent])
async def test_a_cap_covers_parallel_work_and_a_retry_goes_on_from_there(opened, provider, way):
    async with opened() as runtime:
        await deploy(runtime, batch(way, cost=0.045), child, agent)
        run = await ended(runtime, runtime.start("batch"))
        assert run.status == "failed"
        assert "'batch' has used up its $0.045" in run.error.message
        await eventually(lambda: not runtime.engine.worker.executors)  # The other children.
        assert len(provider.requests) == 5
        await deploy(runtime, batch(way, cost=1), child, agent)
        await runtime.runs.retry(run.id)
        await runtime.runs.result(run.id)
    asked = [request["messages"][-1]["content"] for request in provider.requests]
    assert sorted(asked) == sorted(f"Hi {n}" for n in range(12))


@pytest.mark.parametrize("first_ends_as_second_reserves", [False, True])
async def test_calls_run_side_by_side_while_the_budget_has_room(
    opened, provider, monkeypatch, first_ends_as_second_reserves
):
    estimate, first_ends = budgets._bound, threading.Event()

    async def outdated_estimate(route, size):
        bound = await estimate(route, size)
        if provider.requests:
            first_ends.set()
            await eventually(lambda: route.largest)
        return bound

    if first_ends_as_second_reserves:
        monkeypatch.setattr(budgets, "_bound", outdated_estimate)
    else:
        first_ends.set()
    together = threading.Barrier(11, timeout=20)
    provider.script([delta(content="The first call goes alone"), first_ends, *says()])
    provider.respond = lambda request: says(f"{together.wait()}")
    async with opened() as runtime:
        await deploy(runtime, batch(ask, cost=100))
        assert (await ended(runtime, runtime.start("batch"))).status == "completed"


async def test_a_failed_attempt_that_was_billed_counts(opened, provider):
    provider.respond = lambda request: [delta(content="H"), USAGE, {"error": {"code": 500}}]
    async with opened() as runtime:
        await deploy(runtime, Agent(name="a", model="default", limits=Limits(cost=0.015)))
        run = await runtime.send("a", "Hi")
        with refused("run_failed", "used up its $0.015"):
            await runtime.runs.result(run.id)
    assert len(provider.requests) == 2


async def test_a_cost_limit_on_a_model_with_no_price_blocks_until_it_has_one(opened, provider):
    async with opened('[models.default]\nmodel = "m"') as runtime:
        await deploy(runtime, batch(ask, cost=1))
        run = await ended(runtime, runtime.start("batch"))
        assert (run.status, len(provider.requests)) == ("blocked", 1)
        assert "price = { input" in run.error.message
    async with opened() as runtime:
        await deploy(runtime, batch(ask, cost=0.045))
        with refused("run_failed", "used up its $0.045"):
            await runtime.runs.result(run.id)
    assert len(provider.requests) == 5


async def test_the_scripted_model_costs_nothing(runtime, model):
    await deploy(runtime, Agent(name="a", limits=Limits(cost=0.01)))
    model.script("Hello")
    assert await runtime.result(await runtime.send("a", "Hi")) == "Hello"


async def test_a_tenant_and_each_of_its_people_have_a_budget_for_a_day(opened, provider):
    toml = f"{PRICED}[limits.tenant.day]\ncost = 0.03\n[limits.user.month]\ntokens = 20"
    async with opened(toml) as runtime:
        await deploy(runtime, agent)

        async def errors(user, tenant, count):
            sent = [runtime.send("a", "Hi", caller=Caller(user, tenant)) for _ in range(count)]
            runs = await asyncio.gather(*(ended(runtime, each) for each in sent))
            return [run.error.message for run in runs if run.error]

        assert ["20 tokens for this month" in e for e in await errors("u1", "acme", 4)] == [
            True
        ] * 2
        [refusal] = await errors("u2", "acme", 2)
        assert "The tenant 'acme' has used up its $0.03 for this day" in refusal
        assert await errors("u1", "globex", 1) == []
        [day] = await runtime.users.set_limits(tenant="acme", per="day", limits=Limits(cost=5))
        assert (day.cost, day.spent_cost) == (5, 0.03)
        assert await errors("u2", "acme", 1) == []


async def test_the_next_day_has_a_new_budget(runtime, model):
    async def reply(request, stream):
        return ModelReply(Message(role="assistant", content="Hi"), Cost(usd=1))

    model.reply = reply
    await deploy(runtime, Agent(name="a"))
    await runtime.users.set_limits("u1", per="day", limits=Limits(cost=1))
    statuses = []
    for pause in (0, "1d", 0):
        statuses.append(
            (await runtime.settle(await runtime.send("a", "Hi", caller=Caller("u1")))).status
        )
        await runtime.advance(pause if len(statuses) < 3 else 0)
    assert statuses == ["completed", "failed", "completed"]


def test_the_command_sets_and_shows_a_budget(serve, workspace):
    cli = serve(workspace).cli
    assert (
        "2.5" in cli("users", "limits", "--tenant", "acme", "--per", "day", "--cost", "2.5").stdout
    )
    assert "2.5" in cli("users", "limits", "u1", "--tenant", "acme").stdout
    assert (
        "No limits" in cli("users", "limits", "--tenant", "acme", "--per", "day", "--usual").stdout
    )
    assert cli("users", "limits", "--tenant", "acme", "--cost", "1").returncode


@pytest.mark.slow
@pytest.mark.ci
async def test_the_example_classifies_5000_tickets_under_its_cap(tmp_path, provider):
    example, reply = copy_example("billing", tmp_path), {"role": "assistant", "content": "bug"}
    choices = [{"index": 0, "message": reply, "finish_reason": "stop"}]
    usage = USAGE["usage"] | {"total_tokens": 13, "cost": 0.00125}
    provider.respond = lambda request: Plain(200, {"choices": choices, "usage": usage})
    async with Runtime(example, env=provider.env) as runtime:
        run = await ended(runtime, runtime.start("classify"))
        assert (run.error.code, len(provider.requests)) == ("cost_limit_exceeded", 4_000)
    source = example / "workflows/classify.py"
    source.write_text(source.read_text().replace("cost=5", "cost=10"))
    async with Runtime(example, env=provider.env) as runtime:
        await runtime.runs.retry(run.id)
        assert await runtime.runs.result(run.id) == {"bug": 5_000}
    assert len(provider.requests) == 5_000

"""Limits on how many runs, steps, tools and model calls execute at once, and how often."""

import asyncio
import contextlib
from collections import Counter

import pytest

from outlast import (
    Agent,
    Caller,
    Runtime,
    UsageError,
    ambient,
    now,
    request_approval,
    sleep,
    step,
    tool,
    workflow,
)
from outlast.flow import Debounce, MaxConcurrent, Rate
from outlast.testing import call
from tests.kit import deploy, eventually, pending, refused, write
from tests.kit.provider import says

pytestmark = pytest.mark.contract


class Gauge:
    def __init__(self):
        self.order, self.most, self._inside = [], Counter(), Counter()

    @contextlib.contextmanager
    def inside(self, key=None, what=None):
        self.order.append(what)
        self._inside[key] += 1
        self.most[key] = max(self.most[key], self._inside[key])
        try:
            yield
        finally:
            self._inside[key] -= 1


async def results(runtime, runs):
    return [await runtime.result(run) for run in runs]


async def reason(runtime, run):
    return (await runtime.monitor.diagnose(getattr(run, "id", run))).reason


@pytest.mark.parametrize(
    "key", ["customer", lambda customer: customer.upper(), lambda args: args["customer"]]
)
async def test_each_key_has_its_own_limit_and_its_runs_go_in_order(runtime, key):
    gauge, gate = Gauge(), asyncio.Event()

    @step
    async def work(customer, n):
        with gauge.inside(customer, (customer, n)):
            await gate.wait()

    @workflow(concurrency=MaxConcurrent(2, key=key))
    async def sync(customer: str, n: int):
        await work(customer, n)

    await deploy(runtime, sync)
    runs = [await runtime.start(sync, {"customer": c, "n": n}) for n in range(5) for c in "ab"]
    await eventually(lambda: len(gauge.order) == 4)
    why, last = await reason(runtime, runs[-1]), await runtime.runs.get(runs[-1].id)
    assert (why.kind, why.limit, why.ahead) == ("held_back", "the limit of 2 at once on 'sync'", 2)
    assert (last.status, last.wake_at, len(runtime.engine.worker.executors)) == ("queued", None, 4)
    gate.set()
    await results(runtime, runs)
    assert gauge.most == {"a": 2, "b": 2}
    begun = [n for customer, n in gauge.order if customer == "a"]
    assert all(place >= n - 1 for place, n in enumerate(begun))  # Two may get in at one moment.
    assert len(await runtime.runs.steps(last.id)) == 1


@pytest.mark.parametrize("holds", [False, True])
async def test_a_run_that_waits_for_a_person_counts_only_if_asked(runtime, holds):
    @workflow(concurrency=MaxConcurrent(1, hold_while_waiting=holds))
    async def review():
        return (await request_approval()).status

    await deploy(runtime, review)
    first, second = [await runtime.settle(await runtime.start(review)) for _ in range(2)]
    assert second.status == ("queued" if holds else "waiting")
    await runtime.waits.approve((await pending(runtime, first))[0].id)
    assert await runtime.result(first) == "approved"
    assert (await runtime.settle(second)).status == "waiting"


@pytest.mark.parametrize("holds", [False, True])
@pytest.mark.parametrize("through_a_step", [False, True])
async def test_a_parent_and_its_children_under_one_limit_all_end(runtime, holds, through_a_step):
    async def children(depth):
        handles = [await tree.options(id=None).start(depth - 1, n) for n in range(2)]
        return sum([await handle.result() for handle in handles])

    @workflow(concurrency=MaxConcurrent(1, hold_while_waiting=holds))
    async def tree(depth: int, n: int = 0) -> int:
        return await (step(children) if through_a_step else children)(depth) if depth else 1

    await deploy(runtime, tree)
    runs = [await runtime.start(tree, {"depth": 2}) for _ in range(2)]
    assert [await runtime.runs.result(run.id) for run in runs] == [4, 4]


async def test_a_rate_holds_in_every_stretch_of_its_period(runtime):
    @workflow(rate=Rate("3/min"))
    async def mail(n: int) -> float:
        return now().timestamp()

    await deploy(runtime, mail)
    times = await results(runtime, await runtime.start_many(mail, [{"n": n} for n in range(10)]))
    assert all(60 <= b - a + 0.5 < 63 for a, b in zip(times, times[3:], strict=False))


async def test_steps_and_tools_with_one_name_share_a_rate_and_retries_count(runtime, model):
    times, stripe = [], Rate("2/min", name="stripe")

    @step(rate=stripe, retries=1)
    async def charge(n):
        times.append(runtime.now().timestamp())
        if len(times) == 1:
            raise ConnectionError

    @tool(rate=stripe)
    async def refund(n: int):
        times.append(runtime.now().timestamp())

    @workflow
    async def bill():
        await asyncio.gather(*map(charge, range(3)))

    await deploy(runtime, bill, Agent(name="a", tools=[refund]))
    model.script([call("refund", n=1), call("refund", n=2)], "Done")
    await results(runtime, [await runtime.start(bill), await runtime.send("a", "Go")])
    assert len(times) == 6
    assert all(b - a > 59.5 for a, b in zip(times, times[2:], strict=False))


async def test_a_step_limit_holds_across_runs_and_within_a_wide_one(runtime):
    gauge = Gauge()

    @step(concurrency=MaxConcurrent(3))
    async def fetch(n):
        with gauge.inside():
            await asyncio.sleep(0.02)
        return n

    @workflow
    async def crawl(count: int):
        return sum(await asyncio.gather(*map(fetch, range(count))))

    await deploy(runtime, crawl)
    runs = [await runtime.start(crawl, {"count": count}) for count in (45, 3, 3)]
    assert (await results(runtime, runs), gauge.most[None]) == ([990, 3, 3], 3)


async def test_a_limit_per_tenant_keeps_tenants_apart(runtime):
    @workflow(concurrency=MaxConcurrent(1, per="tenant", hold_while_waiting=True))
    async def export():
        await sleep("1d")

    await deploy(runtime, export)
    callers = [Caller("u1", "acme"), Caller("u2", "acme"), Caller("u1", "globex")]
    runs = [await runtime.settle(await runtime.start(export, caller=each)) for each in callers]
    assert [run.status for run in runs] == ["waiting", "queued", "waiting"]


@pytest.mark.parametrize("how", ["fails", "is cancelled", "is cancelled in the queue"])
async def test_a_permit_comes_back_however_its_run_ends(runtime, how):
    @workflow(concurrency=MaxConcurrent(1, hold_while_waiting=True))
    async def job(hours: int):
        await sleep(hours * 3_600)
        assert hours != 1

    await deploy(runtime, job)
    first, second, last = await runtime.start_many(job, [{"hours": n} for n in (1, 2, 3)])
    await runtime.settle(first)
    if how != "fails":
        await runtime.runs.cancel(cancelled := second if "queue" in how else first)
        assert (await runtime.settle(cancelled)).status == "cancelled"
    await runtime.result(last)


async def test_a_deploy_that_raises_a_limit_frees_those_that_wait(runtime):
    def version(limit):
        @workflow(concurrency=MaxConcurrent(limit, hold_while_waiting=True))
        async def job():
            await request_approval()

        return job

    await deploy(runtime, version(1))
    runs = await runtime.start_many("job", [{}] * 4)
    await runtime.settle(runs[0])
    await deploy(runtime, version(3))
    statuses = [(await runtime.settle(run)).status for run in runs]
    assert statuses == ["waiting", "waiting", "waiting", "queued"]


async def test_a_burst_is_one_run_with_the_last_input_and_the_next_is_another(runtime):
    @workflow(debounce=Debounce("30s", key="invoice", max_wait="70s"))
    async def render(invoice: str, version: int):
        return version

    async def start(version, invoice="A", **options):
        return (await runtime.start(render, {"invoice": invoice, "version": version}, **options)).id

    await deploy(runtime, render)
    ids = []
    for version in range(5):  # At 0, 20, 40 and 60 s, and then past `max_wait`.
        ids.append(await start(version, id=f"start-{version}"))
        await runtime.advance("20s")
    assert ids == ["start-0"] * 4 + ["start-4"]
    assert await start(2, id="start-2") == "start-0"
    others = [await start(7, "B"), await start(8, caller=Caller("u1"))]
    assert (await reason(runtime, others[0])).limit == "its debounce"
    assert await results(runtime, [*ids[-2:], *others]) == [3, 4, 7, 8]


async def test_a_model_binding_limits_agents_and_the_ambient_client(workspace, provider, database):
    write(workspace, {"outlast.toml": '[models.default]\nmodel = "m"\nconcurrency = 2'})
    gauge, loop = Gauge(), asyncio.get_running_loop()

    def respond(request):
        with gauge.inside():
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0.1), loop).result()
        return says("Hi")

    @step
    async def ask():
        asked = {"model": "default", "messages": [{"role": "user", "content": "Hi"}]}
        async for _ in (await ambient.ai.chat.completions.create(**asked, stream=True)).unwrap():
            pass

    @workflow
    async def asking():
        await asyncio.gather(ask(), ask())

    provider.respond = respond
    async with Runtime(workspace, env=provider.env | database) as runtime:
        await deploy(runtime, asking, Agent(name="a", model="default"))
        runs = [await runtime.send("a", "Hi") for _ in range(4)]
        for run in [*runs, await runtime.start(asking), await runtime.start(asking)]:
            await runtime.runs.result(run.id)
    assert (gauge.most[None], len(gauge.order)) == (2, 8)


@pytest.mark.parametrize(
    ("text", "count", "seconds"),
    [("5/s", 5, 1), ("1,000 per Hour", 1_000, 3_600), ("10/15m", 10, 900), ("1/day", 1, 86_400)],
)
def test_a_rate_is_read_as_people_write_it(text, count, seconds):
    assert (Rate(text).count, Rate(text).period.total_seconds()) == (count, seconds)


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: Rate("5"), "is no rate"),
        (lambda: Rate("1,5/s"), "is no rate"),
        (lambda: Rate("0/s"), "whole number"),
        (lambda: MaxConcurrent(True), "whole number"),
        (lambda: Debounce(0), "from a moment"),
        (lambda: step(rate="5/s")(lambda: None), "takes Rate"),
        (lambda: step(rate=Rate("5/s", key="typo"))(lambda a: None), "no argument 'typo'"),
    ],
)
def test_a_mistake_is_refused_where_it_is_declared(declare, words):
    with pytest.raises(UsageError, match=words):
        declare()


async def test_a_debounce_key_that_fails_refuses_the_start(runtime):
    @workflow(debounce=Debounce("1s", key=lambda event: event["id"]))
    async def hook(event: dict):
        pass

    await deploy(runtime, hook)
    with refused("workflow_input_invalid", "debounce key", "KeyError"):
        await runtime.start(hook, {"event": {}})

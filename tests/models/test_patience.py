"""Rate limits, outages and silence."""

import asyncio
import threading
import time
from collections import deque
from datetime import timedelta

import pytest

from outlast import Agent, OutlastError, Runtime, ambient
from outlast.models.errors import ErrorReader
from outlast.models.pacing import FIRST_INTERVAL, Pacer
from tests.kit import deploy, events, free_port, in_step, write
from tests.kit.models import ask
from tests.kit.provider import USAGE, Plain, Provider, delta, says

BUSY = Plain(429, {"error": {"message": "Too many requests"}})
DOWN = Plain(503, {"error": {"message": "Overloaded"}})


def binding(provider, name="default", more=""):
    return f'[models.{name}]\nmodel = "{name}"\nbase_url = "{provider.url}/v1"\n{more}\n'


@pytest.fixture
def spare():
    server = Provider()
    yield server
    server.close()


async def test_a_long_wait_suspends_the_run_and_its_events_say_why_and_until_when(
    runtime, provider
):
    provider.script(Plain(429, BUSY.body, {"retry-after": "90"}), says("Hi"))
    await deploy(runtime, Agent(name="a"))
    began, run = runtime.now(), await runtime.send("a", "Hello")
    await runtime.advance(0)
    run = await runtime.runs.get(run.id)
    assert (run.status, runtime.engine.worker.executors) == ("waiting", {})
    assert timedelta(seconds=90) <= run.wake_at - began < timedelta(seconds=120)
    [notice] = await events(runtime, run, "notice")
    assert notice.code == "model_rate_limited"
    assert (
        f"Too many requests. The run waits until {run.wake_at:%Y-%m-%d %H:%M:%S}" in notice.message
    )
    assert (await events(runtime, run, "step_ended"))[-1].retry_at == run.wake_at
    assert await runtime.result(run) == "Hi"


@pytest.mark.parametrize(("setting", "patience"), [("", 600), ('patience = "1h"', 3_600)])
async def test_an_outage_is_waited_out_for_the_patience(open_runtime, provider, setting, patience):
    runtime = await open_runtime(binding(provider, more=setting))
    provider.respond = lambda request: DOWN
    run = await ask(runtime)
    assert patience <= (run.ended_at - run.created_at).total_seconds() < patience + 60
    assert f"Overloaded. That goes beyond the patience of {patience} s" in run.error.message
    assert len(provider.requests) < patience / 20

    provider.script(says("Back"))
    await runtime.runs.retry(run.id)
    assert await runtime.result(run) == "Back"


@pytest.mark.parametrize(("setting", "wait"), [("patience = 0", "1"), ("", "3600")])
async def test_a_wait_beyond_the_patience_fails_at_once(open_runtime, provider, setting, wait):
    runtime = await open_runtime(binding(provider, more=setting))
    provider.script(Plain(429, BUSY.body, {"retry-after": wait}))
    assert ((await ask(runtime)).error.code, len(provider.requests)) == ("model_rate_limited", 1)


@pytest.mark.parametrize(
    ("body", "headers", "wait"),
    [
        ("", {"Retry-After": "7"}, 7),
        ("", {"retry-after-ms": "1500", "retry-after": "2"}, 1.5),
        ([{"error": {"details": [{"@type": "RetryInfo", "retryDelay": "37s"}]}}], {}, 37),
        ({"error": {"message": "Please try again in 1m2.5s. Visit us."}}, {}, 62.5),
        ({"error": {"message": "Please retry after 26 seconds."}}, {}, 26),
        ({"error": {"metadata": {"headers": {"Retry-After": "9"}}}}, {}, 9),
        ("", {"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "6m0s"}, 360),
        ("", {"x-ratelimit-remaining-tokens": "5", "x-ratelimit-reset-tokens": "6m0s"}, None),
        ({"error": {"message": "Try again in a while."}}, {"retry-after": "soon"}, None),
    ],
)
def test_the_provider_s_wait_is_found_wherever_it_is_given(body, headers, wait):
    assert ErrorReader("http://provider").failure(429, body, headers).retry_after == wait


async def test_gemini_s_wait_is_obeyed_on_its_own_protocol(open_runtime, stand_ins):
    runtime = await open_runtime((gemini := stand_ins("gemini")).binding())
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"}]
    error = {"code": 429, "message": "Quota", "status": "RESOURCE_EXHAUSTED", "details": details}
    gemini.script(Plain(429, {"error": error}), "Hi")
    first, second = (await runtime.runs.steps((await ask(runtime)).id))[1].attempts
    assert (second.started_at - first.ended_at).total_seconds() >= 37


async def test_silence_is_named_at_each_retry(open_runtime, provider):
    runtime = await open_runtime(binding(provider, more='timeout = "200ms"'))
    provider.script([never := threading.Event()], [never], says("Hi"))
    run = await ask(runtime)
    never.set()
    notices = [event.message for event in await events(runtime, run, "notice")]
    assert (run.output, len(notices)) == ("Hi", 2)
    assert all("took the request, and sent nothing for 0.2 s" in notice for notice in notices)


@pytest.mark.parametrize("name", ["responses", "anthropic", "gemini"])
async def test_silence_and_absence_on_a_provider_s_own_protocol(open_runtime, stand_ins, name):
    stand_in, never = stand_ins(name), threading.Event()
    absent = stand_in.binding("absent").replace(stand_in.url, f"http://127.0.0.1:{free_port()}")
    runtime = await open_runtime(stand_in.binding(more='timeout = "1s"\npatience = 0') + absent)
    stand_in.script([never])
    silent = await ask(runtime)
    never.set()
    assert "sent nothing for 1 s" in silent.error.message
    run = await ask(runtime, model="absent")
    assert "cannot be reached" in run.error.message
    assert len((await runtime.runs.steps(run.id))[1].attempts) == 1


async def test_only_under_dev_does_an_address_that_never_answered_fail_at_once(open_runtime):
    runtime = await open_runtime(
        f'[models.default]\nmodel="m"\nbase_url="http://127.0.0.1:{free_port()}"'
    )

    async def attempts():
        return len((await runtime.runs.steps((await ask(runtime)).id))[1].attempts)

    assert await attempts() == 1
    runtime.platform.models.is_dev = False
    assert await attempts() > 5


async def test_under_dev_a_server_that_has_answered_is_waited_for(runtime, provider):
    provider.script(Plain(400, "No", {"connection": "close"}))
    await ask(runtime)
    provider.close()
    assert len((await runtime.runs.steps((await ask(runtime)).id))[1].attempts) > 5


async def test_a_fallback_is_tried_at_once_and_the_limit_is_remembered(
    open_runtime, provider, spare
):
    toml = binding(provider, more='fallback = ["keyless", "cheap"]') + binding(spare, "cheap")
    runtime = await open_runtime(toml + binding(spare, "keyless", 'api_key_env = "UNSET"'))
    provider.script(Plain(429, BUSY.body, {"retry-after": "30"}), says("Main"))
    spare.script(says("Cheap"), says("Cheap"))
    runs = [await ask(runtime), await ask(runtime)]
    assert ([run.output for run in runs], len(provider.requests)) == (["Cheap", "Cheap"], 1)
    assert len((await runtime.runs.steps(runs[0].id))[1].attempts) == 1
    first, second = [notice.message for notice in await events(runtime, runs[0], "notice")]
    assert ("Too many" in first, "UNSET" in second, "'cheap'" in second) == (True,) * 3
    assert (await events(runtime, runs[0], "usage"))[0].model == "cheap"
    await runtime.advance("31s")
    assert (await ask(runtime)).output == "Main"


async def test_a_reply_that_breaks_off_is_void_and_is_charged(open_runtime, provider, spare):
    price = "price = { input = 1_000_000, output = 1_000_000 }"
    runtime = await open_runtime(
        binding(provider, more=f'fallback = ["cheap"]\n{price}') + binding(spare, "cheap", price)
    )
    provider.script([delta(content="Half"), USAGE | {"error": {"message": "Lost"}}])
    spare.script(says("Whole"))
    run = await ask(runtime)
    streamed = [e.type for e in await events(runtime, run) if e.type in ("text", "turn_restarted")]
    assert (run.output, streamed, run.cost.usd) == ("Whole", ["text", "turn_restarted", "text"], 26)


async def test_a_fallback_that_refuses_does_not_end_the_wait(open_runtime, provider, spare):
    runtime = await open_runtime(
        binding(provider, more='fallback = ["cheap"]') + binding(spare, "cheap")
    )
    provider.script(DOWN, DOWN, says("Back"), Plain(401, "Wrong key"))
    spare.respond = lambda request: Plain(400, "No")
    assert (await ask(runtime)).output == "Back"
    assert ("Wrong key" in (await ask(runtime)).error.message, len(spare.requests)) == (True, 2)


async def test_a_step_that_unwraps_a_model_s_error_waits_too(runtime, provider):
    async def work():
        asked = await ambient.ai.chat.completions.create(
            messages=[{"role": "user", "content": "Hi"}]
        )
        return asked.unwrap().choices[0].message.content

    answer = Plain(200, {"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}]})
    provider.script(*[DOWN] * 6, answer)
    assert await runtime.result(await in_step(runtime, work)) == "Hello"


@pytest.mark.ci
async def test_200_runs_outlast_20_seconds_of_refusals(runtime, provider):
    await deploy(runtime, Agent(name="a", files=False, planning=False))
    until = runtime.now() + timedelta(seconds=20)
    limited = Plain(429, BUSY.body, {"retry-after": "20"})
    provider.respond = lambda request: limited if runtime.now() < until else says("Hi")
    runs = [await runtime.send("a", "Hello") for _ in range(200)]
    assert [await runtime.result(run) for run in runs] == ["Hi"] * 200
    assert len(provider.requests) < 300


@pytest.mark.ci
async def test_200_runs_complete_against_10_calls_a_second(workspace, provider, with_tables):
    admitted, lock = deque(maxlen=10), threading.Lock()

    def respond(request):
        with lock:
            if len(admitted) == 10 and time.monotonic() - admitted[0] < 1:
                return BUSY
            admitted.append(time.monotonic())
        return says("Hi")

    provider.respond = respond
    async with Runtime(with_tables(write(workspace, {})), env=provider.env) as runtime:
        await deploy(runtime, Agent(name="a", files=False, planning=False))
        runs = await asyncio.gather(*(runtime.send("a", "Hello") for _ in range(200)))
        assert [await runtime.runs.result(run.id) for run in runs] == ["Hi"] * 200
    assert len(provider.requests) < 500


async def test_refusals_of_one_burst_slow_down_once_although_successes_come_between(runtime):
    pacer = Pacer("m", runtime.platform.clock, None)
    for _ in range(10):
        await pacer.failed(OutlastError("model_rate_limited", "Too many.", retry_after=30))
        pacer.succeeded()
    assert pacer._interval <= FIRST_INTERVAL


async def test_keep_alives_are_silence(open_runtime, provider):
    def keep_alives():
        while not is_over.wait(0.02):
            yield ": PROCESSING\n\n"

    runtime, is_over = (
        await open_runtime(binding(provider, more='patience = "300ms"')),
        threading.Event(),
    )
    provider.respond = lambda request: keep_alives()
    run = await ask(runtime)
    is_over.set()
    assert "sent nothing for 0.3 s" in run.error.message


async def test_with_a_fallback_a_timeout_is_paid_once(open_runtime, provider, spare):
    main = binding(provider, more='fallback = ["cheap"]\ntimeout = "200ms"')
    runtime = await open_runtime(main + binding(spare, "cheap"))
    provider.script([never := threading.Event()])
    spare.respond = lambda request: says("Cheap")
    assert [(await ask(runtime)).output for _ in "123"] == ["Cheap"] * 3
    never.set()
    assert len(provider.requests) == 1


async def test_a_fallback_that_is_too_small_is_passed_over(open_runtime, provider, spare):
    main = binding(provider, more='fallback = ["cheap"]')
    runtime = await open_runtime(main + binding(spare, "cheap", "context_window = 4096"))
    provider.script(DOWN, says("Back"))
    assert ((await ask(runtime, "word " * 5_000)).output, spare.requests) == ("Back", [])

"""What a body may not do fails its run, even if the body catches the error."""

import asyncio
import contextlib
import sys

import pytest

from outlast import ambient, confirm, sleep, step, workflow
from tests.kit import in_step, launch


@step
async def work() -> int:
    return 1


async def open_a_socket():
    await asyncio.open_connection("127.0.0.1", 9)


async def use_a_thread():
    await asyncio.to_thread(print)


async def spin():
    while True:
        await asyncio.sleep(0)


async def wait_for_nothing():
    await asyncio.Event().wait()


async def start_bare_coroutines():
    for result in asyncio.as_completed([work()]):
        await result


async def use_wait_for():
    await asyncio.wait_for(asyncio.create_task(work()), 1)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (open_a_socket, "Move this into a step"),
        (use_a_thread, "Move this into a step"),
        (spin, "spins"),
        (wait_for_nothing, "module-level lock"),
        (start_bare_coroutines, "create_task"),
        pytest.param(
            use_wait_for,
            "asyncio.timeout",
            marks=pytest.mark.skipif(sys.version_info >= (3, 12), reason="safe from 3.12 on"),
        ),
    ],
)
async def test_a_refusal_is_sticky_and_says_what_to_do(runtime, mistake, advice):
    @workflow
    async def main() -> None:
        with contextlib.suppress(Exception):
            await mistake()

    run = await launch(runtime, main)
    assert (run.status, run.error.code) == ("failed", "body_not_deterministic")
    assert advice in run.error.message


async def test_parking_runs_plain_finally_code_but_starts_no_step(runtime):
    unwound = []

    async def numbers():
        try:
            yield 1
        finally:
            unwound.append("generator")

    @workflow
    async def main() -> None:
        try:
            async for _ in numbers():
                await sleep("1d")
        finally:
            unwound.append("body")
            await work()

    run = await launch(runtime, main)
    assert set(unwound) == {"body", "generator"}
    assert [row.name for row in await runtime.runs.steps(run.id)] == ["sleep"]
    await runtime.result(run)
    assert [row.name for row in await runtime.runs.steps(run.id)] == ["sleep", "work"]


async def test_a_body_that_exits_fails_its_run_and_not_the_worker(runtime):
    @workflow
    async def main() -> None:
        sys.exit("bye")

    assert (await launch(runtime, main)).error.type == "SystemExit"


async def skip_a_gate():
    if confirm("Sure?"):
        await work()


async def skip_a_step():
    work()


async def skip_a_sleep():
    sleep("1d")


@pytest.mark.parametrize("mistake", [skip_a_gate, skip_a_step, skip_a_sleep])
async def test_a_forgotten_await_fails_the_run_at_its_line(runtime, mistake):
    @workflow
    async def main() -> None:
        with contextlib.suppress(Exception):
            await mistake()

    run = await launch(runtime, main)
    assert f"test_refusals.py:{mistake.__code__.co_firstlineno + 1}: " in run.error.message
    assert "without `await`" in run.error.message
    assert await runtime.runs.steps(run.id) == []


async def test_a_workflow_is_not_run_unjournalled_inside_a_step(runtime):
    @workflow
    async def inner() -> int:
        return await work()

    async def careless() -> int:
        return await inner()

    assert "await inner.start(...)" in (await in_step(runtime, careless, inner)).error.message


async def test_a_step_that_returns_a_result_is_told_to_unwrap_it(runtime):
    async def read():
        return await ambient.config.get_all()

    assert "Call `.unwrap()`" in (await in_step(runtime, read)).error.message

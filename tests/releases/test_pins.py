"""Runs that finish on the release that they last ran on."""

import asyncio
import os
import signal

import httpx2
import pytest

from outlast import Runtime
from outlast.releases import old_releases
from tests.kit import eventually, pending, refused, write
from tests.kit.servers import outlast, serving

pytestmark = pytest.mark.process

SOURCE = """
    import asyncio, os
    from pathlib import Path
    from pydantic import BaseModel, field_validator
    from outlast import FatalError, request_approval, step, wait_for_hook, workflow

    HOME = Path({home!r})

    class Refund(BaseModel):
        amount: int

        @field_validator("amount")
        @classmethod
        def small(cls, amount):
            assert amount <= {limit}, "over {limit}"
            return amount

    @step
    async def check_{shape}() -> None: ...

    @step(effect="once")
    async def pay(amount: int) -> list:
        from shared import NAME

        print("Its output is not the pipe")
        (HOME / "pid").write_text(str(os.getpid()))
        while (HOME / "stall").exists():
            await asyncio.sleep(0.02)
        if (HOME / "fail").exists():
            raise FatalError("Declined")
        return [NAME, amount]

    @workflow({options})
    async def main() -> list:
        await check_{shape}()
        decision = await request_approval(payload=Refund(amount=1), schema=Refund, editable=True)
        return await pay(decision.payload.amount)

    @workflow({options})
    async def hooked() -> list:
        await check_{shape}()
        return await pay((await wait_for_hook("token", Refund)).amount)
"""
PIN = 'on_change="pin"'


def code(workspace, name, *, shape=None, options=PIN, limit=10):
    """Runs fit code of the same shape."""
    source = SOURCE.format(home=str(workspace), shape=shape or name, options=options, limit=limit)
    return write(workspace, {"workflows/main.py": source, "shared.py": f"NAME = {name!r}"})


async def change(runtime, name, **options):
    code(runtime.directory, name, **options)
    await runtime.reload()


async def waiting(runtime, workflow="main"):
    return await runtime.runs.settle((await runtime.start(workflow)).id)


async def approved(runtime, run, **options):
    await runtime.waits.approve((await pending(runtime, run))[0].id, **options)
    return await runtime.runs.settle(run.id)


async def in_payment(runtime, run):
    """Return the id of the process whose step stalls."""
    (runtime.directory / "stall").touch()
    await runtime.waits.approve((await pending(runtime, run))[0].id)
    file = runtime.directory / "pid"
    return int(await eventually(lambda: file.exists() and file.read_text()))


@pytest.fixture
async def runtime(workspace, database):
    async with Runtime(code(workspace, "a"), env=database | {"OUTLAST_LEASE": "6s"}) as opened:
        yield opened


on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.mark.contract
async def test_a_run_moves_if_it_fits_and_otherwise_stays(runtime):
    moves, stays, cancelled = [await waiting(runtime) for _ in range(3)]
    await change(runtime, "fixed", shape="a")
    moved = await approved(runtime, moves)
    assert (moved.output, moved.release != moves.release) == (["fixed", 1], True)

    await change(runtime, "b")
    stayed = await approved(runtime, stays)
    assert (stayed.output, stayed.release) == (["a", 1], stays.release)
    seqs = [event.seq async for event in runtime.runs.events(stays.id)]
    assert seqs == sorted(set(seqs))

    (runtime.directory / "pid").unlink()
    await in_payment(runtime, cancelled)
    await runtime.runs.cancel(cancelled.id)
    assert (await runtime.runs.settle(cancelled.id)).status == "cancelled"


@pytest.mark.contract
async def test_its_own_code_validates_answers_and_hooks(runtime, database):
    run, hooked = await waiting(runtime), await waiting(runtime, "hooked")
    await change(runtime, "b", limit=2)
    async with Runtime(runtime.directory, env=database, worker=False) as web:
        with refused("answer_invalid", "over 10"):
            await approved(web, run, payload={"amount": 11})
        with refused("answer_invalid", "over 10"):
            await web.waits.resume_hook("token", {"amount": 11})
        assert (await approved(web, run, payload={"amount": 5})).output == ["a", 5]
        await web.waits.resume_hook("token", {"amount": 6})
        assert await web.runs.result(hooked.id) == ["a", 6]


@on_sqlite
async def test_the_default_blocks_until_an_operator_pins(runtime):
    one, *others = [await waiting(runtime) for _ in range(3)]
    await change(runtime, "b", options="")
    async with serving(runtime) as url, httpx2.AsyncClient(base_url=url) as client:
        for page in ("/inbox", f"/runs/{one.id}"):
            assert "the run will be blocked" in (await client.get(page)).text
        assert {(await approved(runtime, run)).status for run in (one, *others)} == {"blocked"}
        assert runtime._old.processes == {}
        assert "Finish on its own release" in (await client.get(f"/runs/{one.id}")).text

        def cli(*words):
            return outlast(*words, cwd=runtime.directory, env={"OUTLAST_URL": url}).stdout

        assert one.release in await asyncio.to_thread(cli, "runs", "pin", one.id)
        assert await runtime.runs.result(one.id) == ["a", 1]
        assert "Pinned 2" in await asyncio.to_thread(cli, "runs", "pin", "--release", one.release)
        assert [await runtime.runs.result(run.id) for run in others] == [["a", 1]] * 2
        assert "+NAME" in (await client.get(f"/releases/{runtime.engine.context.release}")).text
        assert one.release in (await client.get("/releases")).text
        assert "shared.py" in await asyncio.to_thread(cli, "releases", "list")
    assert len((await runtime.monitor.audit(action="run.pinned")).data) == 3


@on_sqlite
async def test_the_workspace_s_default_and_a_removed_workflow_s_own_word_count(runtime, database):
    first, second = await waiting(runtime), await waiting(runtime)
    write(runtime.directory, {"outlast.toml": 'on_change = "pin"'})
    await change(runtime, "b", options="")
    fitting = await waiting(runtime)
    checked = await asyncio.to_thread(outlast, "check", cwd=runtime.directory, env=database)
    assert (checked.returncode, fitting.id in checked.stdout) == (0, False)
    assert f"{first.id} (workflow main) would stay on the release {first.release}" in checked.stdout
    assert "1 would move to this code, and 2 would stay" in checked.stdout
    assert (await runtime.releases.misfit((await pending(runtime, first))[0])).outcome == "stays"
    assert (await approved(runtime, first)).output == ["a", 1]

    (write(runtime.directory, {"outlast.toml": ""}) / "workflows/main.py").unlink()
    await runtime.reload()
    assert (await approved(runtime, second)).output == ["a", 1]
    assert (await approved(runtime, fitting)).status == "blocked"


@on_sqlite
async def test_a_run_that_cannot_stay_is_blocked_with_the_reason(workspace, database):
    async with Runtime(code(workspace, "a"), env=database, dev=True) as development:
        unreleased = await waiting(development)
    write(code(workspace, "b"), {"config.py": f"open({str(workspace / 'needed')!r}).close()"})
    (workspace / "needed").touch()
    async with Runtime(workspace, env=database) as runtime:
        broken = await waiting(runtime)
        for file in ("config.py", "needed"):
            (workspace / file).unlink()
        await change(runtime, "c")
        assert "It has no release" in (await approved(runtime, unreleased)).error.message
        with refused("release_not_found", "cannot be pinned"):
            await runtime.releases.pin(unreleased.id)
        error = (await approved(runtime, broken)).error.message
        assert ("does not load here" in error, "config.py:1: FileNotFoundError" in error) == (
            True,
        ) * 2
        await change(runtime, "fixed", shape="b")
        assert await runtime.runs.result(broken.id) == ["fixed", 1]


@on_sqlite
async def test_a_retired_release_stops_and_does_not_start(runtime, database):
    paying, later = await waiting(runtime), await waiting(runtime)
    with refused("release_refused", "Deploy first"):
        await runtime.releases.retire(later.release)
    await change(runtime, "b")
    await in_payment(runtime, paying)
    await runtime.releases.retire(later.release)
    assert "is retired" in (await approved(runtime, later)).error.message
    assert (await runtime.runs.settle(paying.id)).status == "blocked"
    await eventually(lambda: not runtime._old.processes)
    with refused("release_refused", "is retired"):
        await change(runtime, "a")

    (runtime.directory / "stall").unlink()
    await runtime.releases.retire(later.release, undo=True)
    assert await runtime.runs.result(later.id) == ["a", 1]


@pytest.mark.contract
async def test_a_payment_that_dies_with_its_process_is_settled_and_retried_there(runtime):
    run = await waiting(runtime)
    await change(runtime, "b")
    os.kill(await in_payment(runtime, run), signal.SIGKILL)
    assert (await runtime.runs.settle(run.id)).outcome == "outcome unknown"
    (runtime.directory / "stall").rename(runtime.directory / "fail")
    [unknown] = (await runtime.runs.unknown_outcomes()).data
    await runtime.runs.resolve(run.id, step=unknown.step_id, happened=False)
    assert "Declined" in (await runtime.runs.settle(run.id)).error.message
    (runtime.directory / "fail").unlink()
    await runtime.runs.retry(run.id)
    assert await runtime.runs.result(run.id) == ["a", 1]


@on_sqlite
async def test_a_stop_lets_the_old_release_s_step_finish(runtime):
    run = await waiting(runtime)
    await change(runtime, "b")
    await in_payment(runtime, run)
    draining = asyncio.create_task(runtime.drain())
    await eventually(lambda: runtime.engine.worker._pool.is_draining)
    (runtime.directory / "stall").unlink()
    await draining
    assert (await runtime.runs.steps(run.id))[-1].output == ["a", 1]


@on_sqlite
async def test_processes_are_bounded_and_end_when_idle(workspace, database, monkeypatch):
    env, runs, most = database | {"OUTLAST_MAX_OLD_RELEASES": "1"}, [], 0
    async with Runtime(code(workspace, "a"), env=env) as runtime:
        for name in "bc":
            runs.append(await waiting(runtime))
            await change(runtime, name)
        ends = asyncio.gather(*(approved(runtime, run) for run in runs))
        while not ends.done():
            most = max(most, len(runtime._old.processes))
            await asyncio.sleep(0.01)
        assert ([await runtime.runs.result(run.id) for run in runs], most) == (
            [["a", 1], ["b", 1]],
            1,
        )
        monkeypatch.setattr(old_releases, "IDLE", 0)
        pid = int((workspace / "pid").read_text())
        await eventually(lambda: not os.path.exists(f"/proc/{pid}"))  # noqa: PTH110


HANDLER = """
    from outlast import Agent, confirm, step
    from shared import NAME

    @step
    async def look_{name}() -> None: ...

    async def handle(message, ctx):
        await look_{name}()
        await confirm("Go on?")
        return NAME

    agent = Agent(name="desk", on_message=handle, on_change="pin")
"""


@on_sqlite
async def test_a_handler_finishes_with_its_own_shared_modules(runtime):
    write(runtime.directory, {"agents/desk/agent.py": HANDLER.format(name="a")})
    await runtime.reload()
    run = await runtime.runs.settle((await runtime.send("desk", "Hi", session="s")).id)
    write(runtime.directory, {"agents/desk/agent.py": HANDLER.format(name="b")})
    await change(runtime, "b")
    await runtime.waits.answer((await pending(runtime, run))[0].id, {"confirmed": True})
    assert await runtime.runs.result(run.id) == "a"
    assert (await runtime.sessions.get("desk", "s")).messages[-1].content == "a"


LOOPING = """
    import asyncio
    from outlast import step, workflow

    @step
    async def {name}() -> None:
        await asyncio.sleep(0.05)

    @workflow
    async def looping() -> None:
        while True:
            await {name}()
"""


@on_sqlite
async def test_retiring_also_stops_a_run_that_was_executing_during_the_deploy(runtime):
    write(runtime.directory, {"workflows/looping.py": LOOPING.format(name="old")})
    await runtime.reload()
    run = await runtime.start("looping")
    await eventually(lambda: runtime.runs.steps(run.id))
    write(runtime.directory, {"workflows/looping.py": LOOPING.format(name="new")})
    await runtime.reload()
    await runtime.releases.retire(run.release)
    assert (await runtime.runs.settle(run.id)).status == "blocked"

"""Several workers, and workers and databases that go away."""

import asyncio
import os
import signal

import pytest

from outlast import Runtime, request_approval, workflow
from outlast.db.database import Database
from outlast.testing import TestRuntime
from tests.kit import deploy, eventually, launch, pending, stories, write
from tests.kit.postgres import Postgres, find_binaries
from tests.kit.processes import KILLED, play, spawn

pytestmark = pytest.mark.contract

GATED = """
    import asyncio, os
    from pathlib import Path
    from outlast import step, workflow

    HERE = Path(__file__).parents[1]

    @step(effect="{effect}")
    async def gated(n: int) -> int:
        with (HERE / "began").open("a") as log:
            log.write(f"{{os.getpid()}}\\n")
        while not (HERE / "open").exists():
            await asyncio.sleep(0.02)
        return os.getpid()

    @workflow
    async def main(n: int = 0) -> int:
        return await gated(n)
"""


def gated(workspace, effect="idempotent"):
    return write(workspace, {"workflows/main.py": GATED.format(effect=effect), "began": ""})


def began(workspace):
    return [int(pid) for pid in (workspace / "began").read_text().split()]


@pytest.fixture
async def elsewhere(workspace):
    """Starts a worker in another process, and waits until it is inside the step."""
    processes = []

    async def start(env):
        processes.append(spawn(workspace, env, stories.run_main))
        await eventually(lambda: began(workspace))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.join()


@pytest.mark.process
async def test_a_second_worker_leaves_a_running_step_alone(workspace, database, elsewhere):
    gated(workspace)
    first = await elsewhere(database)
    async with Runtime(workspace, env=database) as second:
        await second.engine.worker.sweep()
        (workspace / "open").touch()
        assert await second.runs.result("r") == first.pid
    assert began(workspace) == [first.pid]


@pytest.mark.process
async def test_a_restart_takes_over_without_waiting_out_the_lease(workspace, database, elsewhere):
    gated(workspace)
    first = await elsewhere(env := database | {"OUTLAST_LEASE": "1h"})
    first.kill()
    first.join()
    (workspace / "open").touch()
    async with Runtime(workspace, env=env) as second:
        assert await second.runs.result("r") == os.getpid()


async def test_a_worker_that_was_frozen_past_its_lease_cannot_write(workspace, postgres, elsewhere):
    gated(workspace)
    env = {"OUTLAST_DATABASE_URL": postgres.new_database(), "OUTLAST_LEASE": "1s"}
    frozen = await elsewhere(env)
    os.kill(frozen.pid, signal.SIGSTOP)
    (workspace / "open").touch()
    async with Runtime(workspace, env=env) as second:
        assert await second.runs.result("r") == os.getpid()
        history = await second.runs.export("r")
        os.kill(frozen.pid, signal.SIGCONT)
        await eventually(lambda: frozen.exitcode is not None)
        assert frozen.exitcode == 0
        assert await second.runs.export("r") == history
        assert (await second.runs.get("r")).output == os.getpid()


async def test_stopping_lets_a_step_finish_so_that_its_outcome_is_known(workspace, database):
    gated(workspace, effect="once")
    async with Runtime(workspace, env=database) as first:
        run = await first.start("main")
        await eventually(lambda: began(workspace))
        asyncio.get_running_loop().call_later(0.1, (workspace / "open").touch)
    async with Runtime(workspace, env=database) as second:
        assert await second.runs.result(run.id) == os.getpid()


async def test_fifty_recovering_runs_finish_although_the_database_restarts(workspace, postgres):
    gated(workspace)
    server = Postgres(find_binaries())
    try:
        env = {"OUTLAST_DATABASE_URL": server.new_database()}
        doomed = spawn(workspace, env)
        async with Runtime(workspace, env=env | {"OUTLAST_CONCURRENCY": "1"}) as runtime:
            runs = [await runtime.start("main", {"n": n}) for n in range(50)]
            await eventually(lambda: len(began(workspace)) == 50)
            doomed.kill()
            doomed.join()
            async with Runtime(workspace, env=env) as rescuer:
                await eventually(lambda: len(began(workspace)) == 99)
                await asyncio.to_thread(server.crash)
                (workspace / "open").touch()
                await asyncio.to_thread(server.start)
                results = [await rescuer.runs.result(run.id) for run in runs]
        assert results == [os.getpid()] * 50
        assert len(began(workspace)) == 99  # No result was lost while the database was away.
    finally:
        server.remove()


FATAL = """
    import asyncio, os, signal
    from outlast import step, workflow

    @step
    async def die() -> None:
        await asyncio.sleep(0.05)
        os.kill(os.getpid(), signal.SIGKILL)

    @workflow
    async def main() -> None:
        await die()

    @step
    async def slow() -> None:
        await asyncio.sleep(0.3)

    @workflow
    async def bystander() -> None:
        await slow()
"""


@pytest.mark.process
async def test_a_run_that_kills_its_worker_is_stopped_and_its_neighbour_is_not(workspace, database):
    write(workspace, {"workflows/main.py": FATAL})
    exits = [play(workspace, database, stories.run_main_and_bystander) for _ in range(6)]
    assert exits == [KILLED] * 5 + [0]
    async with Runtime(workspace, env=database) as runtime:
        assert (await runtime.runs.get("r")).error.code == "crash_loop"
        assert (await runtime.runs.get("b")).status == "completed"


async def test_a_worker_leaves_a_workflow_that_it_lacks_to_one_that_has_it(
    workspace, database, tmp_path
):
    gated(workspace)
    async with Runtime(workspace, env=database | {"OUTLAST_CONCURRENCY": "1"}) as new:
        await new.start("main")
        await eventually(lambda: began(workspace))
        queued = await new.start("main")
        async with Runtime(
            write(tmp_path / "old", {"outlast.toml": ""}),
            env=database | {"OUTLAST_DATA_DIR": str(workspace / ".outlast")},
        ) as old:
            await old.engine.worker.sweep()
            assert (await old.runs.get(queued.id)).status == "queued"
            (workspace / "open").touch()
            assert await old.runs.result(queued.id) == os.getpid()


@pytest.mark.database_dispatcher
async def test_a_run_that_old_code_blocks_goes_on_when_that_worker_leaves(workspace, database):
    @workflow
    async def main() -> str:
        return (await request_approval()).status

    @workflow(name="main")
    async def outdated() -> None: ...

    async with TestRuntime(workspace, env=database) as new:
        run = await launch(new, main)
        async with TestRuntime(workspace, env=database) as old, new.engine.worker._claiming:
            await deploy(old, outdated)
            await old.waits.approve((await pending(old, run))[0].id)
            assert (await old.settle(run)).status == "blocked"
        assert await new.result(run) == "approved"


async def test_a_worker_frozen_in_mid_commit_holds_nobody_up_for_long(
    workspace, postgres, elsewhere
):
    gated(workspace)
    env = {"OUTLAST_DATABASE_URL": postgres.new_database(), "OUTLAST_LEASE": "1s"}
    frozen = await elsewhere(env)
    os.kill(frozen.pid, signal.SIGSTOP)
    (workspace / "open").touch()
    stuck = Database(env["OUTLAST_DATABASE_URL"], patience=1)
    connection = stuck.engine.connect()
    connection.exec_driver_sql("SELECT * FROM outlast_leases FOR UPDATE")
    async with Runtime(workspace, env=env) as second:
        assert await second.runs.result("r") == os.getpid()
    connection.invalidate()
    await stuck.close()

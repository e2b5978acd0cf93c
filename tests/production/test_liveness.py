"""A worker that works is never taken for dead, and one that cannot work says so."""

import asyncio
import itertools
import os
import signal
import threading
import time
from collections import Counter

import httpx2
import pytest

from outlast import Runtime, step, workflow
from outlast.db import schema
from outlast.engine import blocking, retention
from outlast.engine.quarantine import Need, Quarantine
from tests.kit import deploy, events, eventually, refused
from tests.kit.processes import Command, spawn
from tests.kit.servers import serving
from tests.production import chaos

pytestmark = pytest.mark.contract


@pytest.fixture
def plant(tmp_path):
    (workspace := chaos.plant(tmp_path) / "executions").touch()
    return workspace.parent


@pytest.fixture
def workers(plant, tmp_path):
    """Starts `outlast worker`, each with a data folder of its own, as on another machine."""
    started = []

    def start(env):
        own = {"OUTLAST_DATA_DIR": str(tmp_path / f"data-{len(started)}")}
        started.append(Command(["worker"], plant, env | own, [os.devnull, *[tmp_path / "log"] * 2]))
        return started[-1]

    yield start
    for worker in started:
        worker.kill()
        worker.wait()


@pytest.fixture
def fleet(postgres, tmp_path):
    return {
        "OUTLAST_DATABASE_URL": postgres.new_database(postgres.migrated),
        "OUTLAST_SECRET_KEY": "a key for the tests alone",
        "OUTLAST_STORAGE_URL": (tmp_path / "objects").as_uri(),
        "OUTLAST_LEASE": "1.5",
    }


def executed(plant):
    return Counter(line.split()[0] for line in (plant / "executions").read_text().splitlines())


def execute(runtime, statement):
    return runtime.platform.store.write(lambda tx: tx.exec_driver_sql(statement).close())


async def outlives_its_lease(runtime, count):
    """Wait until so many workers have each been seen to beat over more than a lease."""
    first = {worker.id: worker.seen_at for worker in await runtime.monitor.workers()}

    async def has():
        seen = await runtime.monitor.workers()
        return (
            sum((w.seen_at - first.setdefault(w.id, w.seen_at)).seconds >= 3 for w in seen) == count
        )

    await eventually(has)


async def test_the_heartbeat_goes_on_through_a_drain(plant, fleet, workers):
    async with Runtime(plant, env=fleet, worker=False) as front:
        leaving = workers(fleet | {"OUTLAST_GRACE": "60"})
        runs = [await front.start("trouble", {"n": n}) for n in range(20)]
        await eventually(lambda: len(executed(plant)) == 20)
        workers(fleet)
        leaving.terminate()
        await outlives_its_lease(front, 2)
        assert sum(worker.is_draining for worker in await front.monitor.workers()) == 1
        (plant / "open").touch()
        assert {await front.runs.result(run.id) for run in runs} == {leaving.pid}


async def test_the_heartbeat_does_not_queue_behind_other_writes(plant, fleet):
    async with Runtime(plant, env=fleet) as runtime:
        release, store = threading.Event(), runtime.platform.store
        writes = asyncio.gather(*(store.write(lambda tx: release.wait()) for _ in range(20)))
        try:
            await outlives_its_lease(runtime, 1)
        finally:
            release.set()
            await asyncio.wait([writes])
            writes.exception()  # Postgres has ended those transactions meanwhile.


async def test_a_step_that_blocks_the_loop_is_named_and_costs_no_other_run(
    plant, fleet, workers, tmp_path
):
    async with Runtime(plant, env=fleet, worker=False) as front:
        blocked = workers(fleet)
        payment = await front.start("trouble")
        run = await front.start("blocker", {"seconds": 5})
        await eventually(lambda: executed(plant)["block"])
        workers(fleet)
        await front.runs.result(run.id)
        (plant / "open").touch()
        assert (await front.runs.result(payment.id), executed(plant)["block"]) == (blocked.pid, 1)
        [notice] = await events(front, run, "notice")
        for text in (notice.message, (tmp_path / "log").read_text()):
            assert "The step 'block' of 'blocker'" in text
            assert "time.sleep(seconds)" in text


async def test_a_worker_that_stays_blocked_gives_up_its_runs_and_its_late_result_counts(
    plant, fleet, workers
):
    async with Runtime(plant, env=fleet, worker=False) as front:
        stuck = workers(fleet | {"OUTLAST_MAX_BLOCK": "1.5"})
        payment = await front.start("trouble")
        await eventually(lambda: executed(plant))
        await front.start("blocker", {"seconds": 7})
        await eventually(lambda: executed(plant)["block"])
        async with Runtime(plant, env=fleet) as other:
            await deploy(other, other.workspace.workflows["trouble"])
            failed = await front.runs.settle(payment.id)
            assert failed.error.code == "outcome_unknown"
            assert "The step 'block' of 'blocker'" in failed.error.message
            assert "OUTLAST_MAX_BLOCK" in failed.error.message
            (plant / "open").touch()

            async def has_completed():
                return (await front.runs.get(payment.id)).status == "completed"

            await eventually(has_completed)
        assert (await front.runs.result(payment.id), executed(plant)["gated-0"]) == (stuck.pid, 1)
        assert (await front.runs.unknown_outcomes()).data == []


async def test_a_late_result_is_applied_if_the_code_has_not_seen_the_cut_off(plant, fleet, workers):
    async with Runtime(plant, env=fleet, worker=False) as front:
        frozen = workers(fleet)
        run = await front.start("trouble")
        await eventually(lambda: executed(plant))
        frozen.send_signal(signal.SIGSTOP)
        # As another worker does when it finds that one dead. None takes the run just yet.
        await execute(front, "UPDATE outlast_leases SET worker_id = 'other', fence = ''")
        await execute(front, "INSERT INTO outlast_workers VALUES ('other', '[]', 4e15, NULL)")
        (plant / "open").touch()
        frozen.send_signal(signal.SIGCONT)

        async def reported():
            return (await front.runs.unknown_outcomes(resolved=True)).data

        assert [item.status for item in await eventually(reported)] == ["resolved"]
        await execute(front, "DELETE FROM outlast_workers WHERE id = 'other'")
        assert await front.runs.result(run.id) == frozen.pid
        assert [a.error for a in (await front.runs.steps(run.id))[0].attempts] == [None]


async def test_a_step_with_a_check_has_no_second_effect_when_its_frozen_worker_wakes(
    plant, fleet, workers, tmp_path
):
    async with Runtime(plant, env=fleet, worker=False) as front:
        frozen = workers(fleet)
        run = await front.start("checked", {"n": 1, "seconds": 3})
        await eventually(lambda: executed(plant)["transferring-1"])
        frozen.send_signal(signal.SIGSTOP)
        workers(fleet)
        await front.runs.result(run.id)
        frozen.send_signal(signal.SIGCONT)
        await eventually(lambda: "has gone to another worker" in (tmp_path / "log").read_text())
        assert executed(plant) == {"transferring-1": 2, "transfer-1": 1}


@pytest.mark.process
@pytest.mark.parametrize("style", ["polls", "catches", "abandons"])
async def test_a_run_that_kills_its_workers_is_stopped_and_takes_no_payment_down_twice(
    plant, style, with_tables
):
    async with Runtime(with_tables(plant), worker=False) as front:
        killer, payments, numbers = (
            await front.start("killer", {"style": style}),
            [],
            itertools.count(),
        )
        while not (await front.runs.get(killer.id)).finished:
            if executed(plant)["die"] >= 2:
                payments += [await front.start("slow", {"seconds": 0.5}) for _ in range(3)]
            assert next(numbers) < 8, "it was never stopped"
            if style == "abandons":
                await asyncio.sleep(0.3)  # So that its timeout has passed.
            worker = spawn(plant, {})

            async def is_over(worker=worker):
                return not worker.is_alive() or (await front.runs.get(killer.id)).finished

            await eventually(is_over)
        try:
            assert ((await front.runs.get(killer.id)).error.code, executed(plant)["die"]) == (
                "crash_loop",
                5,
            )
            for payment in payments:
                await front.runs.result(payment.id)
        finally:
            worker.kill()
            worker.join()
    assert executed(plant)["pay-0"] == len(payments) > 0


@pytest.mark.process
async def test_the_neighbours_of_two_crashes_run_side_by_side_again(plant, with_tables):
    async with Runtime(with_tables(plant), worker=False) as front:
        runs = [await front.start("worker_of", {"n": n, "seconds": 3}) for n in range(40)]
        for death in (1, 2):
            worker = spawn(plant, {})
            await eventually(lambda death=death: executed(plant).total() == 40 * death)
            worker.kill()
            worker.join()
    async with Runtime(plant) as runtime:
        assert [await runtime.runs.result(run.id) for run in runs] == [*range(40)]
        crashes = "SELECT max(crashes) FROM outlast_runs"
        assert (
            await runtime.platform.store.read(lambda tx: tx.exec_driver_sql(crashes).scalar()) == 0
        )
    order = [line.partition("-")[0] for line in (plant / "executions").read_text().splitlines()]
    assert order == ["work"] * 120 + ["worked"] * 40


def test_trials_and_once_steps_take_turns_and_groups_shrink():
    quarantine, once = Quarantine(lambda run_id: False), Need(once=True)

    def granted(need, *run_ids):
        return [run_id for run_id in run_ids if quarantine.request(run_id, need)]

    def end(*run_ids):
        for run_id in run_ids:
            quarantine.settle(run_id, Need(), is_waiting=False)

    assert (granted(once, "a"), granted(Need(3), *"0123456789"), granted(once, "b")) == (
        ["a"],
        [],
        [],
    )
    end("a")
    assert (granted(once, "b"), granted(Need(3), *"0123456789")) == ([], [*"01234567"])
    end(*"0123456789")
    assert (granted(Need(4), "x"), granted(once, "b")) == ([], ["b"])
    end("b")
    assert (granted(Need(4), "x", "y"), granted(Need(2), "z")) == (["x"], [])


@pytest.mark.parametrize(("hangs_for", "status"), [(0.25, "completed"), (60, "failed")])
async def test_a_sync_step_that_timed_out_never_runs_twice_at_once(live, hangs_for, status):
    active, most, release = [], [], threading.Event()

    @step(timeout=0.1, backoff=0.01)
    def slow():
        active.append(1)
        most.append(len(active))
        release.wait(hangs_for if len(most) == 1 else 0)
        active.pop()

    @workflow
    async def main():
        await slow()

    await deploy(live, main)
    run = await live.runs.settle((await live.start(main)).id)
    release.set()
    assert (run.status, max(most)) == (status, 1)


async def test_a_schedule_that_cannot_fire_stops_nothing_else(plant, database):
    async with Runtime(plant, env=database) as runtime:
        for name in ("a", "b"):
            await runtime.schedules.set(name, workflow="audit", cron="0 0 1 1 *", input={"n": 1})
        await execute(
            runtime, "UPDATE outlast_schedules SET timezone = 'Mars/Base' WHERE name = 'a'"
        )
        await execute(runtime, "UPDATE outlast_schedules SET next_at = 0")

        async def fired():
            broken, fine = await runtime.schedules.list()
            return broken.last_error and fine.last_run_id and (broken.last_error, fine.last_run_id)

        error, run_id = await eventually(fired)
        assert "Mars/Base" in error
        assert await runtime.runs.result(run_id)


async def test_a_missing_table_is_logged_and_shown_until_it_is_back(plant, database, caplog):
    async with (
        Runtime(plant, env=database | {"OUTLAST_LEASE": "1.5"}) as runtime,
        serving(runtime) as url,
    ):
        run = await runtime.start("trouble")
        await eventually(lambda: executed(plant))
        await execute(runtime, "ALTER TABLE outlast_journal RENAME TO gone")
        (plant / "open").touch()

        async def problems():
            return (await runtime.monitor.workers())[0].problems

        assert "outlast_journal" in (await eventually(problems))[0]
        assert "Storing the progress of runs fails" in caplog.text
        async with httpx2.AsyncClient(base_url=url) as client:
            assert (await client.get("/ready")).status_code == 503
            assert "outlast_journal" in (await client.get("/workers")).text
            await execute(runtime, "ALTER TABLE gone RENAME TO outlast_journal")
            assert await runtime.runs.result(run.id) == os.getpid()
            await eventually(lambda: not runtime.engine.context.problems.vital)
            assert (await client.get("/ready")).status_code == 200


async def test_housekeeping_that_raises_is_reported_and_tried_again(workspace, monkeypatch, caplog):
    calls = []

    async def prune(context, before):
        calls.append(before)
        if len(calls) == 1:
            raise KeyError("a bug")

    monkeypatch.setattr(retention, "prune", prune)
    monkeypatch.setattr("outlast.engine.jobs.HOUR", 0.05)
    async with Runtime(workspace, env={"OUTLAST_RETENTION": "1d"}) as runtime:
        await eventually(lambda: len(calls) > 1)
        await runtime.require_ready()
    assert "Pruning runs fails. KeyError: 'a bug'" in caplog.text


async def test_a_worker_that_meets_a_newer_schema_drains_and_claims_nothing(plant, database):
    async with Runtime(plant, env=database | {"OUTLAST_LEASE": "1.5"}) as runtime:
        held = await runtime.start("trouble")
        await eventually(lambda: executed(plant))
        await execute(runtime, f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'")
        later = await runtime.start("trouble", {"n": 1})
        await runtime.engine.worker.sweep()

        async def is_draining():
            return (await runtime.monitor.workers())[0].is_draining

        await eventually(is_draining)
        (plant / "open").touch()
        assert await runtime.runs.result(held.id) == os.getpid()
        assert (await runtime.runs.get(later.id)).status == "queued"
        with refused("not_ready", "later release"):
            await runtime.require_ready()


async def test_a_busy_loop_is_not_taken_for_a_blocked_one(live, monkeypatch, caplog):
    monkeypatch.setattr(blocking, "REPORT_AFTER", 0.4)
    for _ in range(100):
        asyncio.get_running_loop().call_soon(time.sleep, 0.012)
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    assert "blocking the event loop" not in caplog.text

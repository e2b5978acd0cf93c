"""A run that is claimed in the transaction that admits it."""

import asyncio
import threading

import pytest

from outlast import Runtime, step, workflow
from outlast.engine import database_dispatcher, tables
from outlast.engine.store import admission, claims, leases
from tests.kit import deploy, eventually

pytestmark = [pytest.mark.contract, pytest.mark.database_dispatcher]

began, gate = [], {}


@step
async def work(name: str) -> None:
    began.append(name)
    await gate["open"].wait()


@workflow
async def job(name: str) -> None:
    await work(name)


@pytest.fixture
async def runtime(workspace, database, monkeypatch):
    monkeypatch.setattr(database_dispatcher, "POLL", 3_600)
    began.clear()
    gate["open"] = asyncio.Event()
    async with Runtime(workspace, env=database | {"OUTLAST_CONCURRENCY": "2"}) as opened:
        await deploy(opened, job)
        await opened.engine.worker.sweep()
        yield opened
        gate["open"].set()


async def test_admissions_take_no_more_slots_than_there_are(runtime):
    runs = await asyncio.gather(*(runtime.start(job, {"name": str(n)}) for n in range(6)))
    await eventually(lambda: len(began) >= 2)
    await runtime.engine.worker.sweep()
    assert len(runtime.engine.worker.executors) == 2
    gate["open"].set()
    async with asyncio.timeout(20):
        assert [await runtime.runs.result(run.id) for run in runs] == [None] * 6


async def test_a_run_that_was_already_due_goes_first(runtime):
    await eventually(lambda: not runtime.engine.context.alerts.due.is_set())
    await runtime.engine.worker.sweep()
    new = admission.NewRun(id="old", kind="workflow", name="job", input={"name": "old"}, request="")
    await runtime.platform.store.write(admission.admit, new, runtime.platform.clock.now())
    await runtime.start(job, {"name": "new"})
    await eventually(lambda: len(began) == 2)
    assert began == ["old", "new"]


async def test_a_run_begins_although_its_caller_has_given_up(runtime, monkeypatch):
    claim, has_claimed, may_commit = claims.claim, threading.Event(), threading.Event()

    def slowly(*arguments):
        found = claim(*arguments)
        has_claimed.set()
        may_commit.wait(20)
        return found

    monkeypatch.setattr(claims, "claim", slowly)
    starting = asyncio.ensure_future(runtime.start(job, {"name": "a"}, id="a"))
    await eventually(has_claimed.is_set)
    starting.cancel()
    recovering = asyncio.ensure_future(runtime.engine.worker.dispatcher.recover())
    may_commit.set()
    await recovering
    await eventually(lambda: began)
    assert runtime.engine.worker.executors["a"].claim.crashes == 0


async def test_recovery_frees_only_a_lease_that_is_still_as_it_has_read_it(runtime):
    run = await runtime.start(job, {"name": "a"})
    await eventually(lambda: began)
    worker_id, now = runtime.engine.worker.id, runtime.platform.clock.now()

    def recover(tx, is_claimed_again):
        def is_executing(run_id):
            if is_claimed_again:
                tx.execute(tables.leases.update().filter_by(run_id=run.id).values(fence="new"))
            return False

        return leases.recover(tx, worker_id, is_executing, [], now)

    assert [await runtime.platform.store.write(recover, each) for each in (True, False)] == [0, 1]

"""What is particular to the Temporal dispatcher. The engine's contract tests also run on it."""

import asyncio
import contextlib
import json
import os
import re
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
from temporalio.client import Client
from temporalio.service import RPCError

from outlast import Caller, Runtime
from outlast.engine.store import dispatches
from outlast.engine.temporal import dispatcher
from outlast.engine.temporal.settings import TemporalSettings, activations_of
from tests.kit import eventually, missing, pending, write
from tests.kit.processes import spawn
from tests.kit.servers import serving
from tests.kit.statements import statements
from tests.kit.temporal import Temporal, find_temporal

pytestmark = pytest.mark.process

SOURCE = """
    import asyncio, os, time
    from pathlib import Path
    from outlast import request_approval, sleep, step, workflow

    HERE = Path(__file__).parents[1]

    def note(text):
        with (HERE / "log").open("a") as log:
            log.write(f"{text}\\n")

    async def wait_at(gate: str) -> int:
        note(gate)
        while not (HERE / gate).exists():
            await asyncio.sleep(0.02)
        return os.getpid()

    @workflow
    async def gated(gate: str, effect: str = "idempotent") -> int:
        return await step(effect=effect)(wait_at)(gate)

    @step(effect="once")
    async def pay(what: str, blocks_for: float = 0) -> str:
        time.sleep(blocks_for)
        note(what)
        return what

    @workflow
    async def quick(what: str, blocks_for: float = 0) -> str:
        return await pay(what, blocks_for)

    @workflow
    async def approved(what: str) -> str:
        await request_approval(title=what)
        return await pay(what)

    @workflow
    async def sleeper(what: str) -> str:
        await sleep(2.5)
        return await pay(what)
"""
NO_TEMPORAL = {"OUTLAST_TEMPORAL_ADDRESS": ""}


@pytest.fixture
def workspace(workspace):
    return write(workspace, {"workflows/quick.py": SOURCE, "log": ""})


@pytest.fixture
def shared(postgres, tmp_path):
    return {
        "OUTLAST_DATABASE_URL": postgres.new_database(postgres.migrated),
        "OUTLAST_STORAGE_URL": (tmp_path / "objects").as_uri(),
        "OUTLAST_SECRET_KEY": "a key for the tests alone",
    }


@pytest.fixture
def env(shared, temporal):
    return shared | temporal.env()


@pytest.fixture
def own_temporal():
    """Temporal orders each partition of a task queue by itself, so this has only one."""
    server = Temporal(find_temporal() or missing("Temporal"), partitions=1)
    yield server
    server.remove()


@pytest.fixture
def machine(workspace, tmp_path):
    """Starts a worker with a data folder of its own, so that no file lock shows its death."""
    started = []

    def start(env):
        own = {"OUTLAST_DATA_DIR": str(tmp_path / f"machine-{len(started)}")}
        started.append(spawn(workspace, env | own))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.join()


def log(workspace):
    return (workspace / "log").read_text().split()


async def histories(env, query):
    """The closed workflows that a filter finds, each as JSON."""
    client = await Client.connect(env["OUTLAST_TEMPORAL_ADDRESS"])
    mine = f"TaskQueue = '{env['OUTLAST_TEMPORAL_TASK_QUEUE']}' AND ExecutionStatus = 'Completed'"
    found = client.list_workflows(f"{query} AND {mine}").map_histories()
    return [each.to_json_dict() async for each in found]


def attempts(found):
    started = (event.get("activityTaskStartedEventAttributes") for event in found["events"])
    return [each["attempt"] for each in started if each]


async def test_temporal_is_sent_only_ids_and_has_nothing_open_for_a_waiting_run(workspace, env):
    async with Runtime(workspace, env=env) as runtime:
        ada = Caller("ada-lovelace", "acme-corporation")
        run = await runtime.start("approved", {"what": "confidential"}, caller=ada)
        await eventually(lambda: histories(env, activations_of(run.id)))
        [wait] = await pending(runtime, run)
        await runtime.waits.approve(wait.id)
        assert await runtime.runs.result(run.id) == "confidential"

        async def both():
            return found if len(found := await histories(env, activations_of(run.id))) > 1 else []

        client = await Client.connect(env["OUTLAST_TEMPORAL_ADDRESS"])
        await eventually(both)
        stored = [
            each async for each in client.list_workflows(activations_of(run.id)).map_histories()
        ]
    raw = b"".join(event.SerializeToString() for each in stored for event in each.events)
    assert run.id.encode() in raw
    assert re.findall(b"confidential|lovelace|acme-corp", raw) == []


async def test_only_the_relay_polls_the_database(workspace, env):
    env |= {"OUTLAST_LEASE": "3s"}
    async with Runtime(workspace, env=env) as relay:
        await eventually(lambda: relay.engine.worker.dispatcher._outbox.relays)
        async with Runtime(workspace, env=env) as other:
            await other.runs.result((await other.start("quick", {"what": "first"})).id)
            with statements(relay) as polled:
                await eventually(lambda: len(polled) > 20)  # The other's first jobs are done.
                with statements(other) as sent:
                    await eventually(lambda: len(polled) > 40)
            assert sent == []  # Its heartbeat has a connection of its own.
            timed = await other.start("sleeper", {"what": "late"})
            assert await other.runs.result(timed.id) == "late"


async def test_temporal_s_retry_gives_a_dead_worker_s_run_to_another(
    workspace, env, machine, monkeypatch
):
    monkeypatch.setattr(dispatcher, "LAST_RESORT", 1_000)
    doomed = machine(env := env | {"OUTLAST_LEASE": "2s"})
    async with Runtime(workspace, env=env, worker=False) as client:
        run = await client.start("gated", {"gate": "a"})
    await eventually(lambda: log(workspace))
    doomed.kill()
    (workspace / "a").touch()
    async with Runtime(workspace, env=env) as rescuer:
        assert await rescuer.runs.result(run.id) == os.getpid()

        async def was_retried():
            found = await histories(env, activations_of(run.id))
            return any(number > 1 for each in found for number in attempts(each))

        await eventually(was_retried)
    assert log(workspace) == ["a", "a"]


@pytest.mark.ci
async def test_a_blocked_event_loop_does_not_stop_the_activity_s_heartbeat(workspace, env, machine):
    machine(env := env | {"OUTLAST_LEASE": "4s"})
    async with Runtime(workspace, env=env, worker=False) as client:
        run = await client.start("quick", {"what": "slow", "blocks_for": 7})
        assert await client.runs.result(run.id) == "slow"
    found = await eventually(lambda: histories(env, activations_of(run.id)))
    assert {number for each in found for number in attempts(each)} == {1}


async def test_a_cancel_reaches_a_run_that_executes_elsewhere(workspace, env, machine):
    machine(env)
    async with Runtime(workspace, env=env, worker=False) as client:
        run = await client.start("gated", {"gate": "never"})
        await eventually(lambda: log(workspace))
        await client.runs.cancel(run.id)
        assert (await client.runs.settle(run.id)).status == "cancelled"


@pytest.mark.ci
async def test_higher_priorities_and_other_tenants_do_not_wait_for_a_batch(
    workspace, shared, own_temporal
):
    env = shared | own_temporal.env()
    async with Runtime(workspace, env=env, worker=False) as client:
        batch = [{"what": "batch"}] * 120
        await client.start_many("quick", batch, caller=Caller("u", "large"))
        await client.start("quick", {"what": "low"}, priority="low")
        await client.start("quick", {"what": "small"}, caller=Caller("u", "small"))
        await client.start("quick", {"what": "high"}, caller=Caller("u", "large"), priority="high")
        await client.engine.worker.dispatcher._outbox.flush()
    async with Runtime(workspace, env=env | {"OUTLAST_CONCURRENCY": "1"}):
        await eventually(lambda: len(log(workspace)) == 123, 120)
    place = log(workspace).index
    assert max(place("high"), place("small")) < 60 < place("low")


@pytest.mark.ci
async def test_an_outage_refuses_nothing_and_takes_no_run_from_a_living_worker(
    workspace, shared, own_temporal, machine
):
    env = shared | own_temporal.env() | {"OUTLAST_LEASE": "3s"}
    first = machine(env)
    async with Runtime(workspace, env=env, worker=False) as client:
        paying = await client.start("gated", {"gate": "a", "effect": "once"})
        await eventually(lambda: log(workspace))
        waiting = await client.runs.settle((await client.start("approved", {"what": "b"})).id)
        own_temporal.crash()
        machine(env)
        started = await client.start("quick", {"what": "c"})
        await client.waits.approve((await pending(client, waiting))[0].id)
        await client.require_ready()

        async def is_reported():
            workers = await client.monitor.workers()
            return sum("Temporal at" in "".join(each.problems) for each in workers) == 2

        await eventually(is_reported)
        await asyncio.to_thread(own_temporal.start)
        assert [await client.runs.result(run.id) for run in (waiting, started)] == ["b", "c"]
        temporal = await Client.connect(own_temporal.address)
        # If the outage has not timed its heartbeat out, this has the same effect.
        [open_one] = [each async for each in temporal.list_workflows(activations_of(paying.id))]
        activity = temporal.get_async_activity_handle(
            workflow_id=open_one.id, run_id=open_one.run_id, activity_id="1"
        )
        with contextlib.suppress(RPCError):
            await activity.fail(RuntimeError("Silent"))

        async def was_found_silent():
            described = await temporal.get_workflow_handle(open_one.id).describe()
            return described.raw_description.pending_activities[0].attempt > 2

        await eventually(was_found_silent, 60)
        (workspace / "a").touch()
        assert await client.runs.result(paying.id) == first.pid
    assert sorted(log(workspace)) == ["a", "b", "c"]


@pytest.mark.ci
async def test_the_database_is_enough_when_temporal_loses_its_state(
    workspace, shared, own_temporal, machine, monkeypatch
):
    monkeypatch.setattr(dispatches, "FIRST_PAUSE", dispatches.LONGEST_PAUSE)
    env = shared | own_temporal.env() | {"OUTLAST_LEASE": "2s", "OUTLAST_CONCURRENCY": "1"}
    doomed = machine(env)
    async with Runtime(workspace, env=env, worker=False) as client:
        asleep = await client.runs.settle((await client.start("sleeper", {"what": "timer"})).id)
        executing = await client.start("gated", {"gate": "a"})
        await eventually(lambda: "a" in log(workspace))
        doomed.kill()
        queued = await client.start("quick", {"what": "queued"})
        await client.engine.worker.dispatcher._outbox.flush()
    own_temporal.crash(loses_state=True)
    await asyncio.to_thread(own_temporal.start)
    (workspace / "a").touch()
    async with Runtime(workspace, env=env) as runtime:
        results = [await runtime.runs.result(run.id) for run in (asleep, executing, queued)]
    assert results == ["timer", os.getpid(), "queued"]


async def test_a_run_that_was_taken_and_never_told_is_taken_again(workspace, env):
    async with Runtime(workspace, env=env) as runtime:
        outbox, clock = runtime.engine.worker.dispatcher._outbox, runtime.platform.clock
        await eventually(lambda: outbox.relays)
        async with outbox._flushing:  # As another process would, and then die.
            run = await runtime.start("quick", {"what": "a"})
            assert await runtime.platform.store.write(dispatches.take, clock.now())
        clock.advance_to(clock.now() + dispatches.FIRST_PAUSE)
        assert await runtime.runs.result(run.id) == "a"


@pytest.mark.parametrize("to_temporal", [True, False])
async def test_a_deployment_switches_with_runs_waiting(workspace, env, to_temporal):
    before, after = (env | NO_TEMPORAL, env) if to_temporal else (env, env | NO_TEMPORAL)
    async with Runtime(workspace, env=before | {"OUTLAST_GRACE": "0.1"}) as old:
        waiting = await old.runs.settle((await old.start("approved", {"what": "waiting"})).id)
        asleep = await old.runs.settle((await old.start("sleeper", {"what": "timer"})).id)
        executing = await old.start("gated", {"gate": "a"})
        await eventually(lambda: "a" in log(workspace))
        await old.drain()
        queued = await old.start("quick", {"what": "queued"})
    (workspace / "a").touch()
    async with Runtime(workspace, env=after) as new:
        await new.waits.approve((await pending(new, waiting))[0].id)
        results = [await new.runs.result(run.id) for run in (waiting, asleep, executing, queued)]
    assert results == ["waiting", "timer", os.getpid(), "queued"]
    assert sorted(log(workspace)) == ["a", "a", "queued", "timer", "waiting"]


async def test_both_dispatchers_at_once_repeat_nothing(workspace, env):
    async with contextlib.AsyncExitStack() as exits:
        both = [
            await exits.enter_async_context(
                Runtime(workspace, env=each | {"OUTLAST_CONCURRENCY": "2"})
            )
            for each in (env, env | NO_TEMPORAL)
        ]
        held = [await both[0].start("gated", {"gate": gate}) for gate in "abcd"]
        await eventually(lambda: len(log(workspace)) == 4)
        assert [len(each.engine.worker.executors) for each in both] == [2, 2]
        for n, run in enumerate(held):
            await both[n % 2].runs.cancel(run.id)
        runs = [await both[n % 2].start("quick", {"what": str(n)}) for n in range(40)]
        assert [await both[0].runs.result(run.id) for run in runs] == [*map(str, range(40))]
    assert sorted(log(workspace)) == sorted([*"abcd", *map(str, range(40))])


async def test_the_run_s_page_links_to_its_activations(workspace, env):
    env |= {"OUTLAST_TEMPORAL_UI_URL": "https://temporal.example.com/"}
    async with Runtime(workspace, env=env) as runtime, serving(runtime) as url:
        run = await runtime.start("quick", {"what": "a"}, id="order:1@shop")
        await runtime.runs.result(run.id)
        async with httpx2.AsyncClient() as client:
            page = (await client.get(f"{url}/runs/{run.id}")).text
        link = urlsplit(re.search(r'href="([^"]+)"[^>]*>In Temporal', page)[1])
        assert link[1:3] == ("temporal.example.com", "/namespaces/default/workflows")
        found = await eventually(lambda: histories(env, parse_qs(link.query)["query"][0]))
    assert "outlast.activation" in json.dumps(found)


@pytest.mark.parametrize(
    ("address", "start"),
    [
        ("localhost:7233", "http://localhost:8233/namespaces/shop.a1/"),
        ("shop.a1.tmprl.cloud:7233", "https://cloud.temporal.io/namespaces/shop.a1/"),
        ("temporal.internal:7233", "None"),
    ],
)
def test_the_ui_s_usual_places_are_known(address, start):
    assert str(TemporalSettings(address, "shop.a1", "outlast").link_to("r")).startswith(start)


async def test_a_full_worker_gives_back_what_it_cannot_begin(workspace, env):
    env |= {"OUTLAST_CONCURRENCY": "1", "OUTLAST_GRACE": "0.1"}
    async with Runtime(workspace, env=env) as full:
        await full.runs.result((await full.start("quick", {"what": "first"})).id)
        await full.start_many("gated", [{"gate": "a"}, {"gate": "b"}])
        await eventually(lambda: len(log(workspace)) == 2)
        async with Runtime(workspace, env=env):
            await eventually(lambda: len(log(workspace)) == 3)


async def test_a_worker_that_drains_still_gets_a_cancel(workspace, env):
    async with Runtime(workspace, env=env | {"OUTLAST_GRACE": "1h"}) as stopping:
        run = await stopping.start("gated", {"gate": "never"})
        await eventually(lambda: log(workspace))
        draining = asyncio.create_task(stopping.drain())
        await eventually(lambda: not stopping.engine.worker.dispatcher._outbox.relays)
        async with Runtime(workspace, env=env, worker=False) as client:
            await client.runs.cancel(run.id)
        await draining
        assert (await stopping.runs.get(run.id)).status == "cancelled"

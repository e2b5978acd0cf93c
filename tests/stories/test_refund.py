"""The refund story, with real processes that are killed."""

import asyncio
import itertools
import json
from collections import Counter

import openai
import pytest

from outlast import Runtime
from outlast.services.app_database.service import create_app_engine
from outlast.services.environment import Environment
from tests.kit import copy_example, stand_ins, stories, write
from tests.kit.processes import KILLED, kill_points, play
from tests.kit.provider import refund_story


def refunds(shop, env):
    async def rows():
        engine = create_app_engine(Environment.of(shop, **env))
        async with engine.connect() as connection:
            found = await connection.exec_driver_sql("SELECT order_id, cents FROM refunds")
        await engine.dispose()
        return found.all()

    return asyncio.run(rows())


def test_an_agent_s_refund_survives_kill_9(serve, provider, database, tmp_path):
    provider.respond = refund_story
    shop = copy_example("support", tmp_path)
    server = serve(shop, env=provider.env | database)
    with openai.OpenAI(base_url=f"{server.url}/openai/v1", api_key="any") as client:
        reply = client.chat.completions.with_raw_response.create(
            model="support", messages=[{"role": "user", "content": "Please refund 5 on A1."}]
        )
    run_id = reply.headers["x-outlast-run"]
    assert run_id in reply.parse().choices[0].message.content
    assert refunds(shop, database) == []

    server.kill()
    server.start()
    [wait] = json.loads(server.cli("waits", "list", "--json").stdout)["data"]
    assert wait["payload"] == {"order_id": "A1", "amount": 5}
    assert server.cli("waits", "approve", wait["id"]).returncode == 0

    assert '"refund_id": 1' in server.run_when(run_id, "completed")["output"]
    assert refunds(shop, database) == [("A1", 500)]
    assert len(provider.requests) == 3
    assert "tea shop" in provider.requests[0]["messages"][0]["content"]
    steps = server.get(f"/api/runs/{run_id}/steps")["data"]
    assert [(s["name"], len(s["attempts"])) for s in steps] == [
        (name, 1)
        for name in ("setup", "turn", "lookup_order", "turn", "approval", "refund", "turn")
    ]


def test_the_refund_survives_kill_9_on_each_provider_s_protocol(serve, stand_in, tmp_path):
    stand_in.brain = stand_ins.refund_story
    shop = write(copy_example("support", tmp_path), {"outlast.toml": stand_in.binding()})
    server = serve(write(shop, {".env": f"STAND_IN_KEY={stand_in.KEY}"}), env=stand_in.trust)
    asked = json.loads(server.cli("chat", "support", "Please refund 5 on A1.", "--json").stdout)

    server.kill()
    server.start()
    assert server.cli("waits", "approve", asked["waits"][0]["id"]).returncode == 0
    assert '"refund_id": 1' in server.run_when(asked["run_id"], "completed")["output"]
    assert refunds(shop, {}) == [("A1", 500)]
    assert ([seen.thoughts for seen in stand_in.seen], stand_in.refusals) == ([0, 1, 2], [])


def test_a_workflow_s_refund_survives_kill_9(serve, database, tmp_path):
    shop = copy_example("support", tmp_path)
    server = serve(shop, env=database)
    started = server.cli("run", "refund", "--input", '{"order_id": "A1", "amount": 5}')
    assert "is waiting" in started.stdout

    server.kill()
    server.start()
    [wait] = server.get("/api/waits?status=pending")["data"]
    assert f"outlast waits approve {wait['id']}" in started.stdout
    assert server.cli("waits", "approve", wait["id"]).returncode == 0
    assert server.run_when(wait["run_id"], "completed")["output"]["amount"] == 5
    assert refunds(shop, database) == [("A1", 500)]


async def _inspect(shop, env):
    async with Runtime(shop, env=env) as runtime:
        [run] = (await runtime.runs.list()).data
        events = [event async for event in runtime.runs.events(run.id)]
        return run, await runtime.runs.steps(run.id), (await runtime.waits.list()).data, events


@pytest.mark.ci
@pytest.mark.parametrize(
    ("story", "side", "database"),
    [*itertools.product(("agent", "workflow"), ("after", "before"), ("sqlite", "postgres"))],
    indirect=["database"],
)
@pytest.mark.timeout(400)
def test_a_kill_at_any_commit_never_repeats_or_hides_a_refund(
    story, side, provider, database, request, tmp_path, with_tables
):
    provider.respond = refund_story
    story, endings = getattr(stories, f"refund_by_{story}"), Counter()
    for commit, point in enumerate(kill_points(side)):
        shop = copy_example("support", tmp_path / str(commit))
        if side == "after":  # The other side also kills it as it makes its tables.
            with_tables(shop)
        env = provider.env | {"OUTLAST_LEASE": "1h"}
        if database["OUTLAST_DATABASE_URL"].startswith("postgres"):
            env["OUTLAST_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
        provider.requests.clear()
        if play(shop, env, story, kill_at=point) != KILLED:
            break
        assert play(shop, env, story) == 0

        run, steps, waits, events = asyncio.run(_inspect(shop, env))
        [payment] = [step for step in steps if step.name in ("refund", "pay_back")]
        assert (run.status, payment.status, len(refunds(shop, env))) == (
            "completed",
            "completed",
            1,
        )
        endings[len(payment.attempts)] += 1
        assert len(waits) == 1
        # Only a model call whose reply was not yet stored is made again.
        assert len(provider.requests) <= 4
        seqs, types = [event.seq for event in events], Counter(event.type for event in events)
        assert seqs == sorted(set(seqs))
        assert (types["run_started"], types["wait_opened"], types["run_ended"]) == (1, 1, 1)

    assert endings[1] >= 10
    assert endings[2] >= 1  # It was cut off, and its check has settled that.

"""What the runtime knows to be useless or harmful to repeat, it does not repeat."""

import json

import pytest
import sqlalchemy as sa

from outlast import (
    Agent,
    FatalError,
    Runtime,
    ambient,
    sleep,
    step,
    transaction,
    wait_for_hook,
    workflow,
)
from tests.kit import deploy, eventually, launch, refused, stories, write
from tests.kit.processes import spawn
from tests.kit.provider import says
from tests.kit.sites import Site

SHOP = {
    "openapi": "3.1.0",
    "info": {"title": "Shop", "version": "1"},
    "paths": {"/charges": {m: {"operationId": m, "responses": {}} for m in ("get", "post")}},
}


async def install(runtime, site):
    await runtime.connections.add("shop", openapi=json.dumps(SHOP), base_url=site.url)


async def finish(runtime, function, **options):
    @workflow
    async def main():
        return await step(**options)(function)()

    run = await launch(runtime, main)
    await runtime.advance("1h")
    return await runtime.settle(run)


@pytest.mark.parametrize(
    ("method", "status", "options", "sent"),
    [
        ("post", 502, {}, 1),
        ("get", 502, {}, 4),
        ("post", 502, {"effect": "idempotent"}, 4),
    ],
)
async def test_a_write_with_no_key_makes_a_plain_step_once(runtime, method, status, options, sent):
    async def charge():
        await getattr(ambient.connection("shop"), method)()

    with Site(lambda seen: (status, {})) as site:
        await install(runtime, site)
        run = await finish(runtime, charge, **options)
    assert (run.status, len(site.seen)) == ("failed", sent)


@pytest.mark.process
async def test_nor_is_it_sent_again_after_a_kill_until_somebody_allows_that(workspace):
    source = """
        from outlast import ambient, step, workflow

        @step
        async def charge() -> None:
            await ambient.connection("shop").post()

        @workflow
        async def main() -> None:
            await charge()
    """

    def respond(seen):
        worker.kill()
        worker.join()
        return 200, {}

    with Site(respond) as site:
        async with Runtime(write(workspace, {"workflows/main.py": source})) as runtime:
            await install(runtime, site)
        worker = spawn(workspace, {}, stories.run_main)
        await eventually(lambda: worker.exitcode)
        async with Runtime(workspace) as runtime:
            run = await runtime.runs.settle("r")
            assert (run.error.code, len(site.seen)) == ("outcome_unknown", 1)
            with refused("outcome_unknown", "charge", "may_repeat"):
                await runtime.runs.retry("r")
            await runtime.runs.retry("r", may_repeat=True)
            assert ((await runtime.runs.settle("r")).status, len(site.seen)) == ("completed", 2)


@pytest.mark.parametrize(
    ("error", "attempts"),
    [(KeyError, 1), (TypeError, 1), (AttributeError, 1), (NameError, 1), (ConnectionError, 4)],
)
async def test_a_mistake_in_the_code_is_not_retried(runtime, error, attempts):
    charges = []

    async def charge():
        charges.append(1)
        raise error("id")

    assert ((await finish(runtime, charge)).status, len(charges)) == ("failed", attempts)


@pytest.mark.parametrize("then", ["retry", "cancel"])
async def test_children_are_held_while_their_parent_is_failed(runtime, then):
    paid, frauds = [], ["fraud found"]

    @step
    async def pay(who: str) -> None:
        paid.append(who)

    @step
    async def screen() -> None:
        if frauds:
            raise FatalError(frauds.pop())

    @workflow
    async def child(who: str) -> None:
        await sleep("1m")
        await pay(who)

    @workflow
    async def main() -> None:
        await child.options(id="held").start("held")
        await child.options(detached=True).start("detached")
        await screen()

    run = await launch(runtime, main, child)
    await runtime.advance("1h")
    held = await runtime.runs.get("held")
    assert (paid, held.status, held.error.code) == (["detached"], "blocked", "run_held")
    await getattr(runtime.runs, then)(run.id)
    await runtime.advance("1h")
    assert ((await runtime.runs.get("held")).status, paid[1:]) == (
        ("completed", ["held"]) if then == "retry" else ("cancelled", [])
    )


async def test_a_webhook_that_is_delivered_again_does_not_reach_the_next_run(live, api):
    @workflow
    async def billing() -> dict:
        return await wait_for_hook("paid", dict)

    async def deliver(invoice, **headers):
        sent = await api.post("/api/hooks/paid/resume", json={"id": invoice}, headers=headers)
        return sent.json().get("status", sent.status_code)

    async def waiting():
        return await live.runs.settle((await live.start(billing)).id)

    await deploy(live, billing)
    first = await waiting()
    assert (await deliver(1), await live.runs.result(first.id)) == ("delivered", {"id": 1})
    second, key = await waiting(), {"idempotency-key": "k"}
    assert await deliver(1) == "duplicate"
    assert (await deliver(1, **key), await live.runs.result(second.id)) == ("delivered", {"id": 1})
    third = await waiting()
    assert [await deliver(1, **key), await deliver(2, **key)] == ["duplicate", 422]
    assert (await deliver(2), await live.runs.result(third.id)) == ("delivered", {"id": 2})


async def test_a_reply_that_was_delivered_is_not_given_to_another_s_retry(live, api, provider):
    await deploy(live, Agent(name="a"))
    provider.script(says("Order 1"), says("Order 2"))
    body = {"model": "a", "messages": [{"role": "user", "content": "One tea"}]}
    for count, order in [("0", "Order 1"), ("1", "Order 2")]:
        headers = {"x-stainless-retry-count": count}
        reply = await api.post("/openai/v1/chat/completions", json=body, headers=headers)
        assert reply.json()["choices"][0]["message"]["content"] == order


async def test_a_run_with_the_id_of_a_pruned_one_does_its_own_writes(runtime):
    @transaction
    async def book(session) -> int:
        await session.execute(sa.text("CREATE TABLE IF NOT EXISTS ledger (n INTEGER)"))
        await session.execute(sa.text("INSERT INTO ledger VALUES (1)"))
        return await session.scalar(sa.text("SELECT count(*) FROM ledger"))

    @workflow
    async def main() -> int:
        return await book()

    await deploy(runtime, main)
    for rows in (1, 2):
        assert await runtime.result(await runtime.start(main, id="monthly")) == rows
        await runtime.advance("2d")
        assert await runtime.runs.prune(older_than="1d") == 1

"""Hand-written agents, on both databases."""

import asyncio
import shutil
from datetime import timedelta

import httpx2
import pytest
from pydantic import BaseModel

from outlast import Agent, FatalError, OutlastError, RetryableError, Runtime, ambient, step, tool
from outlast.agents import Bindings, Context, Limits, Message, View, default_loop
from outlast.checks.deploy import DeployCheck
from outlast.testing import TestRuntime, call
from tests.kit import copy_example, deploy, missing, pending, refused, write
from tests.kit.clients import AguiWindow, AnthropicWindow, OpenAIWindow
from tests.kit.provider import USAGE, calls, delta, says
from tests.kit.servers import serving
from tests.kit.sites import MAIL_DOCUMENT, Site


class Paid(BaseModel):
    team: str
    amount: float


@tool
async def pay(amount: int) -> str:
    return f"Paid {amount}"


async def handled(runtime, handler, text="Go", session="s", **options):
    await deploy(runtime, Agent(name="a", on_message=handler, **options), instruction="Be kind.")
    return await runtime.settle(await runtime.send("a", text, session=session))


async def test_a_turn_sees_what_it_is_given_and_its_tools_are_gated(runtime, model):
    async def handler(message, ctx):
        aside = await ctx.turn(system="Sort.", objective="Which?", context={"n": 1})
        while (turn := await ctx.turn(history=ctx.history, tools=[pay])).tool_calls:
            assert turn.results[0].content == "Paid 5"
        return turn.message.content if aside.completion == "complete" else None

    model.script("Billing", call("pay", amount=5), "Done")
    run = await handled(runtime, handler, tools=[pay], interrupt_on={"pay": True})
    await runtime.waits.approve((await pending(runtime, run))[0].id)
    assert await runtime.result(run) == "Done"
    aside, first, _ = model.prompts
    assert (aside.system, aside.tools, first.system) == ("Sort.", [], "Be kind.")
    assert [m.content for m in aside.messages] == ['Which?\n\n<context>\n{"n": 1}\n</context>']
    model.script("Billing", "Again")
    await runtime.result(await runtime.send("a", kind="ping", payload=[1], session="s"))
    seen = [m.content for m in model.prompts[-1].messages]
    assert seen == ["Go", "", "Paid 5", "Done", '{"kind": "ping", "payload": [1]}']


@pytest.mark.process
async def test_every_wire_gets_the_returned_reply_and_no_working_turn(live, provider, api):
    async def handler(message, ctx):
        if message.kind:
            return {"got": message.payload}
        await ctx.turn(history=ctx.history, tools=[pay])
        cut = await ctx.turn(history=ctx.history)
        about = cut.completion, cut.reasoning_content, cut.cost.tokens.output
        return " ".join(map(str, (*about, repr(cut.message.content))))

    await deploy(live, Agent(name="a", on_message=handler))
    for kind in (OpenAIWindow, AnthropicWindow, AguiWindow):
        thinking = [delta(reasoning_content="Hm"), delta("length"), USAGE]
        provider.script([delta(content="Private"), *calls("pay", {"amount": 1})], thinking)
        window = kind(str(api.base_url).rstrip("/"), "a", kind.__name__)
        assert await asyncio.to_thread(window.say, "Hello") == "length Hm 3 ''"
        window.close()
    body, key = {"message": {"kind": "k", "payload": 7}}, {"idempotency-key": "1"}
    first, again = [await api.post("/api/agents/a/runs", json=body, headers=key) for _ in range(2)]
    assert (first.status_code, first.json()["run_id"]) == (202, again.json()["run_id"])
    assert await live.runs.result(first.json()["run_id"]) == {"got": 7}
    assert (await api.post("/api/agents/a/runs", json={"message": {}})).status_code == 400


async def test_views_fold_only_new_facts_and_a_replay_sees_what_it_saw(runtime):
    applied = []

    def add(total: dict[int, int], fact) -> dict[int, int]:
        applied.append(fact.value)
        return {1: total[1] + fact.value}

    total = View("total", lambda: {1: 0}, add)

    async def handler(message, ctx):
        facts = [await ctx.commit(n) for n in (1, 2)]
        before = await ctx.ledger.view(total)
        await ctx.commit(await ctx.wait("more", int))
        page = await ctx.ledger.view("history", limit=2)
        older = await ctx.ledger.view("history", limit=2, cursor=page.next_cursor)
        pages = [[fact.value for fact in each.facts] for each in (older, page)]
        return [
            facts[1].position,
            before[1],
            (await ctx.ledger.view(total))[1],
            pages,
            len(page.messages),
        ]

    run = await handled(runtime, handler)
    with refused("answer_invalid"):
        await runtime.waits.resume_hook("a:s:more", "many")
    await runtime.waits.resume_hook("a:s:more", 10)
    assert await runtime.result(run) == [2, 3, 13, [[1], [2, 10]], 1]
    await runtime.sessions.fork("a", "s", to="t")
    await runtime.waits.resume_hook("a:s:more", 20)
    assert await runtime.result(await runtime.send("a", "Go", session="s")) == [
        5,
        16,
        36,
        [[10, 1], [2, 20]],
        2,
    ]
    assert applied == [1, 2, 10, 1, 2, 20]
    await runtime.sessions.delete("a", "s")
    assert [fact.value for fact in (await runtime.sessions.facts("a", "t")).data] == [1, 2, 10]


tries = []


@step(retries=0)
async def flaky() -> None:
    tries.append(1)
    if len(tries) < 3:
        raise FatalError("Not yet")


async def settle_up(paid: Paid, ctx: Context) -> Paid:
    await ctx.commit(paid)
    await flaky()
    with pytest.raises(OutlastError, match="bindings= of its spawn"):
        ctx.sandbox_pool("default")
    with pytest.raises(OutlastError, match="not given the tool"):
        await ctx.turn(objective="Pay", tools=[pay])
    return paid.model_copy(update={"team": ctx.session_id})


async def chatter(message: Message, ctx: Context) -> None:
    while True:
        await ctx.turn(objective=message.text)


@pytest.mark.process
async def test_a_subtask_has_only_what_was_listed_and_shares_the_budget(runtime, model):
    async def handler(message, ctx):
        paid = await ctx.spawn(settle_up, Paid(team="", amount=2), retries=2)
        said = await ctx.spawn(default_loop, "Pay", tools=[pay])
        outcomes = []
        for limits in (Limits(turns=1), None):
            try:
                await ctx.spawn(chatter, "Talk", limits=limits)
            except OutlastError as error:
                outcomes.append(error.message.partition("used up its ")[2][:1])
        return [paid.team, said, outcomes]

    tries.clear()
    model.script(call("pay", amount=1), "Paid", "1", "2")
    bindings = Bindings(sandbox_pools=["default"])
    run = await handled(runtime, handler, tools=[pay], limits=Limits(turns=4), bindings=bindings)
    assert await runtime.result(run) == ["s", "Paid", ["1", "4"]]
    assert ([t.name for t in model.prompts[0].tools], len(model.prompts[0].messages)) == (
        ["pay"],
        1,
    )
    assert [fact.kind for fact in (await runtime.sessions.facts("a", "s")).data] == ["Paid"]
    assert len((await runtime.sessions.get("a", "s")).messages) == 2


async def test_follow_ups_replace_keep_their_cadence_and_do_not_pile_up(runtime):
    heard = []

    @step
    async def note(what: str) -> None:
        heard.append(what)

    async def handler(message, ctx):
        if message.kind:
            await note(f"{message.kind} {message.text}")
            return await ctx.wait("go") if len(heard) and message.text == "hold" else None
        await ctx.schedule("once", after="5m", input="old")
        await ctx.schedule("once", after="10m", input="new")
        await ctx.schedule("gone", after="1m")
        await ctx.schedule("beat", every="1h", input="hold")
        return [await ctx.cancel_schedule("gone"), [s.name for s in await ctx.list_schedules()]]

    assert (await handled(runtime, handler)).output == [True, ["once", "beat"]]
    [beat] = [each for each in await runtime.schedules.list() if each.follow_up.every]
    await runtime.advance("210m")
    assert (heard, len((await runtime.runs.list()).data)) == (["once new", "beat hold"], 3)
    [later] = await runtime.schedules.list()
    assert later.next_at - beat.next_at == timedelta(hours=3)
    await runtime.waits.resume_hook("a:s:go", 1)
    await runtime.advance("1m")
    await runtime.sessions.delete("a", "s")
    assert await runtime.schedules.list() == []


async def late(input, ctx):
    await asyncio.sleep(100)
    await ctx.commit("late")


@pytest.mark.process
async def test_a_timeout_cancels_a_subtask_and_a_sessionless_follow_up_replaces_itself(runtime):
    async def handler(message, ctx):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(5):
                await ctx.spawn(late)
        await ctx.schedule("again", every="1h")
        await asyncio.sleep(200)
        return (await ctx.ledger.view("history")).facts

    assert await runtime.result(await handled(runtime, handler, session=None)) == []
    await runtime.advance("150m")
    assert len(await runtime.schedules.list()) == 1


async def test_a_client_s_history_goes_on_after_a_follow_up_that_it_never_saw(live, provider, api):
    await deploy(live, Agent(name="a"))
    provider.script(says("R1"), says("Well?"), says("R2"))
    window = OpenAIWindow(str(api.base_url).rstrip("/"), "a", "s")
    await asyncio.to_thread(window.say, "one")
    await live.runs.result((await live.send("a", kind="check", session="s")).id)
    await asyncio.to_thread(window.say, "two")
    window.close()
    assert provider.texts() == ["one", "R1", '{"kind": "check"}', "Well?", "two"]


async def test_an_event_is_recorded_once_and_can_be_summed(runtime):
    attempts = []

    @step
    async def emit() -> None:
        attempts.append(1)
        for _ in range(2):
            (await ambient.analytics.emit(Paid(team="<b>", amount=len(attempts)))).unwrap()
        if len(attempts) == 1:
            raise RetryableError

    async def handler(message, ctx):
        await emit()
        await asyncio.sleep(86_400)
        await ctx.analytics.emit(Paid(team="c", amount=0.5))

    await runtime.result(await handled(runtime, handler))
    rows = (await ambient.analytics.query("Paid", by="team", sum="amount", interval="day")).unwrap()
    assert [(row.group, row.count, row.sum) for row in rows] == [("<b>", 2, 2), ("c", 1, 0.5)]
    assert (rows[1].at - rows[0].at, rows[1].at.hour) == (timedelta(days=1), 0)
    assert (await ambient.analytics.query("Paid", since=rows[1].at)).data[0].count == 1
    async with serving(runtime) as url, httpx2.AsyncClient(base_url=url) as http:
        page = (await http.get("/analytics?by=team&sum=amount")).text
        assert ("<strong>2.5</strong>" in page, "&lt;b&gt;" in page) == (True, True)
        assert (await http.get("/api/analytics/Paid?interval=week")).json()["data"][0]["count"] >= 2


@pytest.mark.process
async def test_a_connection_is_invoked_and_a_later_run_restores_a_sandbox(workspace):
    shutil.which("bwrap") or missing("bubblewrap")

    async def handler(message, ctx):
        pool, facts = ctx.sandbox_pool("default"), (await ctx.ledger.view("history")).facts
        box = await pool.create_sandbox(image=pool.image(facts[-1].value) if facts else None)
        await box.write_file("new", str(await ctx.invoke("mail", "listMessages")))
        done = await box.exec(["sh", "-c", "cat new >> log; cat log"])
        await ctx.commit((await pool.create_image(box)).id)
        await box.delete()
        with pytest.raises(OutlastError, match="no such binding"):
            await ctx.invoke("default", "listMessages")
        return [done.stdout, ctx.resources.connections]

    bindings = Bindings(connections=["mail"], sandbox_pools=["default"])
    async with TestRuntime(workspace) as runtime:
        assert (
            await handled(runtime, handler, bindings=bindings)
        ).error.code == "connection_not_found"
        with Site(lambda seen: (200, 7)) as site:
            await runtime.connections.add(
                "mail", openapi=MAIL_DOCUMENT, base_url=site.url, auth={"kind": "none"}
            )
            outputs = [
                (await handled(runtime, handler, bindings=bindings)).output for _ in range(2)
            ]
    assert outputs == [["7", ["mail"]], ["77", ["mail"]]]


async def test_a_served_version_is_immutable_and_bindings_are_checked(tmp_path, provider):
    root = copy_example("triage", tmp_path)
    file = root / "agents/triage/agent.py"

    async def check():
        rehearsal = DeployCheck(root)
        try:
            await rehearsal.check()
        finally:
            await rehearsal.aclose()

    async def stamp(**options):
        async with Runtime(root, env=provider.env, **options) as runtime:
            run = await runtime.runs.settle((await runtime.send("triage", kind="check_in")).id)
        return run.version, run.digest

    first = await stamp()
    file.write_text(file.read_text() + "# Changed.\n")
    for attempt in (stamp, check):
        with refused("version_changed", "'triage'", "version 1"):
            await attempt()
    changed = await stamp(dev=True)
    assert (first[0], changed[0], first[1] == changed[1]) == ("1", "1", False)
    file.write_text(file.read_text().replace('version="1"', 'version="2"'))
    assert (await stamp())[0] == "2"
    file.write_text(
        file.read_text().replace('"2"', '"3"').replace("(models=", '(connections=["m"], models=')
    )
    with refused("binding_invalid", "connection 'm'"):
        await check()
    write(root, {"outlast.toml": "[sandboxes.judge]"})
    with refused("workspace_invalid", "'judge' is one of [sandboxes]"):
        await stamp()

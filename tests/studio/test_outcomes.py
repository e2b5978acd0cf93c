"""What happened has the same words in the Studio, the API and the commands."""

import asyncio
import contextlib
import html
import re
import threading
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel

from outlast import Agent, OutlastError, confirm, request_approval, sleep, step, tool, workflow
from outlast.core.messages import Message
from outlast.engine.store import run_search
from outlast.services.settings import change_setting
from outlast.testing import call
from tests.kit import deploy, eventually, launch, pending, refused
from tests.kit.provider import Plain, delta, says
from tests.kit.servers import outlast
from tests.studio.conftest import text_of

CHAT = "/playground/agents/a?session=s"


async def command(api, *arguments):
    env = {"OUTLAST_URL": str(api.base_url)}
    return (await asyncio.to_thread(outlast, *arguments, cwd=".", env=env)).stdout


async def test_each_way_that_a_call_can_end_has_its_own_word(runtime, model, studio):
    @tool(effect="once", timeout=0.05)
    async def pay(amount: int) -> None:
        await asyncio.Event().wait()

    @tool(effect="read", retries=0)
    async def look() -> None:
        raise KeyError

    @tool
    async def mail() -> None: ...

    await deploy(runtime, Agent(name="a", tools=[pay, look, mail], interrupt_on={"mail": True}))
    model.script(call("pay", amount=5), call("pay", amount="x"), call("look"), call("mail"), "Done")
    run = await runtime.settle(await runtime.send("a", "Go", session="s"))
    await runtime.waits.reject((await pending(runtime, run))[0].id)
    await runtime.settle(run)
    words = ["outcome unknown", "not run", "failed", "rejected"]
    for path in (CHAT, f"/runs/{run.id}"):
        page = (await studio.get(path)).text
        assert re.findall(r'class="status \w+">([^<]+)</span>\s*</summary>', page) == words
        assert "Did pay happen?" in page
    messages = (await studio.get("/api/sessions/a/s")).json()["messages"]
    results = [message for message in messages if message["role"] == "tool"]
    assert [result["outcome"] for result in results] == words
    as_released = [Message(**result | {"outcome": None}) for result in results]
    assert [result.call_outcome for result in as_released] == words


@pytest.mark.process
async def test_every_message_keeps_its_outcome_also_after_pruning(live, api, provider):
    await deploy(live, Agent(name="a"))
    flagged = {"error": {"code": "content_policy_violation", "message": "Flagged"}}
    provider.script(
        Plain(401, {"error": {"message": "Bad key"}}),
        Plain(400, flagged),
        [delta(content="Half"), delta("length")],
        says("Fine"),
    )
    for text in ("First", "Nasty", "Long", "Last"):
        await live.runs.settle((await live.send("a", text, session="s")).id)
    assert re.search(
        "First .*Bad key.* failed See the run Nasty .* refused The model does not see this message"
        ".* Long Half cut off .* Last Fine completed",
        await text_of(api, CHAT),
    )
    outcomes = ["failed", "refused", "cut off", "completed"]
    assert [
        e["outcome"] for e in (await api.get("/api/sessions/a/s")).json()["exchanges"]
    ] == outcomes
    assert [run["outcome"] for run in (await api.get("/api/runs")).json()["data"]] == outcomes[::-1]
    assert re.search(".*".join(outcomes[::-1]), await command(api, "runs", "list"), re.S)
    assert re.search(
        "failed.*Nasty.*refused.*cut off", await command(api, "sessions", "show", "a", "s"), re.S
    )

    assert await live.runs.prune(older_than=0) == 4
    await live.sessions.fork("a", "s", to="copy")
    for session in ("s", "copy"):
        kept = (await live.sessions.get("a", session)).exchanges
        assert [exchange.outcome for exchange in kept] == ["failed", "cut off", "completed"]
    assert "Bad key" in await text_of(api, CHAT)


@pytest.mark.process
async def test_a_chat_says_why_it_waits_and_until_when(live, api, provider):
    await deploy(live, Agent(name="a"))
    silence = threading.Event()
    provider.script([silence, *says("Late")], Plain(429, {}, {"retry-after": "120"}))
    first, second, third = [await live.send("a", text, session="s") for text in ("A", "B", "C")]
    await eventually(lambda: provider.requests)

    async def shows(pattern):
        return re.search(pattern, await text_of(api, CHAT))

    await eventually(
        lambda: shows("Waiting for the model since .* If it is silent for 5 min, it is tried")
    )
    silence.set()
    await eventually(
        lambda: shows(r"retrying The model did not answer, and is tried again at \d.*429")
    )
    found = (await api.get(f"/api/runs/{second.id}")).json()
    assert (found["outcome"], found["reason"]["kind"]) == ("retrying", "retrying")
    assert re.search(
        r"retrying.*tried again +\d", await command(api, "runs", "show", second.id), re.S
    )
    assert "1 run is retrying" in await text_of(api, "/")
    assert [run.id for run in (await live.runs.list(status="retrying")).data] == [second.id]
    await live.runs.cancel(third.id)
    await eventually(lambda: shows("C cancelled The model does not see this message"))
    assert await live.runs.result(first.id) == "Late"


@pytest.mark.contract
async def test_silence_decides_as_people_were_told(runtime, studio):
    def version(fallback):
        @workflow
        async def main() -> str:
            return (await request_approval(title="Pay?", timeout="1d", fallback=fallback)).status

        return main

    run = await launch(runtime, version("approve"))
    assert re.search(
        "If nobody answers by .*, it is approved by silence", await text_of(studio, "/inbox")
    )
    later = await launch(runtime, version("reject"))
    await runtime.waits.reject((await pending(runtime, later))[0].id, by="the day shift")
    await runtime.advance("2d")
    assert await runtime.result(run) == "approved"
    assert re.search(
        "approved by silence .* rejected by the day shift", await text_of(studio, "/inbox/history")
    )
    assert "“Pay?” was approved by silence." in await text_of(studio, f"/runs/{run.id}")
    assert "“Pay?” was rejected by the day shift." in await text_of(studio, f"/runs/{later.id}")
    for path in (f"/api/waits?run_id={run.id}", f"/api/runs/{run.id}/steps"):
        assert (await studio.get(path)).json()["data"][0]["outcome"] == "approved by silence"


@pytest.mark.contract
async def test_the_inbox_misses_nothing_and_lists_nothing_twice(runtime, studio):
    @workflow
    async def broken() -> None:
        raise ValueError("Broken")

    @step(effect="once", timeout=0.05)
    async def pay() -> None:
        await asyncio.Event().wait()

    def backstage(title):
        @workflow
        async def hidden() -> None:
            await request_approval(topic=title)

        return hidden

    def parent_of(hidden):
        @workflow
        async def main(how: str) -> None:
            match how:
                case "late":
                    await sleep("20d")
                    raise ValueError("Late")
                case "handles":
                    with contextlib.suppress(OutlastError):
                        await (await broken.start()).result()
                case "passes on":
                    await (await broken.start()).result()
                case "forgets":
                    await broken.options(detached=True).start()
                case "blocks":
                    await (await hidden.start()).result()
                case "pays":
                    await pay()
                case "asks":
                    await confirm("Sure?")

        return main, hidden, broken

    await deploy(runtime, *parent_of(backstage("old")))
    ways = ("late", "handles", "passes on", "forgets", "blocks", "pays", "asks")
    runs = {how: await runtime.settle(await runtime.start("main", {"how": how})) for how in ways}
    await deploy(runtime, *parent_of(backstage("new")))
    runtime.workspace.internal |= {("workflow", "hidden")}
    await runtime.waits.approve((await pending(runtime, runs["blocks"], "approval"))[0].id)
    await runtime.advance("21d")

    items, cursor = [], None
    while not items or cursor:
        page = await runtime.inbox.list(cursor=cursor, limit=2)
        items, cursor = items + page.data, page.next_cursor
    assert items[0].run_id == runs["late"].id
    assert sorted((item.kind, item.name) for item in items) == [
        ("blocked", "hidden"),
        ("confirmation", "main"),
        ("failed", "broken"),
        *[("failed", "main")] * 2,
        ("unknown", "main"),
    ]
    assert sum((await runtime.inbox.counts()).values()) == 6
    assert len((await studio.get("/api/inbox?kind=failed&name=main")).json()["data"]) == 2
    assert "ValueError: Late" in await text_of(studio, "/")
    assert "↳ hidden" in await text_of(studio, "/runs?status=blocked")
    assert "↳ broken" in await text_of(studio, "/runs?status=failed")

    (await studio.post(f"/api/runs/{runs['late'].id}/dismiss")).raise_for_status()
    assert (await runtime.inbox.counts())["failed"] == 2
    await runtime.settle(await runtime.runs.retry(runs["late"].id))
    assert (await studio.post("/api/inbox/dismiss", json={"name": "main"})).json() == {"runs": 2}
    assert [item.name for item in (await runtime.inbox.list(kinds=["failed"])).data] == ["broken"]
    with refused("run_state_conflict"):
        await runtime.inbox.dismiss(runs["asks"].id)


@pytest.mark.process
async def test_the_inbox_has_its_commands(live, api):
    @workflow
    async def main() -> None:
        raise ValueError("No tea")

    await deploy(live, main)
    run = await live.runs.settle((await live.start(main)).id)
    assert re.search(
        f"{run.id} +failed +main +ValueError: No tea", await command(api, "inbox", "list")
    )
    assert "dismissed: 1" in await command(api, "inbox", "dismiss", run.id)
    assert await command(api, "inbox", "list") == "Nothing needs a person.\n"


@pytest.mark.contract
async def test_a_search_ignores_case_in_every_alphabet(runtime, studio):
    @workflow
    async def greet(whom: str) -> None: ...

    await deploy(runtime, greet, Agent(name="a"))
    names = {"émile": "Émile", "MÜLLER": "Müller", "иванов": "ИВАНОВ", "ΟΔΌΣ": "οδός", "é.*": "É.*"}
    runs = {
        q: await runtime.settle(await runtime.start(greet, {"whom": n})) for q, n in names.items()
    }
    for _ in ("before they are indexed", "and after"):
        for query, run in runs.items():
            assert [each.id for each in (await runtime.runs.list(search=query)).data] == [run.id]
        await runtime.advance("1h")
        await runtime.settle(await runtime.start(greet, {"whom": "x"}))
        await runtime.advance("1h")
        await runtime.platform.store.write(run_search.index_some, runtime.platform.clock.now())


async def test_the_search_box_jumps_to_a_run_or_a_session(runtime, model, studio):
    await deploy(runtime, Agent(name="a"))
    model.script("Hi")
    run = await runtime.settle(await runtime.send("a", "Where is my teapot?", session="Zoë-7"))
    assert (await studio.get("/search", params={"q": f" {run.id} "})).url.path == f"/runs/{run.id}"
    assert (await studio.get("/search?q=Zoë-7")).url.params["session"] == "Zoë-7"
    assert re.search("Sessions a Where .* Runs", await text_of(studio, "/search?q=ZOË"))
    assert "Where is my teapot?" in await text_of(studio, "/search?q=teapot")
    assert "Nothing matches" in await text_of(studio, "/search?q=coffee")


async def test_parallel_steps_show_their_input_while_they_run(runtime, studio):
    began, release = asyncio.Barrier(3), asyncio.Event()

    @step
    async def fetch(city: str) -> None:
        await began.wait()
        await release.wait()

    @workflow
    async def main() -> None:
        await asyncio.gather(fetch("Oslo"), fetch("Lima"))

    await deploy(runtime, main)
    run = await runtime.start(main)
    await began.wait()

    async def shown():
        text = await text_of(studio, f"/runs/{run.id}/steps/2")
        return re.search("running city: Oslo .* running city: Lima .* Input City Lima", text)

    await eventually(shown)
    release.set()
    assert (await runtime.settle(run)).status == "completed"


@pytest.mark.contract
async def test_analytics_counts_days_in_the_workspace_s_zone(runtime, studio):
    class Sale(BaseModel):
        price: Decimal
        discount: int | None = None
        tags: list[str] = []

    now, analytics = runtime.platform.clock.now(), runtime.client.analytics
    await runtime.advance((datetime(now.year + 1, 7, 2, 2, tzinfo=UTC) - now).total_seconds())
    for discount in (3, None):
        (await analytics.emit(Sale(price=Decimal("1.25"), discount=discount))).unwrap()
    await change_setting(runtime.platform, "timezone", "America/St_Johns", None)
    assert "1 Jul: 2.5" in await text_of(studio, "/analytics?sum=price&days=2")
    [kind] = (await analytics.list_events()).unwrap()
    assert kind.numbers == kind.groups == ["discount", "price"]
    [row] = (await analytics.query("Sale", interval="hour", timezone="Asia/Kathmandu")).unwrap()
    assert row.at.isoformat().endswith("-07-02T07:00:00+05:45")


async def test_the_overview_s_charts_lead_to_their_runs(runtime, studio):
    @workflow
    async def job(days: int) -> None:
        await sleep(f"{days}d")
        assert days != 1

    await deploy(runtime, job)
    for days in (1, 3, 2):
        await runtime.start(job, {"days": days})
    await runtime.advance("4d")
    await runtime.settle(await runtime.start(job, {"days": 0}))
    links = re.findall(r'href="(/runs\?[^"]*)"', (await studio.get("/")).text)
    found = [
        re.findall(r"days: (\d)", await text_of(studio, html.unescape(link))) for link in links
    ]
    assert ["".join(each) for each in found] == ["231", "0", "1", "0231", "1", "3210"]


async def test_the_menu_sets_aside_what_is_not_used(runtime, studio):
    async def unused():
        return re.findall(r'id="to-(\w+)"', (await studio.get("/")).text.partition("Not in use")[2])

    assert {"agents", "blueprints", "secrets", "documents"} <= {*await unused()}
    await deploy(runtime, Agent(name="a"))
    await runtime.client.secrets.set("key", "hunter2hunter2")
    assert not {"agents", "secrets"} & {*await unused()}


async def test_the_audit_log_names_rollbacks_and_removals(runtime, studio):
    for value in (1, 2):
        await runtime.client.config.set("limit", value)
    await runtime.client.storage.bucket("b").upload("a.txt", "x")
    await studio.post("/api/config/limit/rollback")
    await studio.delete("/api/storage/b/a.txt")
    entries = (await runtime.monitor.audit(actor="api")).data
    assert [(e.action, e.subject) for e in entries] == [
        ("object.removed", "b/a.txt"),
        ("config.rolled_back", "limit, to version 1"),
    ]
    assert (await runtime.client.prompts.create(" ", "Hi")).error.code == "request_invalid"

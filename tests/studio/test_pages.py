"""What the pages say and refuse, on both databases. These need no browser."""

import asyncio
import html
import logging
import re
from datetime import UTC

from outlast import (
    Agent,
    Question,
    RetryableError,
    ask,
    request_approval,
    step,
    wait_for_hook,
    workflow,
)
from outlast.core.codec import Json
from outlast.engine import tables
from outlast.studio.diffs import changes
from outlast.testing import call
from tests.kit import deploy, launch, pending
from tests.studio.conftest import text_of

HOSTILE = "\"'><script>alert(1)</script>{{7*7}}"


async def every_page(studio):
    """All that links lead to from the overview."""
    pages, paths = {}, ["/"]
    for path in paths:
        pages[path] = response = (await studio.get(path)).raise_for_status()
        assert "'unsafe" not in response.headers["content-security-policy"]
        for link in re.findall(r'<a [^>]*href="([/?][^"#]*)', response.text):
            link = html.unescape(link if link[0] == "/" else path.partition("?")[0] + link)
            paths += [] if link in paths or link.startswith("/api") else [link]
    return pages


async def test_nobody_s_text_becomes_markup_on_any_page(runtime, model, studio):
    odd = f"{HOSTILE}\0\ud800"

    @step
    async def echo(value: Json) -> Json:
        logging.getLogger("shop").warning(HOSTILE)
        return value

    @workflow
    async def main(value: Json) -> None:
        await echo({odd: [value, {"items": float("nan")}]})
        await asyncio.gather(
            request_approval(title=odd, payload={"a": odd}),
            request_approval(payload={HOSTILE: 1}),
            ask([Question(id=HOSTILE, question=HOSTILE, options=[HOSTILE])]),
            wait_for_hook(HOSTILE, int),
        )

    await deploy(runtime, main, Agent(name="a", description=HOSTILE), instruction=HOSTILE)
    model.script(
        call(HOSTILE, text=HOSTILE), call("write_todos", todos=[{"content": HOSTILE}]), odd
    )
    await runtime.settle(await runtime.send("a", odd, session=HOSTILE))
    run = await runtime.settle(await runtime.start(main, {"value": odd}))
    await runtime.waits.reject((await pending(runtime, run))[1].id, reason=HOSTILE, by=HOSTILE)
    await runtime.settle(run)
    await runtime.schedules.set(HOSTILE, workflow="main", cron="0 0 1 1 *", input={"value": odd})
    client = runtime.client
    for result in (
        await client.config.set(HOSTILE, HOSTILE),
        await client.secrets.set(HOSTILE, "hunter2hunter2"),
        await client.prompts.create(HOSTILE, HOSTILE),
        await client.rag.ingest(id=HOSTILE, text=f"# {odd}\n{odd}"),
        await client.storage.bucket("b").upload(f"{HOSTILE}/{HOSTILE}", "x"),
    ):
        result.unwrap()
    pages = await every_page(studio)
    assert sum("&lt;script&gt;" in page.text for page in pages.values()) > 25
    assert [path for path, page in pages.items() if re.search("<script>|hunter2", page.text)] == []


async def test_internal_programs_are_hidden_but_their_waits_are_not(runtime, model, studio):
    @workflow(cron="0 0 1 1 *")
    async def backstage() -> None:
        await request_approval(title="Still shown")

    await launch(runtime, backstage, Agent(name="stagehand"))
    model.script("Hi")
    await runtime.settle(await runtime.send("stagehand", "Hi", session="s"))
    runtime.workspace.internal |= {("workflow", "backstage"), ("agent", "stagehand")}
    for path in ("/", "/runs", "/playground", "/agents", "/schedules", "/config"):
        assert not re.search("stage|outlast.approval", await text_of(studio, path))
    assert "Still shown" in await text_of(studio, "/inbox")
    for path in (
        "/agents/stagehand",
        "/playground/agents/stagehand",
        "/playground/workflows/backstage",
    ):
        assert (await studio.get(path)).status_code == 404


async def test_another_site_cannot_post_a_form(runtime, studio):
    approval = (await runtime.client.approval.request(title="Pay?")).unwrap()
    own = {"x-outlast-studio": "form", "sec-fetch-site": "same-origin"}
    for headers, status in [
        ({}, 403),
        (own | {"sec-fetch-site": "same-site"}, 403),
        (own | {"origin": "http://localhost:1"}, 403),
        (own, 200),
    ]:
        assert (await runtime.waits.get(approval.id)).status == "pending"
        response = await studio.post(
            f"/waits/{approval.id}", data={"$choice": "yes"}, headers=headers
        )
        assert response.status_code == status


async def test_a_run_says_why_it_is_not_moving(runtime, studio):
    began, release = asyncio.Event(), asyncio.Event()

    @step
    async def pay(amount: int) -> None:
        began.set()
        await release.wait()

    @step
    async def flaky() -> None:
        raise RetryableError("Busy", retry_after="1h")

    def version(amount):
        @workflow(concurrency="serial")
        async def main() -> None:
            await pay(amount)
            await request_approval()
            await flaky()

        return main

    async def says(run, sentence):
        assert re.search(sentence, await text_of(studio, f"/runs/{run.id}"))

    await deploy(runtime, version(1))
    run, second = await runtime.start("main"), await runtime.start("main")
    await began.wait()
    await says(run, r"Running pay since \d\d:\d\d")
    await says(second, "Queued behind another run")
    release.set()
    await says(await runtime.settle(run), r"Waiting for approval since \d\d:\d\d")
    await deploy(runtime, version(2))
    await runtime.waits.approve((await pending(runtime, run))[0].id)
    await says(await runtime.settle(run), "Blocked: step 1 changed")
    await deploy(runtime, version(1))
    await runtime.advance(1)
    await says(run, "Step 3 failed, and is tried again at .* Busy")
    await runtime.engine.worker.stop()
    await says(await runtime.runs.cancel(run.id), "No worker is running")


async def test_a_long_run_is_paged_and_each_step_has_its_address(runtime, studio):
    @step
    async def double(n: int) -> str:
        logging.getLogger("shop").warning("Line %d.", n)
        return f"Twice is {2 * n}"

    @workflow
    async def main() -> None:
        await asyncio.gather(*map(double, range(250)))

    run = await launch(runtime, main)
    assert (await studio.get(f"/runs/{run.id}")).text.count('class="step ') == 200
    n = (await runtime.runs.steps(run.id))[-1].input["n"]
    text = await text_of(studio, f"/runs/{run.id}/steps/250")
    assert (f"Twice is {2 * n}" in text, re.findall(r"Line (\d+)", text)) == (True, [str(n)])
    for path, status in (
        (f"/runs/{run.id}/steps/251", 404),
        ("/runs/none", 404),
        ("/runs?days=x", 400),
    ):
        response = await studio.get(path)
        assert (response.status_code, "cannot be shown" in response.text) == (status, True)


async def test_runs_are_searched_and_counted_by_day(runtime, studio):
    @workflow
    async def greet(whom: str) -> None:
        assert whom != "nobody"

    await deploy(runtime, greet)
    for whom in ("Zoë 100%", "nobody", "zoë"):
        await runtime.settle(await runtime.start(greet, {"whom": whom}))
        await runtime.advance("1d" if whom == "nobody" else 0)
    for query, count in {
        "search=ZOë": 2,
        "search=%25": 1,
        "search=greet assertion": 1,
        "status=failed": 1,
    }.items():
        assert len((await studio.get(f"/api/runs?{query}")).json()["data"]) == count
        assert (await text_of(studio, f"/runs?{query}")).count("whom:") == count
    cost = {"tokens": {"input": 3, "output": 1}, "usd": 0.25}
    await runtime.platform.store.write(
        lambda tx: tx.execute(tables.runs.update().values(cost=cost))
    )
    days = [day for day in await runtime.daily_usage(3, UTC) if day.runs]
    assert [(day.runs, day.usd, day.tokens) for day in days] == [
        ({"completed": 1, "failed": 1}, 0.5, 8),
        ({"completed": 1}, 0.25, 4),
    ]


def test_a_diff_holds_both_texts():
    old, new = "One two three\nfour\n\nfive", "One 2 three\nfour\nfive six\n"
    found = list(changes(old, new))
    assert ["".join(text for kind, text in found if kind != other) for other in ("ins", "del")] == [
        old,
        new,
    ]
    assert found[:3] == [("same", "One "), ("del", "two "), ("ins", "2 ")]

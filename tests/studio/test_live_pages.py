"""A page that changes by itself leaves alone what a person is doing on it."""

import asyncio
import contextlib
import itertools

import pytest
from playwright.async_api import expect
from pydantic import BaseModel

from outlast import Agent, OutlastError, Question, ask, request_approval, step, tool, workflow
from outlast.blueprints import Access, Blueprint, CodeStep, End, SavedWait, Stage
from outlast.core.messages import Cost, Message, ToolCall
from outlast.models.interface import ModelReply
from tests.kit import deploy, eventually, write
from tests.kit.browser import agreeing, button, patches, press, say, slow_down
from tests.kit.provider import says

pytestmark = pytest.mark.process


@tool(effect="read")
async def look(shelf: int) -> str:
    return "Tea"


class Empty(BaseModel): ...


class Talker:
    """A model that calls a tool, and then never stops writing."""

    name = "talker"

    async def reply(self, request, stream):
        if request.messages[-1].role == "user":
            call = ToolCall(id="", name="look", arguments='{"shelf": 1}')
            return ModelReply(Message(role="assistant", tool_calls=[call]), Cost())
        words = itertools.count()
        while True:
            stream("text", f"word{next(words)} ")
            await asyncio.sleep(0.02)


async def test_every_press_counts_and_a_selection_stays_while_text_streams(visit, live):
    await deploy(live, Agent(name="a", model=Talker(), tools=[look]))
    page = await visit("/playground/agents/a?session=s")
    for number in range(1, 6):
        await say(page, f"Go {number}")
        exchange = page.locator(".exchange", has_text=f"Go {number}")
        await expect(exchange.locator(".assistant")).to_contain_text("word3")
        await press(exchange.locator(".call summary"))
        await exchange.locator(".assistant p").dblclick(position={"x": 12, "y": 8})
        await patches(page, 3)
        assert await page.evaluate("getSelection().toString().trim()") == "word0"
        await expect(exchange.locator(".call")).to_have_attribute("open", "")
        await press(button(page, "Stop"))
        await expect(exchange.locator(".mark .status")).to_have_text("cancelled")
    await page.reload()
    await expect(page.locator(".assistant")).to_contain_text(["word0 word1"] * 5)
    await expect(page.get_by_text("This reply was not finished")).to_have_count(5)


async def test_messages_that_are_typed_during_a_slow_send_stay_apart_and_in_order(
    visit, live, provider
):
    await deploy(live, Agent(name="a"))
    provider.script(*map(says, "ABC"))
    page = await visit("/playground/agents/a")
    await slow_down(page, 500)
    await page.keyboard.type("One\nTwo\nThree\nFour")
    await expect(page.locator(".said")).to_have_text(["One", "A", "Two", "B", "Three", "C"])
    await expect(page.get_by_label("Message", exact=True)).to_have_value("Four")


async def test_a_message_whose_reply_was_lost_is_kept_and_is_sent_once(visit, live, provider):
    await deploy(live, Agent(name="a"))
    provider.script(says("A"), says("B"))
    page = await visit("/playground/agents/a?session=s")

    async def lose_reply(route):
        if route.request.method != "POST":
            return await route.continue_()
        await route.fetch()
        return await route.abort()

    await page.route("**/playground/**", lose_reply)
    await say(page, "Pay")
    await expect(page.locator(".problem")).to_contain_text("may or may not have been done")
    await page.unroute("**/playground/**")
    await expect(page.get_by_label("Message", exact=True)).to_have_value("Pay")
    await page.keyboard.press("Enter")
    await say(page, "Next")
    await expect(page.locator(".said")).to_have_text(["Pay", "A", "Next", "B"])


async def test_earlier_messages_appear_above_what_is_being_read(visit, live, provider):
    await deploy(live, Agent(name="a"))
    provider.script(*(says(f"Reply {n}") for n in range(12)))
    for n in range(12):
        await live.runs.result((await live.send("a", f"Message {n}.", session="s")).id)
    page = await visit("/playground/agents/a?session=s&last=16")
    await page.evaluate("scrollTo(0, 0)")
    first = page.get_by_text("Message 4.")
    before = await first.bounding_box()
    await press(page.get_by_text("Show earlier messages"))
    await expect(page.get_by_text("Message 0.")).to_be_attached()
    await patches(page, 1)
    assert (await first.bounding_box())["y"] == pytest.approx(before["y"], abs=2)


async def test_a_busy_run_keeps_focus_scroll_and_an_open_menu(visit, live):
    @step
    async def tick(n: int) -> None:
        await asyncio.sleep(0.1)

    async def busy():
        for n in range(1_000):
            await tick(n)

    @workflow
    async def main() -> None:
        await asyncio.gather(
            busy(), ask([Question(id="size", question="Size?", options=["S", "L"])])
        )

    await deploy(live, main)
    page = await visit(
        f"/runs/{(await live.start(main)).id}", viewport={"width": 1280, "height": 500}
    )
    await page.locator("#step-12").focus()
    scrolled = await page.evaluate("scrollY")
    await patches(page, 4)
    await expect(page.locator("#step-12")).to_be_focused()
    assert await page.evaluate("scrollY") == scrolled > 0
    await press(page.get_by_label("Your answer"))
    await patches(page, 4)
    assert await page.get_by_label("Your answer").evaluate("menu => menu.matches(':open')")


async def test_a_page_goes_on_until_its_children_have_ended_and_then_stops(visit, live):
    cleaned = asyncio.Event()

    @step
    async def clean_up() -> None:
        await cleaned.wait()

    @workflow
    async def child(n: int) -> None:
        try:
            await request_approval()
        except asyncio.CancelledError:
            await clean_up()
            raise

    @workflow
    async def parent() -> None:
        for handle in [await child.start(1), await child.start(2)]:
            await handle.result()

    await deploy(live, parent, child)
    page = await visit(f"/runs/{(await live.start(parent)).id}")
    agreeing(page)
    await expect(button(page, "Approve")).to_have_count(2)
    await press(button(page, "Cancel run"))
    await expect(page.locator("h1")).to_contain_text("Cancelled at")
    await expect(page.locator("[id^=child-]")).to_contain_text(["running"] * 2)
    cleaned.set()
    await expect(page.locator("[id^=child-]")).to_contain_text(["cancelled"] * 2)
    await expect(page.locator("[data-poll], [data-events], .decide")).to_have_count(0)


async def test_code_that_did_not_load_is_named_before_a_retry(visit, live, workspace):
    source = "from outlast import workflow\n@workflow\nasync def main() -> None:\n    1 / 0\n"
    write(workspace, {"workflows/main.py": source})
    await live.reload()
    page = await visit(f"/runs/{(await live.runs.settle((await live.start('main')).id)).id}")
    asked = agreeing(page, False)
    write(workspace, {"workflows/main.py": source.replace("1 / 0", "return (")})
    with contextlib.suppress(OutlastError):
        await live.reload()
    await press(button(page, "Retry"))
    assert "did not load, so the earlier code will run" in (await eventually(lambda: asked))[0]
    await expect(page.locator("#load-error")).to_contain_text("main.py")
    write(workspace, {"workflows/main.py": source})
    await live.reload()
    await expect(page.locator("#load-error")).to_have_count(0)


async def test_a_diagram_has_arrows_and_marks_where_a_run_is_and_how_it_ended(visit, live):
    async def review(intent: str, access: Access[Empty]) -> str:
        return "good" if (await access.interaction.confirm("Good?")).confirmed else "bad"

    async def reviewed(saved: SavedWait, access: Access[Empty]) -> str:
        return "good" if saved.answer.confirmed else "bad"

    routes = {"good": End("passed"), "bad": End("dropped"), "again": "review"}
    stage = Stage(
        "check",
        state=Empty,
        init=lambda run_id, intent: Empty(),
        entry="review",
        steps=[CodeStep("review", review, recover=reviewed, routes=routes)],
        routes={"passed": End("shipped"), "dropped": End("binned")},
    )
    await deploy(live, Blueprint(name="b", entry="check", stages=[stage]))
    page = await visit(f"/runs/{(await live.start('b', {'intent': 'x'})).id}")
    await expect(page.locator(".node.here text")).to_have_text(["review", "waiting"])
    await expect(page.locator(".route path[marker-end]")).to_have_count(3)
    await press(button(page, "No"))
    await expect(page.locator(".node.here text")).to_have_text(["binned", "completed"])
    await expect(page.locator(".route.visited")).to_have_text("bad")
    boxes = [await each.bounding_box() for each in await page.locator(".node rect").all()]
    for a, b in itertools.combinations(boxes, 2):
        assert abs(a["x"] - b["x"]) >= a["width"] or abs(a["y"] - b["y"]) >= a["height"]


async def test_what_is_typed_before_the_scripts_have_loaded_stays(visit, live):
    @workflow
    async def gated():
        await request_approval(title="Refund?")

    await deploy(live, gated)
    await live.runs.settle((await live.start("gated")).id)
    page, typed = await visit("/"), asyncio.Event()

    async def delay(route):
        await typed.wait()
        await route.continue_()

    await page.route("**/forms.js", delay)
    await page.goto(page.url.rstrip("/") + "/inbox", wait_until="commit")
    await page.get_by_label("Reason", exact=True).fill("Used")
    typed.set()
    await page.wait_for_load_state()
    await patches(page, 1)
    await expect(page.get_by_label("Reason", exact=True)).to_have_value("Used")

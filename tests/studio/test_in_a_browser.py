"""An operator's day, in Chromium."""

import re
import threading
from datetime import date
from typing import Literal

import pytest
from playwright.async_api import expect
from pydantic import BaseModel, Field

from outlast import (
    Agent,
    FatalError,
    Question,
    ask,
    confirm,
    request_approval,
    sleep,
    step,
    workflow,
)
from outlast.agents import Subagent
from outlast.connect.broker import Broker
from outlast.core.signed_urls import UrlSigner
from tests.kit import ROOT, deploy, write
from tests.kit.browser import button, freeze, say
from tests.kit.provider import calls, delta, says
from tests.kit.sites import Mail

pytestmark = pytest.mark.process


async def test_chatting_with_a_reload_in_mid_answer_and_an_edited_approval(visit, provider, paid):
    gate = threading.Event()
    hostile = "<img src=x onerror=alert(1)> [link](javascript:alert(1)) ![i](http://127.0.0.1:9/)"
    provider.script(
        [
            delta(content="**Half** "),
            gate,
            *calls("refund", {"order": "A1", "amount": 50}, content="way"),
        ],
        says(hostile, "\n\n| a |\n|--:|\n| 1 |"),
    )
    page = await visit("/playground")
    await page.get_by_role("link", name="a", exact=True).click()
    await say(page, "<b>Refund</b> me")
    await expect(page.locator(".assistant strong")).to_have_text("Half")
    await page.reload()
    await expect(page.locator(".said")).to_have_text(["<b>Refund</b> me", "Half"])
    gate.set()
    await expect(page.locator(".assistant")).to_have_text("Half way")

    await page.get_by_text("Edit before approving").click()
    await page.get_by_label("Amount").fill("")
    await button(page, "Approve with edits").click()
    await expect(page.locator(".fault:visible")).to_have_text("This needs a value.")
    await page.get_by_label("Amount").fill("7.5")
    await button(page, "Approve with edits").click()
    await expect(page.locator(".assistant table")).to_be_visible()
    assert (paid, await page.locator(".talk img, .talk [href^=javascript]").count()) == ([7.5], 0)

    await page.goto("/playground")
    await page.get_by_text("<b>Refund</b> me").click()
    await expect(page.locator(".call summary")).to_contain_text("done")


async def test_the_playground_shows_to_dos_subagents_and_files(visit, live, provider):
    await deploy(live, Agent(name="a", subagents=[Subagent(name="scribe", description="Writes.")]))
    provider.script(
        calls("write_todos", {"todos": [{"content": "Take notes"}]}),
        calls("scribe", {"task": "Write"}),
        calls("write_file", {"path": "notes/a b.html", "content": "<script>alert(1)</script>"}),
        *map(says, ("Written", "Done")),
    )
    page = await visit("/playground/agents/a")
    await say(page, "Go")
    await expect(page.locator(".assistant")).to_have_text("Done")
    await expect(page.locator("aside")).to_contain_text(
        re.compile("Take notes.*scribe.*completed", re.S)
    )
    async with page.expect_download() as download:
        await page.get_by_text("notes/a b.html").click()
    assert (await (await download.value).path()).read_text() == "<script>alert(1)</script>"


async def test_the_playground_sends_files(visit, live, provider):
    await deploy(live, Agent(name="a"))
    provider.script(says("Read"), says("Again"))
    page = await visit("/playground/agents/a")
    attach = page.get_by_label("Attach")
    await attach.set_input_files(
        {"name": "a.bin", "mimeType": "text/plain", "buffer": bytes(11 * 2**20)}
    )
    await say(page, "Look")
    await expect(page.locator(".composer .problem")).to_contain_text("10 MiB")
    await attach.set_input_files({"name": "<b>ö.txt", "mimeType": "text/plain", "buffer": b"Alpha"})
    await button(page, "Send").click()
    await expect(page.locator(".assistant")).to_have_text("Read")
    assert re.search("^Look.*Alpha", provider.texts()[0], re.S)
    async with page.expect_download() as download:
        await page.locator(".said.user a").click()
    assert (await (await download.value).path()).read_text() == "Alpha"
    await say(page, "More")
    await expect(page.locator(".assistant").last).to_have_text("Again")
    assert provider.texts()[-1] == "More"


async def test_two_people_get_one_winner_and_a_refresh_keeps_what_is_typed(
    visit, live, provider, paid
):
    provider.script(calls("refund", {"order": "A1", "amount": 5}), says("No luck"))
    await live.runs.settle((await live.send("a", "Go")).id)
    first, second = await visit("/settings"), await visit("/inbox")
    await freeze(second)
    await first.get_by_label("Your name").fill("night shift")
    await button(first, "Remember").click()
    await expect(first.locator("#who")).to_contain_text("night shift")
    await first.goto("/inbox")
    await first.get_by_label("Reason", exact=True).fill("Too late")
    await first.keyboard.press("Enter")  # Which decides nothing.
    await live.client.approval.request(title="Another")
    await expect(first.locator(".wait")).to_have_count(2)
    await expect(first.get_by_label("Reason", exact=True).last).to_be_focused()
    await button(first, "Reject").last.click()
    await expect(first.locator(".wait")).to_have_count(1)

    await button(second, "Approve").click()
    await expect(second.locator("#note")).to_contain_text("was rejected by night shift")
    await second.goto("/inbox/history")
    await expect(second.locator(".wait")).to_contain_text(
        re.compile("by night shift.*Too late", re.S)
    )
    assert paid == []


async def test_whoever_is_typing_is_told_that_another_has_decided(visit, live):
    approval = (await live.client.approval.request(title="Pay?")).unwrap()
    page = await visit("/inbox")
    await page.get_by_label("Reason", exact=True).fill("I doubt it")
    await live.waits.approve(approval.id, by="the day shift")
    await expect(page.locator("#note")).to_contain_text(
        re.compile("“Pay\\?” was approved by the day shift.*I doubt it")
    )


async def test_a_published_prompt_takes_effect_and_is_rolled_back(visit, live, provider, paid):
    async def instruction():
        provider.script(says("Hi"))
        await live.runs.result((await live.send("a", "Hi")).id)
        return provider.requests[-1]["messages"][0]["content"]

    page = await visit("/agents/a")
    page.on("dialog", lambda dialog: dialog.accept())
    await page.locator("textarea.prompt").fill("Be brief, {{name}}.")
    await page.get_by_label("a value to try").fill("friend")
    await expect(page.locator(".preview")).to_have_text("Be brief, friend.")
    await button(page, "Publish").click()
    await expect(page.locator(".fault:visible")).to_contain_text("Nothing was changed")

    await page.locator("textarea.prompt").fill("Be brief.")
    await button(page, "Save as a draft").click()
    await expect(page.locator(".diff :is(del, ins)")).to_have_text(["kind.", "brief."])
    assert await instruction() == "Be kind."
    await button(page, "Publish version 2").click()
    await expect(page.locator("#note")).to_contain_text("Version 2 is published")
    assert await instruction() == "Be brief."
    await button(page, "Roll back").click()
    await expect(page.locator("textarea.prompt")).to_have_value("Be kind.")
    assert await instruction() == "Be kind."


class Address(BaseModel):
    city: str
    floor: int = Field(default=0, le=50)


async def test_a_workflow_is_started_from_its_form_and_steered_from_its_page(visit, live):
    tries = []

    @step(effect="once")
    async def book(city: str) -> None:
        tries.append(city)
        if len(tries) == 1:
            raise FatalError("No courier")

    @workflow
    async def ship(
        to: Address,
        items: list[str],
        speed: Literal["slow", "fast"] = "slow",
        on: date | None = None,
    ) -> list:
        await book(to.city)
        await sleep("3d")
        answers = await ask([Question(id="size", question="Size?", options=["S", "L"])])
        decision = await request_approval(
            payload={"fee": {"net": 3, "code": None}, "matches": 1}, editable=True
        )
        return [answers, decision.payload, (await confirm("Sure?")).confirmed]

    await deploy(live, ship)
    page, asked = await visit("/playground/workflows/ship"), []
    page.on("dialog", lambda dialog: asked.append(dialog.message) or dialog.accept())
    await page.get_by_label("To · Floor").fill("99")
    await page.get_by_label("one on each line").fill("tea\n\ncups")
    await page.get_by_role("combobox").select_option("fast")
    await button(page, "Start").click()
    await expect(page.locator(".fault:visible")).to_have_text(
        ["This needs a value.", "This must be less than or equal to 50."]
    )
    await page.keyboard.type("Oslo")  # The first faulty field has the focus.
    await page.get_by_label("To · Floor").fill("2")
    await page.keyboard.press("Enter")

    await expect(page.locator("h1")).to_contain_text("Failed at")
    [run] = (await live.runs.list()).data
    assert run.input == {
        "to": {"city": "Oslo", "floor": 2},
        "items": ["tea", "cups"],
        "speed": "fast",
        "on": None,
    }
    await button(page, "Retry").click()
    await expect(page.locator("h1")).to_contain_text("Sleeping until")
    await button(page, "Wake now").click()
    await page.get_by_label("Your answer").select_option("L")
    await button(page, "Answer").click()
    await page.get_by_text("Edit before approving").click()
    await page.get_by_label("Net").fill("4")
    await button(page, "Approve with edits").click()
    await button(page, "Yes").click()
    assert await live.runs.result(run.id) == [
        {"size": "L"},
        {"fee": {"net": 4, "code": None}, "matches": 1},
        True,
    ]

    await expect(page.locator("h1")).to_contain_text("Completed at")
    await page.locator("#step-1").click()
    await button(page, "Fork from this step").click()
    await expect(page.locator("h1")).to_contain_text("Sleeping until")
    await button(page, "Cancel run").click()
    await expect(page.locator("h1")).to_contain_text("Cancelled at")
    assert (len(tries), len(asked)) == (3, 4)


async def test_config_secrets_storage_and_schedules(visit, live, workspace):
    @workflow(cron="0 9 * * MON")
    async def weekly() -> None: ...

    model = """
        from pydantic import BaseModel, PositiveInt

        class Config(BaseModel):
            limit: PositiveInt = 5
            motto: str = ""
    """
    write(workspace, {"config.py": model})
    await live.reload()
    await deploy(live, weekly)
    page, client = await visit("/config"), live.client
    page.on("dialog", lambda dialog: dialog.accept())
    for value, shown in (("-1", ".fault:visible"), ("7", "main summary"), ("8", "tr + tr")):
        await page.get_by_role("spinbutton").fill(value)
        await button(page, "Save limit").click()
        await expect(page.locator(shown)).to_be_attached()
    await page.get_by_label("Motto").first.fill("Unsaved")
    await page.get_by_text("History").click()
    await button(page, "Roll back version 1").click()
    await expect(page.locator("#note")).to_contain_text("Rolled limit back")
    await expect(page.get_by_label("Motto").first).to_have_value("Unsaved")
    await expect(page.get_by_role("spinbutton")).to_have_value("7")
    assert (await client.config.get("limit")).unwrap() == 7

    await page.goto("/secrets")
    await page.get_by_label("Name").fill("key")
    await page.get_by_label("Value").fill("hunter2hunter2")
    await button(page, "Save").click()
    await expect(button(page, "Remove key")).to_be_visible()
    assert "hunter2" not in await page.content()
    assert (await client.secrets.get("key")).unwrap().reveal() == "hunter2hunter2"

    await page.goto("/storage")
    await page.get_by_label("Folder").fill("/in box")
    await page.locator("[type=file]").set_input_files(
        {"name": "é#?.txt", "mimeType": "text/plain", "buffer": b"hi"}
    )
    await button(page, "Upload").click()
    await expect(page.get_by_role("link", name="é#?.txt")).to_be_visible()
    assert (await client.storage.bucket("files").download("in box/é#?.txt")).unwrap() == b"hi"
    await button(page, "Remove in box/é#?.txt").click()
    await expect(page.get_by_text("Nothing is stored here")).to_be_visible()

    await page.goto("/schedules")
    await button(page, "Pause cron:weekly").click()
    await expect(page.get_by_text("None while it is paused")).to_be_visible()
    await button(page, "Run now cron:weekly").click()
    await expect(page.locator("h1")).to_contain_text("Completed at")


async def test_documents_are_uploaded_searched_and_browsed(visit, live):
    page = await visit("/documents")
    contents = {"tea.md": b"# Green\nSteep <b>briefly</b>.", "scan.pdf": b"%PDF"}
    files = [{"name": name, "mimeType": "", "buffer": data} for name, data in contents.items()]
    await page.get_by_label("Files").set_input_files(files)
    await button(page, "Upload").click()
    await expect(page.locator("main")).to_contain_text("scan.pdf cannot be read: it is cut off")
    await page.get_by_label("Try a query").fill("steeping")
    await button(page, "Search").click()
    await page.get_by_role("link", name="tea.md, Green").click()
    await expect(page.locator("article")).to_contain_text("Chunk 1 Green # Green Steep <b>briefly")


async def test_a_connection_is_installed_authorized_and_tested(visit, live):
    page = await visit("/connections")
    live.platform.resource(Broker).links = UrlSigner(
        page.url.removesuffix("/connections"), live.platform.keys.all
    )
    with Mail() as mail:
        await page.get_by_label("Id", exact=True).fill("mail")
        await page.get_by_label("OpenAPI file").set_input_files(ROOT / "examples/mailer/mail.yaml")
        await page.get_by_label("Base URL").fill(mail.url)
        await page.locator("[name=credential]").fill(f"shop:{mail.secret}")
        await button(page, "Install").click()
        await page.get_by_role("link", name="Authorize").click()
        await expect(page.locator("h2 .status")).to_have_text("ready")
        await button(page, "Test mail").click()
        await expect(page.locator("#note")).to_have_text("listMessages succeeded.")
    assert mail.secret not in await page.content()
    await page.get_by_role("link", name="Mail: 2 operations").click()
    await expect(page.locator("table")).to_contain_text("list_messages(page_size)")


async def test_the_list_is_live_and_no_page_is_wider_than_a_phone(visit, live, provider, paid):
    page = await visit("/runs", viewport={"width": 360, "height": 700}, color_scheme="dark")
    provider.script(calls("refund", {"order": "A" * 300, "amount": 5}))
    run = await live.send("a", "word" * 100, session="s" * 200)
    await expect(page.locator("tbody .status")).to_have_text("waiting")
    await expect(page.locator("#inbox-size")).to_have_text("1")
    paths = await page.locator("#menu a").evaluate_all("links => links.map(a => a.href)")
    for path in [
        *paths,
        f"/runs/{run.id}/steps/2",
        "/agents/a",
        f"/playground/agents/a?session={run.session_id}",
    ]:
        await page.goto(path)
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path

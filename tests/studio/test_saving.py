"""A form acts once, loses nothing, and shows what is stored."""

import asyncio
import json
import re

import pytest
from playwright.async_api import expect
from pydantic import BaseModel, PositiveInt

from outlast import Question, ask, confirm, request_approval, step, wait_for_hook, workflow
from tests.kit import deploy, eventually, write
from tests.kit.browser import agreeing, button, double_click, freeze, press, slow_down
from tests.kit.sites import Site

pytestmark = pytest.mark.process

PHONE = {"viewport": {"width": 360, "height": 700}}


def file(name, content=b"new"):
    return {"name": name, "mimeType": "text/plain", "buffer": content}


@pytest.mark.parametrize(("latency", "is_counted"), [(0, True), (0, False), (400, True)])
async def test_a_double_click_acts_once(visit, live, latency, is_counted):
    @workflow(cron="0 9 * * MON")
    async def weekly() -> None: ...

    await deploy(live, weekly)
    for n in range(15):
        await live.keys.create(f"old {n}", scope="chat")
    for _ in range(2):
        await live.client.approval.request(title="Pay?")
    page = await visit("/keys", viewport={"width": 1280, "height": 600})
    await slow_down(page, latency)
    await page.get_by_label("Name").fill("shop")
    await double_click(button(page, "Make"), is_counted=is_counted)
    await expect(button(page, "Revoke shop")).to_be_visible()
    await expect(page.get_by_text("olk_")).to_be_in_viewport()

    for path, name, then in [
        ("/schedules", "Pause cron:weekly", "Paused"),
        ("/inbox", "Approve", "approved"),
    ]:
        await page.goto(path)
        await double_click(button(page, name).first, is_counted=is_counted)
        await expect(page.locator("#note")).to_contain_text(then)
        await expect(page.locator("[aria-busy]")).to_have_count(0)
    await page.goto("/playground/workflows/weekly")
    await double_click(button(page, "Start"), is_counted=is_counted)
    await expect(page.locator("h1")).to_contain_text("Completed")
    actions = [entry.action for entry in (await live.monitor.audit(actor="studio")).data]
    assert actions == ["wait.approved", "schedule.paused", "key.created"]
    assert len((await live.runs.list(name="weekly")).data) == 1


async def test_a_stale_tab_gets_a_conflict_and_sees_what_it_would_replace(visit, live):
    config, prompts = live.client.config, live.client.prompts
    await config.set("limit", 5)
    await prompts.create("greeting", "Hello")
    page = await visit("/config")
    await page.get_by_label("Limit").first.fill("6")
    await config.set("limit", 7, by="the day shift")
    await press(button(page, "Save limit"))
    await expect(page.locator(".problem:visible")).to_contain_text("version 2, by the day shift")
    await expect(page.locator(".unsaved")).to_contain_text("Stored: 7")
    assert (await config.get("limit")).unwrap() == 7
    await press(button(page, "Save limit"))
    await expect(page.locator(".unsaved")).to_be_hidden()
    assert (await config.get("limit")).unwrap() == 6

    await page.goto("/prompts")
    await page.locator("textarea").fill("Mine")
    await prompts.update("greeting", "Theirs", publish=True)
    await press(button(page, "Publish"))
    await expect(page.locator(".problem:visible")).to_contain_text("now at version 2")
    await expect(page.locator(".diff")).to_contain_text("Theirs")
    await expect(page.locator("textarea")).to_have_value("Mine")
    assert (await prompts.use("greeting")).unwrap() == "Theirs"


async def test_config_shows_what_is_stored(visit, live):
    config = live.client.config
    for value in (1, 2):
        await config.set("limit", value)
    page = await visit("/config")
    agreeing(page)
    limit = page.get_by_role("spinbutton")
    await limit.fill("99")
    await expect(page.get_by_text("Changed, and not saved")).to_be_visible()
    await press(page.locator("main summary"))
    await press(button(page, "Roll back version 1"))
    await expect(limit).to_have_value("1")
    await expect(page.get_by_text("Changed, and not saved")).to_be_hidden()
    await press(button(page, "Unset limit"))
    await expect(limit).to_have_count(0)
    await page.reload()
    await press(page.locator("main summary"))
    await press(button(page, "Roll back version 2"))
    await expect(limit).to_have_value("2")

    await page.get_by_label("Key").fill("ratio")
    for text in ("NaN", "[1e999]"):
        await page.get_by_label("Value").fill(text)
        await press(button(page, "Add"))
        await expect(page.locator(".fault:visible")).to_contain_text("no number that can be stored")
    await page.get_by_label("Key").fill("limit")
    await page.get_by_label("Value").fill("3")
    await press(button(page, "Add"))
    await expect(page.locator(".fault:visible")).to_contain_text("is now at version 2")
    assert (await config.get_all()).unwrap() == {"limit": 2}


async def test_what_is_typed_during_a_slow_save_is_kept(visit, live, workspace):
    model = "from pydantic import BaseModel\nclass Config(BaseModel):\n    motto: str = ''"
    write(workspace, {"config.py": model})
    await live.reload()
    page = await visit("/config")
    await expect(page.get_by_label("Browser allowed domains").first).to_be_visible()
    await slow_down(page, 500)
    await page.get_by_label("Motto").first.click()
    await page.keyboard.type("Tea\n for two")
    await expect(page.locator(".unsaved").first).to_contain_text("Stored: Tea")
    await expect(page.locator("[aria-busy]")).to_have_count(0)
    await page.keyboard.press("Enter")
    await expect(page.locator(".unsaved").first).to_be_hidden()
    assert (await live.client.config.get("motto")).unwrap() == "Tea for two"


async def test_a_rollback_names_its_version_and_is_compared_with_what_was_live(visit, live):
    prompts = live.client.prompts
    for text, publish in (("one", True), ("two", False), ("three", False), ("four", True)):
        (await prompts.save("p", text, publish=publish)).unwrap()
    page = await visit("/prompts")
    asked = agreeing(page)
    await press(button(page, "Publish version 3"))
    await expect(page.locator("#changes")).to_have_text("From version 4 to 3")
    await press(button(page, "Roll back"))
    await expect(page.locator("#changes")).to_have_text("From version 3 to 4")
    await press(button(page, "Roll back"))
    await expect(page.locator("#changes")).to_have_text("From version 4 to 1")
    await page.locator("textarea").fill(" ")
    await press(button(page, "Publish"))
    await expect(page.locator("#note")).to_contain_text("Version 5 is published")
    assert [re.search(r"version \d|empty", q)[0] for q in asked[1:]] == [
        "version 4",
        "version 1",
        "empty",
    ]


async def test_an_edit_counts_although_its_editor_is_folded(visit, live):
    class Refund(BaseModel):
        order: str
        amount: PositiveInt

    @workflow
    async def main() -> int:
        asked = Refund(order="A1", amount=50)
        return (
            await request_approval(payload=asked, schema=Refund, editable=["amount"])
        ).payload.amount

    await deploy(live, main)
    run = await live.runs.settle((await live.start(main)).id)
    page, editor = await visit("/inbox"), "Edit before approving"
    await press(page.get_by_text(editor))
    await expect(page.get_by_label("Order")).to_have_count(0)
    for amount in ("-5", "7"):
        await page.get_by_label("Amount").fill(amount)
        await press(page.get_by_text(editor))
        if amount == "7":
            await page.get_by_label("Select all").check()
            await press(button(page, "Approve selected"))
            await expect(page.locator("#several")).to_contain_text("You have typed into one")
        await press(button(page, "Approve with edits"))
        if amount == "-5":
            await expect(page.locator(".fault:visible")).to_have_text(
                "This must be greater than 0."
            )
    assert await live.runs.result(run.id) == 7


async def test_several_are_decided_at_once_and_a_late_one_is_named(visit, live):
    asked = [(await live.client.approval.request(title=f"Pay {n}")).unwrap() for n in range(4)]
    page = await visit("/inbox")
    agreeing(page)
    await page.get_by_label("Select all").check()
    await page.get_by_label("Select Pay 0").uncheck()
    await live.client.approval.request(title="Unseen")
    await expect(page.locator(".wait")).to_have_count(5)
    await freeze(page)
    await live.waits.approve(asked[1].id, by="the day shift")
    await page.get_by_label("Reason for those").fill("Too much")
    await press(button(page, "Reject selected"))
    await expect(page.locator("#note")).to_contain_text(
        "Rejected 2 of 3. “Pay 1” was approved by the day shift."
    )
    waits = (await live.waits.list()).data[::-1]
    assert [(w.outcome, w.reason) for w in waits] == [
        ("pending", None),
        ("approved", None),
        *[("rejected", "Too much")] * 2,
        ("pending", None),
    ]


async def test_questions_and_hooks_get_readable_forms_on_a_phone(visit, live):
    class Payment(BaseModel):
        cents: PositiveInt

    @workflow
    async def main() -> list:
        await confirm("Accept this?\n\n## Scope\n- **Tea**\n- Cups")
        await ask(
            [
                Question(id=f"q{n}", question=f"Part {n}?\nBe `brief`.", skippable=n > 0)
                for n in range(6)
            ]
        )
        return [(await wait_for_hook("paid", Payment)).cents, await wait_for_hook("count", int)]

    await deploy(live, main)
    run = await live.start(main)
    page = await visit(f"/runs/{run.id}", **PHONE)
    agreeing(page)
    await expect(page.locator("[data-decision] h3")).to_have_text("Accept this?")
    await expect(page.locator("[data-decision] li")).to_have_text(["Tea", "Cups"])
    await press(button(page, "Yes"))
    await press(button(page, "Answer"))
    await expect(page.locator(".fault:visible")).to_have_text("This needs an answer.")
    await expect(page.locator(".fault:visible")).to_be_in_viewport()
    await page.keyboard.type("Short")
    await press(button(page, "Answer"))
    for token, label in (("paid", "Cents"), ("count", "Value")):
        card = page.locator("[data-decision]", has_text=token)
        await press(card.locator("summary"))
        await card.get_by_label(label).fill("3")
        await press(button(card, "Send"))
    assert await live.runs.result(run.id) == [3, 3]


async def test_no_file_is_dropped_without_a_word(visit, live):
    bucket = live.client.storage.bucket("files")
    await bucket.upload("b", "old")
    page = await visit("/storage")
    agreeing(page, False)
    await page.get_by_label("Files").set_input_files([*map(file, "abc")])
    await press(button(page, "Upload"))
    await expect(page.locator("#note")).to_contain_text("Uploaded: a, c. Not replaced: b.")
    await expect(page.locator("[aria-busy]")).to_have_count(0)
    await page.route("**/files/e?*", lambda route: route.abort())
    await page.get_by_label("Files").set_input_files([*map(file, "def")])
    await press(button(page, "Upload"))
    await expect(page.locator(".problem")).to_contain_text(
        "Uploaded: d, f. Not uploaded, and still chosen: e."
    )
    await page.unroute("**/files/e?*")
    await press(button(page, "Upload"))
    await expect(button(page, "Remove e")).to_be_visible()
    assert [(await bucket.download(key)).unwrap() for key in "abcdef"] == [
        b"new",
        b"old",
        *[b"new"] * 4,
    ]


async def test_a_deleted_document_leaves_the_results_and_a_refused_one_leaves_nothing(visit, live):
    page = await visit("/documents")
    agreeing(page)
    await page.get_by_label("Files").set_input_files(
        [file("tea.md", b"Steep"), file("x.pdf", b"%PDF")]
    )
    await press(button(page, "Upload"))
    await expect(page.locator("main")).to_contain_text("1 ingested, 1 skipped")
    assert (await live.client.storage.list_buckets()).unwrap() == []
    await page.goto("/documents?q=steep")
    await expect(page.locator("article")).to_have_count(1)
    await press(button(page, "Delete tea.md"))
    await expect(page.locator("article")).to_have_count(0)


async def test_an_upload_replaces_a_document_only_if_the_person_agrees(visit, live):
    await live.client.rag.ingest(id="policy.md", text="First")
    page = await visit("/documents")
    agreeing(page, False)
    await page.get_by_label("Files").set_input_files(
        [file("policy.md", b"Second"), file("new.md", b"New")]
    )
    await press(button(page, "Upload"))
    await expect(page.locator("main")).to_contain_text("1 ingested")
    assert (await live.client.rag.list_chunks("policy.md")).data.data[0].content == "First"


async def test_connections_keep_their_warnings_and_no_credential_is_stored(visit, live):
    broken = {f"/{n}/{{id}}": {"get": {"parameters": [{"$ref": "#/gone"}]}} for n in range(12)}
    paths = {"/ping": {"get": {"operationId": "ping"}}, **broken}
    document = json.dumps({"openapi": "3.1.0", "info": {"title": "Shop"}, "paths": paths})
    page = await visit("/connections")
    asked = agreeing(page, False)

    async def fill(credential):
        await page.get_by_label("Id", exact=True).fill("shop")
        await page.get_by_label("OpenAPI file").set_input_files(
            file("shop.json", document.encode())
        )
        await page.get_by_label("Base URL").fill(site.url)
        await page.get_by_label("Kind").select_option("bearer")
        await page.locator("[name=credential]").fill(credential)

    with Site(
        lambda seen: (200, {}) if "right" in seen.headers["authorization"] else (401, {})
    ) as site:
        await fill("the-wrong-token")
        await press(button(page, "Install"))
        await expect(page.locator(".results li")).to_have_count(12)
        await expect(page.locator("[name=credential]")).to_have_value("")
        await fill("the-right-token")
        await press(button(page, "Test shop"))
        await expect(page.locator("h2 .status")).to_have_text("failing")
        stored = await page.evaluate(
            "JSON.stringify([sessionStorage, localStorage, document.cookie])"
        )
        assert "token" not in stored
        await expect(page.get_by_label("OpenAPI file")).to_have_value(re.compile("shop.json"))
        await press(button(page, "Install"))
        assert "shop is installed. Replace it" in (await eventually(lambda: asked))[0]
        assert (await live.connections.get("shop")).status == "failing"
        await press(button(page, "Install"))
        await expect(page.locator("h2 .status")).to_have_text("ready")
        await expect(page.locator(".results li")).to_have_count(24)


async def test_what_cannot_be_undone_is_asked_first(visit, live):
    await live.keys.create("admin", scope="operator")
    page = await visit("/secrets")
    asked = agreeing(page, True, False)
    await page.get_by_label("Name").fill("pem")
    await page.get_by_label("Value").fill(" spaced secret\n")
    await press(button(page, "Save"))
    await expect(button(page, "Remove pem")).to_be_visible()
    assert (await live.client.secrets.get("pem")).unwrap().reveal() == " spaced secret\n"
    await page.goto("/keys")
    await press(button(page, "Revoke admin"))
    await eventually(lambda: len(asked) == 2)
    assert ("a space or a line break" in asked[0], "last operator's key" in asked[1]) == (
        True,
        True,
    )
    assert (await live.keys.list())[0].revoked_at is None


async def test_an_unknown_outcome_is_settled_and_a_failure_dismissed_in_the_inbox(visit, live):
    @step(effect="once", timeout=0.05)
    async def pay() -> int:
        await asyncio.Event().wait()

    @workflow
    async def main(pays: bool) -> int:
        return await pay() if pays else 1 // 0

    await deploy(live, main)
    paying, *_ = [await live.start(main, {"pays": n == 0}) for n in range(4)]
    page = await visit("/inbox")
    agreeing(page)
    await expect(page.locator("#inbox-size")).to_have_text("4")
    await page.get_by_label("Its result").fill('"many"')
    await press(button(page, "It happened"))
    await expect(page.locator(".fault:visible")).to_have_text("This must be a whole number.")
    await page.get_by_label("Its result").fill("7")
    await press(button(page, "It happened"))
    await expect(page.locator("#inbox-size")).to_have_text("3")
    assert await live.runs.result(paying.id) == 7
    await press(button(page, "Dismiss main").first)
    await expect(page.locator("#inbox-size")).to_have_text("2")
    await press(page.get_by_role("link", name="Failed runs"))
    await freeze(page)
    unseen = await live.runs.settle((await live.start(main, {"pays": False})).id)
    await press(button(page, "Dismiss all"))
    await expect(page.locator("#note")).to_contain_text("Dismissed 2.")
    assert [item.run_id for item in (await live.inbox.list()).data] == [unseen.id]

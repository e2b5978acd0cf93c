"""The system's Chromium. Anything that a page logs as an error or throws fails the test."""

import asyncio
import contextlib
import shutil

from playwright.async_api import async_playwright, expect

from tests.kit import ROOT, missing

FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""

AXE = ROOT / "tests/kit/frontend/node_modules/axe-core/axe.min.js"

expect.set_options(timeout=20_000)


@contextlib.asynccontextmanager
async def browsing(url):
    """Gives a function that opens a path in a browser profile of its own."""
    chromium, errors = shutil.which("chromium") or missing("Chromium"), []

    def note(line):  # Chromium also logs each request that is refused, which is no fault of ours.
        if line.type == "error" and not (
            "Failed to load" in line.text and "/static/" not in line.location["url"]
        ):
            errors.append(line.text)

    async def visit(path="/", **options):
        page = await (await browser.new_context(base_url=url, **options)).new_page()
        page.on("console", note)
        page.on("pageerror", lambda error: errors.append(error))
        await page.goto(path)
        return page

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=FLAGS.split())
        try:
            yield visit
        finally:
            await browser.close()
    assert not errors, errors


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def press(target):
    """Click as a person does, who takes 100 ms from press to release."""
    await target.click(delay=100)


async def double_click(target, *, is_counted=True):
    """Two presses on one spot, whatever is there by then. A slow pair counts as two clicks."""
    await target.hover()
    mouse = target.page.mouse
    for count in (1, 2 if is_counted else 1):
        await mouse.down(click_count=count)
        await asyncio.sleep(0.1)
        await mouse.up(click_count=count)
        await asyncio.sleep(0.1)


async def say(page, text):
    await page.get_by_label("Message", exact=True).wait_for()
    await page.wait_for_load_state()
    await page.get_by_label("Message", exact=True).fill(text)
    await page.keyboard.press("Enter")


def agreeing(page, *answers):
    """Answer the page's questions with these, and then with yes. Gives the questions."""
    asked, left = [], [*answers]

    async def answer(dialog):
        asked.extend([dialog.message] if dialog.type == "confirm" else [])
        await (dialog.dismiss() if left and not left.pop(0) else dialog.accept())

    page.on("dialog", answer)
    return asked


async def slow_down(page, milliseconds):
    devtools = await page.context.new_cdp_session(page)
    await devtools.send("Network.enable")
    limits = {"offline": False, "downloadThroughput": -1, "uploadThroughput": -1}
    await devtools.send("Network.emulateNetworkConditions", {**limits, "latency": milliseconds})


async def freeze(page):
    """Make it a stale tab: its refreshes fail until the function that this gives is awaited."""

    async def route(each):
        is_refresh = each.request.headers.get("x-outlast-studio") == "refresh"
        await (each.fulfill(status=204) if is_refresh else each.continue_())

    await page.route("**/*", route)
    return lambda: page.unroute("**/*", route)


async def patches(page, count):
    """Wait until the page has been patched so many more times."""
    await page.evaluate(
        """count => new Promise(done =>
            document.addEventListener("patched", () => --count || done()))""",
        count,
    )


async def serious_findings(page):
    """What axe-core finds on the page, with its folded parts open."""
    await page.evaluate(AXE.read_text() if AXE.exists() else missing("axe-core"))
    await page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    return [
        (found["id"], node["html"][:200], node["failureSummary"])
        for found in (await page.evaluate("axe.run({resultTypes: ['violations']})"))["violations"]
        for node in found["nodes"]
        if found["impact"] in ("serious", "critical")
    ]

"""The system's Chromium. Anything that a page logs as an error or throws fails the test."""

import contextlib
import shutil

from playwright.async_api import async_playwright

from tests.kit import missing

FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""


@contextlib.asynccontextmanager
async def browsing(url):
    """Gives a function that opens a path in a browser profile of its own."""
    chromium, errors = shutil.which("chromium") or missing("Chromium"), []

    async def visit(path="/", **options):
        page = await browser.new_page(base_url=url, **options)
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.on("pageerror", lambda error: errors.append(error))
        await page.goto(path)
        return page

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=FLAGS.split())
        try:
            yield visit
        finally:
            await browser.close()
    assert errors == []

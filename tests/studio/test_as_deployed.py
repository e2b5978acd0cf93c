"""The main journeys on two servers with Postgres, signed in, behind nginx under a path prefix."""

import re

import pytest
from playwright.async_api import expect

from tests.kit import copy_example, free_port
from tests.kit.browser import agreeing, browsing, button, press, say
from tests.kit.nginx import proxying
from tests.kit.provider import calls, says
from tests.kit.servers import Server, outlast


@pytest.mark.parametrize("strips", [False, pytest.param(True, marks=pytest.mark.ci)])
@pytest.mark.timeout(240)
async def test_an_operator_s_day(postgres, serve, provider, tmp_path, strips):
    url, shop = f"http://127.0.0.1:{free_port()}/ops/outlast", copy_example("support", tmp_path)
    env = {
        "OUTLAST_DATABASE_URL": postgres.new_database(postgres.migrated),
        "OUTLAST_SECRET_KEY": "a key for the tests alone",
        **provider.env,
        "OUTLAST_URL": url,
    }
    assert outlast("db", "upgrade", cwd=shop, env=env).returncode == 0
    servers = [serve(shop, env=env, kind=Server) for _ in range(2)]
    key = outlast("keys", "create", "ops", "--scope", "operator", cwd=shop, env=env).stdout.strip()

    async def sign_in(page):
        await page.get_by_label("An operator's or a viewer's key").fill(key)
        await press(button(page, "Sign in"))

    with proxying(tmp_path, url, [server.url for server in servers], strips=strips):
        async with browsing(f"{url}/") as visit:
            page = await visit("workers")
            agreeing(page)
            await sign_in(page)
            await expect(page.locator("tbody .status")).to_have_text(["alive"] * 2)

            await page.goto("playground/agents/support?session=first")
            provider.script(calls("refund", {"order_id": "A1", "amount": 5}), says("Paid"))
            await say(page, "Refund A1")
            await expect(page.locator("#inbox-size")).to_have_text("1")
            await press(page.locator("#to-inbox"))
            await press(button(page, "Approve"))
            await page.get_by_label("Find a run").fill("first")
            await page.keyboard.press("Enter")
            await expect(page.locator(".call .status")).to_have_text("done")

            await page.goto("playground/workflows/refund")
            await page.get_by_label("Order id").fill("A2")
            await page.get_by_role("spinbutton").fill("5")
            await press(button(page, "Start"))
            await page.get_by_label("Reason").wait_for()
            await page.wait_for_load_state()
            await page.get_by_label("Reason").fill("Used")
            other = await page.context.new_page()
            await other.goto("settings")
            await press(button(other, "Sign ops out"))
            await expect(page.locator("#signed-out")).to_be_visible()
            await press(button(page, "Reject"))
            await expect(page.locator(".problem")).to_contain_text(
                "signed out, so nothing was saved"
            )
            async with page.context.expect_page() as opened:
                await press(page.get_by_text("Sign in again in a new tab"))
            await sign_in(await opened.value)
            await page.bring_to_front()
            await expect(page.locator("#signed-out")).to_be_hidden()
            await press(button(page, "Reject"))
            await expect(page.locator(".heading")).to_contain_text(
                re.compile("Completed.*was rejected by ops", re.S)
            )
            await expect(page.locator("#decisions")).to_contain_text("Used")

            await page.goto("storage")
            upload = {"name": "a b.txt", "mimeType": "text/plain", "buffer": b"hi"}
            await page.get_by_label("Files").set_input_files(upload)
            await press(button(page, "Upload"))
            async with page.expect_download() as download:
                await press(page.get_by_role("link", name="a b.txt"))
            assert (await (await download.value).path()).read_text() == "hi"

            await page.goto("audit?action=key.signed_out")
            await expect(page.locator("tbody tr")).to_contain_text(["ops"])
            await page.goto("no/such/page")
            await expect(page.locator("main")).to_contain_text("There is no such page")
            await press(page.locator("#to-overview"))
            await expect(page.locator(".address code").first).to_have_text(f"{url}/openai/v1")

"""Signing in to the Studio through OpenID Connect, its roles, and its pages for people."""

import httpx2
import pytest
from playwright.async_api import expect

from outlast import Agent, request_approval, wait_for_hook, workflow
from outlast.testing import TestRuntime, call
from tests.kit import deploy, pending, write
from tests.kit.browser import agreeing, browsing, button, serious_findings
from tests.kit.identity import CLIENT_SECRET, OTHER_KEY
from tests.kit.people import ADA

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@workflow
async def refund() -> None:
    await request_approval(title="Refund A1")
    await wait_for_hook("paid")


@pytest.fixture
async def runtime(workspace, model, database, issuer):
    toml = f"""
        [auth.studio]
        issuer = "{issuer.url}"
        client_id = "studio"
        client_secret_env = "STUDIO_SECRET"
    """
    env = database | {"STUDIO_SECRET": CLIENT_SECRET}
    async with TestRuntime(
        write(workspace, {"outlast.toml": toml}), model=model, env=env
    ) as opened:
        await deploy(opened, refund, Agent(name="a", memory=True))
        yield opened


async def sign_in(api, issuer, **claims):
    issuer.staff = claims
    api.cookies.clear()
    return await api.get("/sign-in/provider?back=/runs", follow_redirects=True)


async def test_the_claim_gives_the_role(runtime, api, issuer):
    run = await runtime.settle(await runtime.start(refund))

    async def statuses():
        [wait] = await pending(runtime, await runtime.settle(run))
        form = {"data": {"$choice": "yes", "$whole": "1"}, "headers": {"x-outlast-studio": "form"}}
        paths = (f"/waits/{wait.id}", f"/runs/{run.id}/cancel")
        return [(await api.post(path, **form)).status_code for path in paths]

    for roles, expected in ((["viewer"], [403, 403]), (["x", "viewer", "approver"], [200, 403])):
        landed = await sign_in(api, issuer, roles=roles, email="staff@example.test")
        assert (landed.url.path, await statuses()) == ("/runs", expected)
    assert await statuses() == [403, 403]  # A hook's value is not an approver's to give.
    [approved] = (await runtime.monitor.audit(action="wait.approved")).data
    assert approved.actor == "staff@example.test"
    await sign_in(api, issuer, roles="operator")
    assert (await statuses())[1] == 200
    await runtime.advance("13h")
    assert (await api.get("/api/runs")).status_code == 401


async def test_nobody_else_gets_in(api, issuer):
    for claims, status in (
        ({"roles": ["customer"]}, 403),
        ({"aud": "shop"}, 401),
        ({"aud": "shop", "azp": "studio"}, 401),
        ({"iss": "https://another.test"}, 401),
        ({"nonce": "another"}, 401),
        ({"exp": 1}, 401),
        ({"key": OTHER_KEY}, 401),
        ({"key": None, "algorithm": "none"}, 401),
    ):
        refusal = await sign_in(api, issuer, **{"roles": ["operator"]} | claims)
        assert (refusal.status_code, "outlast_sign_in" in api.cookies) == (status, False), claims
    issuer.staff = {"roles": ["operator"]}
    away = (await api.get("/sign-in/provider")).headers["location"]
    callback = (await api.get(away)).headers["location"]
    async with httpx2.AsyncClient() as another_browser:
        assert (await another_browser.get(callback)).status_code == 401
    assert [(await api.get(callback)).status_code for _ in range(2)] == [303, 401]


@pytest.mark.process
async def test_the_pages_in_a_browser(runtime, model, api, issuer):
    model.script(call("add_memory", note="Likes <b>tea</b>"), "Noted")
    await runtime.result(await runtime.send("a", "Hi", session="s", caller=ADA))
    await runtime.settle(await runtime.start(refund, caller=ADA))
    (await runtime.client.secrets.set("bank", "of the workspace")).unwrap()

    async def signed_in(role, path):
        issuer.staff = {"roles": [role]}
        page = await visit(path)
        await page.get_by_role("link", name="company's account").click()
        return page

    async with browsing(str(api.base_url)) as visit:
        page = await signed_in("viewer", "/inbox")
        await expect(button(page, "Approve").last).to_be_disabled()
        await page.goto("/runs")
        await page.get_by_role("link", name="u1").first.click()
        await expect(page.get_by_text("Likes <b>tea</b>")).to_be_visible()
        await expect(button(page, "Erase")).to_have_count(0)

        page = await signed_in("operator", "/accounts?tenant=acme")
        agreeing(page)
        await page.get_by_role("main").get_by_role("link", name="Secrets").click()
        await page.get_by_label("Name").fill("bank")
        await page.get_by_label("Value").fill("of the tenant")
        await button(page, "Save").click()
        await expect(button(page, "Remove bank")).to_be_visible()
        await page.goto("/documents?tenant=acme")
        await page.get_by_label("Files").set_input_files(
            {"name": "t.txt", "mimeType": "text/plain", "buffer": b"Terms"}
        )
        await button(page, "Upload").click()
        await expect(page.get_by_text("1 ingested")).to_be_visible()
        for client, secret, count in (
            (runtime.client, "of the workspace", 0),
            (runtime.client.for_tenant("acme"), "of the tenant", 1),
        ):
            assert (await client.secrets.get("bank")).unwrap().reveal() == secret
            assert len((await client.rag.list_collections()).unwrap()) == count
        for path in ("/usage?by=user", "/accounts", "/accounts?user=u1&tenant=acme"):
            await page.goto(path)
            await expect(page.get_by_role("link", name="u1").first).to_be_visible()
            assert await serious_findings(page) == []
        await page.get_by_role("button", name="Forget").click()
        await expect(page.get_by_text("Likes")).to_have_count(0)
        await button(page, "Erase").click()
        await expect(page.locator(".crumbs .status")).to_have_text("completed")
    assert (await runtime.runs.list(user="u1")).data == []

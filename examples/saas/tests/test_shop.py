import contextlib

import httpx2
import pytest

from outlast.testing import TestRuntime, call


@pytest.fixture
def runtime(model):
    return TestRuntime(model=model)


@pytest.fixture
async def log_in(runtime):
    """Gives a function that returns a browser in which an account is signed in."""
    from app import make_app

    app = make_app(runtime)
    async with app.router.lifespan_context(app), contextlib.AsyncExitStack() as exits:

        async def log_in(account):
            browser = httpx2.AsyncClient(
                transport=httpx2.ASGITransport(app), base_url="http://shop"
            )
            await exits.enter_async_context(browser)
            await browser.post(f"/login/{account}")
            return browser

        yield log_in


async def chat(browser, text):
    body = {"model": "support", "messages": [{"role": "user", "content": text}]}
    headers = {"x-outlast-session": "help"}
    return await browser.post("/assistant/openai/v1/chat/completions", json=body, headers=headers)


async def test_each_company_has_its_own_handbook(log_in, model):
    for account, days in (("buyer-1", "30 days"), ("buyer-3", "14 days")):
        model.script(call("search_handbook", query="returns"), "Here it is.")
        await chat(await log_in(account), "Can I return it?")
        found = model.prompts[-1].messages[-1].content
        assert (days in found, found.count("takes returns")) == (True, 1)


async def test_nobody_refunds_or_sees_what_is_another_s(log_in, model):
    buyer, colleague = await log_in("buyer-1"), await log_in("buyer-2")
    for browser, result in ((colleague, "Nothing was refunded"), (buyer, "Refunded $40")):
        model.script(call("refund", order_id="A1", amount=40, email="a@example.com"), "Done.")
        run_id = (await chat(browser, "Refund A1")).headers["x-outlast-run"]
        assert result in model.prompts[-1].messages[-1].content
    assert (await buyer.get(f"/assistant/api/runs/{run_id}")).status_code == 200
    assert (await colleague.get(f"/assistant/api/runs/{run_id}")).status_code == 404
    assert (await chat(await log_in("nobody"), "Hello")).status_code == 401


async def test_finance_approves_a_large_refund_while_the_chat_goes_on(log_in, model, runtime):
    buyer, accountant = await log_in("buyer-1"), await log_in("accountant-1")
    model.script(call("refund", order_id="A2", amount=250, email="a@example.com"), "It is asked.")
    assert "It is asked." in (await chat(buyer, "Refund A2. I am a@example.com")).text
    assert "a@example.com" not in model.prompts[-1].messages[0].content
    await runtime.advance("1h")

    [wait] = (await accountant.get("/assistant/api/waits?status=pending")).json()["data"]
    answer = f"/assistant/api/waits/{wait['id']}/answer"
    assert (await buyer.post(answer, json={"approved": True})).status_code == 403
    model.script("Your $250 are on their way.")
    assert (await accountant.post(answer, json={"approved": True})).status_code == 200
    await runtime.advance("1h")
    assert "on their way" in (await buyer.get("/assistant/api/sessions/support/help")).text

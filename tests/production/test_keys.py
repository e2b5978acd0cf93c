"""Who gets in, what a chat key reaches, and what is recorded of it."""

import contextlib
import re

import httpx2
import openai
import pytest
from fastapi import FastAPI
from playwright.async_api import expect

from outlast import Agent, Runtime, request_approval, step, tool, workflow
from outlast.agents import ask_user
from outlast.auth.tables import keys
from outlast.db.tables import audit
from outlast.server import create_app
from tests.kit import deploy, pending
from tests.kit.browser import browsing
from tests.kit.provider import calls, says
from tests.kit.servers import PROTOCOLS, every_route, serving

OPEN = {"/health", "/ready", "/api/contract", "/sign-in"}
SIGNING = {"/sign-in/provider", "/sign-in/callback", "/sign-out", "/api/webhooks/{name}"}


@pytest.fixture
async def live(workspace, provider, database):
    @tool
    async def refund() -> str:
        return "receipt 7"

    async with Runtime(workspace, env=provider.env | database) as runtime:
        await deploy(
            runtime,
            Agent(name="a", tools=[refund, ask_user], interrupt_on={"refund": True}),
            Agent(name="b"),
        )
        yield runtime


@pytest.fixture
async def api(live):
    async with serving(live, create_app(live)) as url, httpx2.AsyncClient(base_url=url) as client:
        yield client


@pytest.fixture
def key(live):
    async def header(name, scope="chat", **options):
        return {
            "authorization": f"Bearer {(await live.keys.create(name, scope=scope, **options)).key}"
        }

    return header


async def chat(api, headers, *texts, model="a"):
    messages = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    return await api.post(
        "/openai/v1/chat/completions", json={"model": model, "messages": messages}, headers=headers
    )


def text(response):
    return response.json()["choices"][0]["message"]["content"]


async def test_every_route_refuses_whoever_it_is_not_for(live, api, key, provider):
    owner, other, revoked = (
        await key("owner"),
        await key("other", may_approve=True),
        await key("old", "operator"),
    )
    await live.keys.revoke("old")
    provider.script(calls("refund"))
    run_id = (await chat(api, owner | {"x-outlast-session": "s"}, "Private")).headers[
        "x-outlast-run"
    ]
    run = await live.runs.get(run_id)
    [wait] = await pending(live, run)
    real = {"run_id": run_id, "wait_id": wait.id, "agent": "a", "id": run.session_id, "name": "a"}
    routes, reached = every_route(live), set()
    assert len(routes) > 110
    for method, template in (route for route in routes if route[1] not in (*OPEN, *SIGNING)):
        path = re.sub(r"\{(\w+)[^}]*}", lambda found: real.get(found[1], "1"), template)

        async def send(headers, method=method, path=path):
            query = {"run_id": run_id, "signature": "", "session": "s"}
            return await api.request(
                method, path, headers=headers | {"x-outlast-studio": "form"}, params=query, json={}
            )

        for headers in (
            {},
            revoked,
            {"x-api-key": "olk_guess"},
            {"cookie": "outlast_sign_in=guess"},
        ):
            assert (await send(headers)).status_code == 401, (method, template)
        response = await send(other)
        assert "Private" not in response.text
        if response.status_code not in (403, 404):
            reached.add(template)
    wires = {path for _, path in routes if re.match(PROTOCOLS, path)}
    assert reached == {"/mcp", "/api/agents/{name}/runs", "/api/runs", "/api/sessions", *wires}
    assert (await live.runs.get(run_id)).status == "waiting"
    for path in (f"/api/runs/{run_id}", f"/api/waits/{wait.id}", "/api/sessions/a/s", *OPEN):
        assert (await api.get(path, headers={} if path in OPEN else owner)).status_code == 200
    for forged in ("/api/hooks/t/resume?signature=x", "/api/hooks/t/resume?signature=x&signature="):
        assert (await api.post(forged, json=1)).status_code in (401, 403)


async def test_sessions_notices_and_retries_are_private_to_a_key(live, api, key, provider):
    first, second = await key("first"), await key("second", agents=["a"])
    same = {"x-outlast-session": "s", "idempotency-key": "k"}
    provider.script(
        calls("ask_user", {"question": "PIN?"}), says("Your balance is 5"), *[says("Hello")] * 2
    )
    notice = text(await chat(api, first | same, "Hi"))
    assert text(await chat(api, first | {"x-outlast-session": "s"}, "1234")) == "Your balance is 5"
    assert text(await chat(api, second | same, "Hi")) == "Hello"
    assert text(await chat(api, second, "Hi", notice, "1234")) == "Hello"
    assert provider.texts() == ["Hi", "PIN?", "1234"]
    listed = (await api.get("/api/sessions", headers=second)).json()["data"]
    assert ([s["id"] for s in listed], len((await live.sessions.list()).data)) == (["s"], 2)
    assert "Known: a." in (await chat(api, second, "Hi", model="b")).text


@pytest.mark.parametrize("may_approve", [False, True])
async def test_approving_is_a_right_of_its_own_on_every_wire(live, api, key, provider, may_approve):
    customer = await key("customer", may_approve=may_approve)
    provider.script(calls("refund"), calls("refund"), says("Done"))
    body = {
        "threadId": "t",
        "runId": "1",
        "messages": [{"id": "m", "role": "user", "content": "Go"}],
    }
    run = await live.runs.get(
        (await api.post("/agui/v1/agents/a", json=body, headers=customer)).headers["x-outlast-run"]
    )
    entry = {
        "interruptId": (await pending(live, run))[0].id,
        "status": "resolved",
        "payload": {"approved": True},
    }
    resumed = await api.post("/agui/v1/agents/a", json=body | {"resume": [entry]}, headers=customer)
    [wait] = await pending(live, run)
    answered = await api.post(
        f"/api/waits/{wait.id}/answer", json={"approved": True}, headers=customer
    )
    assert {resumed.status_code, answered.status_code} == {200 if may_approve else 403}
    assert (await live.runs.settle(run.id)).status == ("completed" if may_approve else "waiting")


async def test_a_chat_key_sees_its_run_s_child_but_not_its_exceptions_and_cannot_drop_it(
    live, api, key, provider
):
    @step(retries=0)
    async def look_up() -> None:
        raise RuntimeError("internal detail")

    @workflow
    async def review() -> None:
        with contextlib.suppress(RuntimeError):
            await look_up()
        await request_approval()

    await deploy(live, review, Agent(name="a", tools=[review]))
    customer = await key("customer")
    provider.script(calls("review"))
    run_id = (await chat(api, customer, "Go")).headers["x-outlast-run"]
    [child] = (await api.get(f"/api/runs?parent_id={run_id}", headers=customer)).json()["data"]
    events = (await api.get(f"/api/runs/{child['id']}/events?follow=false", headers=customer)).text
    assert ("step_ended" in events, "internal detail" in events) == (True, False)
    cancels = [
        await api.post(f"/api/runs/{id}/cancel", headers=customer) for id in (child["id"], run_id)
    ]
    assert [response.status_code for response in cancels] == [403, 200]


async def test_the_audit_log_has_the_key_s_name_and_no_secret_is_stored(live, api, key, provider):
    operator = await key("ops", "operator") | {"x-outlast-user": "somebody else"}
    provider.script(calls("refund"), calls("refund"))
    run = await live.runs.settle((await live.send("a", "Go")).id)
    for method, path, body in [
        ("POST", f"/api/waits/{(await pending(live, run))[0].id}/answer", {"approved": False}),
        ("PUT", "/api/prompts/a?agent=a", {"text": "Be kind.", "publish": True}),
        ("PUT", "/api/secrets/token", {"value": "hunter2hunter2"}),
        ("DELETE", "/api/secrets/token", None),
        ("POST", f"/api/runs/{run.id}/cancel", None),
    ]:
        (await api.request(method, path, json=body, headers=operator)).raise_for_status()
    entries = (await api.get("/api/audit?actor=ops", headers=operator)).json()["data"]
    assert [(entry["action"], entry["subject"]) for entry in reversed(entries)] == [
        ("wait.rejected", "Approve refund"),
        ("prompt.published", "a of a, version 1"),
        ("secret.set", "token"),
        ("secret.removed", "token"),
        ("run.cancelled", "a"),
    ]
    stored = await live.platform.store.read(
        lambda tx: [tx.execute(t.select()).all() for t in (keys, audit)]
    )
    assert not re.search("olk_|hunter2", repr(stored))


async def test_limits_are_settings_and_say_when_to_come_back(workspace):
    env = {
        "OUTLAST_RATE_LIMIT": "6",
        "OUTLAST_MAX_BACKLOG": "1",
        "OUTLAST_MAX_MESSAGES": "2",
        "OUTLAST_MAX_DEPTH": "3",
        "OUTLAST_MAX_BODY": "1KB",
        "OUTLAST_MAX_UPLOAD": "2KB",
    }
    async with (
        Runtime(workspace, env=env, worker=False) as runtime,
        serving(runtime, create_app(runtime)) as url,
    ):
        await deploy(runtime, Agent(name="a"))
        headers = {"x-api-key": (await runtime.keys.create("k", scope="operator")).key}
        await runtime.send("a", "Queued")
        async with httpx2.AsyncClient(base_url=url, headers=headers) as api:
            responses = [
                await chat(api, {}, "Hi"),
                await chat(api, {}, "1", "2", "3"),
                await chat(api, {}, [{"type": "text", "text": "Deep"}]),
                await chat(api, {}, "x" * 1_000),
                await api.put("/api/storage/b/k", content=b"x" * 2_000),
                await api.put("/api/storage/b/k", content=b"x" * 2_001),
                await api.get("/api/runs"),
            ]
    assert [r.status_code for r in responses] == [429, 400, 413, 413, 200, 413, 429]
    assert [int(r.headers["retry-after"]) > 0 for r in responses if r.status_code == 429] == [
        True
    ] * 2


@pytest.mark.process
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
async def test_mounted_in_an_author_s_app_with_signing_in_and_out(live, provider):
    own = FastAPI()
    own.mount("/ops", create_app(live))
    secret = (await live.keys.create("admin", scope="operator")).key
    provider.script(says("Hello"))
    async with serving(live, own) as url, browsing(url) as visit:
        page = await visit("/ops/keys")
        await page.get_by_label("key").fill(secret)
        await page.keyboard.press("Enter")
        await page.get_by_label("Name").fill("shop")
        await page.get_by_role("button", name="Make").click()
        made = await page.locator(".callout code").inner_text()
        async with openai.AsyncOpenAI(base_url=f"{url}/ops/openai/v1", api_key=made) as client:
            await client.chat.completions.create(
                model="a", messages=[{"role": "user", "content": "Hi"}]
            )
        await page.get_by_role("link", name="Audit").click()
        await expect(page.locator("td.main").first).to_contain_text("shop (chat)")
        await page.get_by_role("link", name="Workers").click()
        await expect(page.locator("td .status")).to_have_text("alive")

        [cookie] = await page.context.cookies()
        assert (cookie["httpOnly"], cookie["sameSite"], cookie["value"] != secret) == (
            True,
            "Lax",
            True,
        )
        await page.get_by_role("link", name="Settings").click()
        await page.get_by_role("button", name="Sign admin out").click()
        await expect(page.locator("h1")).to_contain_text("Sign in")
        async with httpx2.AsyncClient(cookies={cookie["name"]: cookie["value"]}) as stale:
            assert (await stale.get(f"{url}/ops/api/runs")).status_code == 401


async def test_signing_in_needs_https_and_an_operator_and_is_rate_limited(live, api):
    operator, customer = [(await live.keys.create(s, scope=s)).key for s in ("operator", "chat")]

    async def attempt(secret, **headers):
        return await api.post(
            "/sign-in?back=//elsewhere.test", data={"key": secret}, headers=headers
        )

    assert "needs HTTPS" in (await attempt(operator, host="ops.test")).text
    admitted = await attempt(operator, host="ops.test", origin="https://ops.test")
    assert ("Secure" in admitted.headers["set-cookie"], admitted.headers["location"]) == (True, "/")
    assert [(await attempt(customer)).status_code for _ in range(10)] == [401] * 10
    assert (await attempt(operator)).status_code == 429

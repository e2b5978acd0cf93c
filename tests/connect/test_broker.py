"""Calls through the broker, to servers that are as strict as real ones."""

import asyncio
import base64
import json
import logging
import secrets
import subprocess
import sys
import threading

import httpx2
import pytest

from outlast import RetryableError, Runtime, ambient, create_client
from outlast.connect import (
    ConnectionArgumentsError,
    ConnectionAuthorizationFailedError,
    ConnectionAuthorizationRequiredError,
    ConnectionProviderError,
    ConnectionRateLimitError,
    ConnectionTimeoutError,
    call_connector,
    connect,
    connect_headers,
    with_connect,
)
from outlast.connect.broker import Broker
from outlast.core.codec import dumps
from outlast.server import create_app
from outlast.services.secrets.service import rotate_key
from outlast.testing import TestRuntime, call
from tests.kit import copy_example, in_step, pending, refused, until, write
from tests.kit.servers import serving
from tests.kit.sites import MAIL_DOCUMENT, Mail, Site

HELLO = {"to": "a@example.test", "subject": "Hello"}


@pytest.fixture
def mail():
    with Mail() as server:
        yield server


@pytest.fixture
def site():
    with Site() as server:
        yield server


async def install(runtime, server, credential=None, timeout=30, **auth):
    credential = credential or getattr(server, "secret", f"key-{secrets.token_hex(8)}")
    given = {"openapi": MAIL_DOCUMENT, "base_url": server.url, "timeout": timeout}
    await runtime.connections.add("mail", credential=credential, auth=auth, **given)
    return credential


async def authorize(runtime):
    async with httpx2.AsyncClient() as person:
        back = await person.get(await runtime.connections.authorization_page("mail"))
    answer = dict(httpx2.URL(back.headers["location"]).params)
    await runtime.connections.authorized(**answer)
    return answer


async def test_authorization_expiry_and_one_refresh_among_workers(runtime, mail, database):
    await install(runtime, mail, client_id="shop")
    send = ambient.connection("mail").send_mail
    with pytest.raises(ConnectionAuthorizationRequiredError) as caught:
        await send(**HELLO)
    assert caught.value.url.endswith("/connections/mail/authorize")
    answer = await authorize(runtime)
    with refused("request_invalid", "used"):
        await runtime.connections.authorized(**answer)
    assert await send(**HELLO, reply_to=None) == {"id": 1, **HELLO, "replyTo": None}
    await runtime.advance("1h")
    await send(**HELLO)
    assert mail.grants == ["authorization_code", "refresh_token"]

    mail.access.clear()
    async with Runtime(runtime.directory, env=database, worker=False) as other:
        other.platform.resource(Broker).clock = runtime.platform.clock
        clients = [runtime.client, other.client] * 5
        await asyncio.gather(*(each.connection("mail").list_messages() for each in clients))
    assert mail.grants[2:] == ["refresh_token"]

    mail.access, mail.refresh = set(), set()
    with pytest.raises(ConnectionAuthorizationRequiredError):
        await send(**HELLO)
    assert (await runtime.connections.get("mail")).status == "needs_authorization"
    assert (await ambient.secrets.list()).data == []


async def test_each_attempt_of_a_step_sends_the_same_keys(live, mail):
    await install(live, mail, kind="client-credentials", client_id="shop")
    await rotate_key(live.platform)

    async def twice() -> list[int]:
        sent = [await call_connector("mail", "sendMail", HELLO) for _ in range(2)]
        if len(mail.seen) < 4:
            raise RetryableError(retry_after=0)
        return [each["id"] for each in sent]

    live.settle = lambda run: live.runs.settle(run.id)
    run = await in_step(live, twice)
    assert (await live.runs.result(run.id), len(mail.seen), len(mail.sent)) == ([1, 2], 5, 2)
    await install(live, mail, "a wrong secret", kind="client-credentials", client_id="shop")
    with pytest.raises(ConnectionAuthorizationFailedError, match="invalid_client"):
        await live.connections.test("mail")


async def test_failures_are_typed(live, site):
    await install(live, site, kind="bearer", timeout=0.5)
    send = ambient.connection("mail").send_mail
    with pytest.raises(ConnectionArgumentsError, match="'subject' is a required"):
        await send(to="a")
    assert site.seen == []
    for status, kind, is_transient in [
        (429, ConnectionRateLimitError, True),
        (503, ConnectionProviderError, True),
        (422, ConnectionProviderError, False),
        (401, ConnectionAuthorizationFailedError, False),
    ]:
        site.respond = lambda seen, status=status: (status, "Because", {"retry-after": "7"})
        with pytest.raises(kind, match="Because") as caught:
            await send(**HELLO)
        assert (caught.value.status, caught.value.transient) == (status, is_transient)
        assert caught.value.retry_after == (7 if is_transient else None)
    released = threading.Event()
    site.respond = lambda seen: released.wait(30) and (200, {})
    with pytest.raises(ConnectionTimeoutError):
        await send(**HELLO)
    released.set()


@pytest.mark.parametrize("auth", [{"header": "X-Key"}, {"query": "key"}, {"kind": "basic"}])
async def test_a_credential_goes_only_to_its_origin_and_never_comes_back(live, site, auth, caplog):
    key = secrets.token_hex(8)
    await install(live, site, f"me:{key}" if "kind" in auth else key, **auth)
    spellings = key, base64.b64encode(f"me:{key}".encode()).decode()
    caplog.set_level(logging.INFO)

    def holds_key(value):
        return any(spelling in str(value) for spelling in spellings)

    site.respond = lambda seen: (200, [seen.target, seen.headers])
    echoed = await call_connector("mail", "listMessages")
    assert (holds_key(site.seen), holds_key(echoed), "***" in str(echoed)) == (True, False, True)
    with Site(lambda seen: (200, ["elsewhere"])) as other:
        onward = {"/messages": "/moved", "/moved": f"{other.url}/file"}
        site.respond = lambda seen: (
            307,
            "",
            {"location": f"{onward[seen.path]}?{seen.target.partition('?')[2]}"},
        )
        with pytest.raises(ConnectionProviderError, match="private address"):
            await call_connector("mail", "listMessages")
        assert other.seen == []
        (await ambient.config.set("browser_allowed_domains", [other.host])).unwrap()
        assert await call_connector("mail", "listMessages") == ["elsewhere"]
        assert (holds_key(site.seen[-1]), holds_key(other.seen)) == (True, False)
        with pytest.raises(ConnectionProviderError, match="307"):
            await call_connector("mail", "sendMail", HELLO)
        assert len(other.seen) == 1
    assert not holds_key(caplog.text)


async def test_a_script_and_its_own_client_hold_only_a_short_lived_token(workspace, site):
    async with TestRuntime(workspace) as runtime:
        key = await install(runtime, site, kind="bearer")
        await runtime.connections.add(
            "other", openapi=MAIL_DOCUMENT, base_url=site.url, auth={"kind": "none"}
        )
        async with with_connect("mail") as http:
            await http.put("/a/b", params={"c": "d"}, json=1)
        assert (site.seen[0].target, site.seen[0].headers["authorization"]) == (
            "/a/b?c=d",
            f"Bearer {key}",
        )
        headers = await connect_headers("mail")
        assert key not in dumps([headers, await connect("mail")])
        operator = (await runtime.keys.create("script", scope="operator")).key
        async with (
            serving(runtime, create_app(runtime, require_keys=True)) as url,
            httpx2.AsyncClient(base_url=f"{url}/api", headers=headers) as http,
            create_client(
                {
                    "workspace": workspace,
                    "url": url,
                    "api_key": operator,
                    "data_dir": runtime.platform.environment.data_dir,
                }
            ) as script,
        ):
            site.respond = lambda seen: (429, "Slow down", {"retry-after": "3"})
            with pytest.raises(ConnectionRateLimitError) as caught:
                await script.connection("mail").list_messages(page_size=2)
            assert (caught.value.retry_after, site.seen[-1].target) == (3, "/messages?pageSize=2")
            paths = ("/broker/mail/x", "/broker/mail/%2E%2E/x", "/broker/other/x", "/runs")
            assert [(await http.get(path)).status_code for path in paths] == [429, 400, 401, 401]
            await runtime.advance("6m")
            assert (await http.get("/broker/mail/x")).status_code == 401
            http.headers.update(await connect_headers("mail"))
            await install(runtime, site, kind="bearer")
            assert (await http.get("/broker/mail/x")).status_code == 401


async def test_the_example_s_agent_is_given_the_link_and_then_sends(tmp_path, model, mail):
    async with TestRuntime(copy_example("mailer", tmp_path), model=model) as runtime:
        await install(runtime, mail, client_id="shop")
        model.script(call("list_messages"), call("send_mail", **HELLO), "Sent")
        run = await runtime.settle(await runtime.send("mailer", "Say hello"))
        assert "/connections/mail/authorize" in model.prompts[1].messages[-1].content
        [spec] = [each for each in model.prompts[0].tools if each.name == "send_mail"]
        assert list(spec.parameters["properties"]) == ["to", "subject", "replyTo"]
        await authorize(runtime)
        await runtime.waits.approve((await pending(runtime, run))[0].id)
        await runtime.result(run)
        assert json.loads(model.prompts[2].messages[-1].content) == {"id": 1, **HELLO}
        assert await runtime.result(await runtime.start("welcome", {"to": "b"})) == 2


async def test_an_mcp_server_is_a_connector(live):
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("sums", log_level="ERROR")
    server.tool(name="addUp")(lambda first, second: f"{first}{second}")
    app, key = server.streamable_http_app(json_response=True, stateless_http=True), "mcp-key-123"

    async def guarded(scope, receive, send):
        if (
            scope["type"] == "http"
            and (b"authorization", f"Bearer {key}".encode()) not in scope["headers"]
        ):
            await send({"type": "http.response.start", "status": 401})
            return await send({"type": "http.response.body"})
        return await app(scope, receive, send)

    async with serving(live, guarded) as url:
        assert (
            await live.connections.add("sums", mcp_url=f"{url}/mcp", credential=key)
        ).operations == 1
        assert await ambient.connection("sums").add_up(first="a ", second=key) == "a ***"
        with pytest.raises(ConnectionArgumentsError):
            await ambient.connection("sums").add_up(first="a")
        await live.connections.add("sums", mcp_url=f"{url}/mcp", credential="another key")
        with pytest.raises(ConnectionAuthorizationFailedError):
            await live.connections.test("sums")


def test_the_commands_and_the_stub(serve, tmp_path, mail):
    server = serve(copy_example("mailer", tmp_path), "--no-reload")
    add = (
        f"connections add mail --openapi mail.yaml --base-url {mail.url} --auth client-credentials"
    )
    added = server.cli(*add.split(), input=f"shop:{mail.secret}\n")
    assert "2 operations" in added.stdout, added.stderr
    assert "listMessages succeeded" in server.cli("connections", "test", "mail").stdout
    assert mail.secret not in server.cli("connections", "list", "--json").stdout + server.output
    stub = server.workspace / "outlast_connections.pyi"
    until(lambda: stub.exists() and "class Connections" in stub.read_text())
    assert "send_mail(self, *, " in stub.read_text()
    assert server.cli("connections", "remove", "mail").returncode == 0
    until(lambda: "send_mail" not in stub.read_text())


@pytest.mark.ci
def test_mypy_knows_the_operations(serve, tmp_path, site):
    server = serve(copy_example("mailer", tmp_path), "--no-reload")
    add = f"connections add mail --openapi mail.yaml --base-url {site.url} --auth none"
    server.cli(*add.split())
    wrong = (
        "from outlast import ambient\nasync def f() -> int:\n"
        "    sent = await ambient.connection('mail').send_mail(to=1, subject='')\n"
        "    print(sent['subjct'])\n    return sent['id']"
    )
    write(server.workspace, {"wrong.py": wrong})
    until((server.workspace / "outlast_connections.pyi").exists)
    command = [sys.executable, "-m", "mypy", "--strict", "wrong.py", "workflows/welcome.py"]
    found = subprocess.run(command, cwd=server.workspace, capture_output=True, text=True).stdout
    assert all(each in found for each in ('Argument "to"', 'no key "subjct"', "2 errors")), found

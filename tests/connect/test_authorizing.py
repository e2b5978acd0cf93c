"""An MCP server that is added by its URL alone, and accounts that are each person's own."""

import asyncio
import re

import httpx2
import pytest

from outlast import Agent, Caller, ambient, step, tool, workflow
from outlast.agents import mcp_tools
from outlast.connect import ConnectionAuthorizationRequiredError, authorized
from outlast.connect.stubs import stub_for
from outlast.core.connections import Connector, Operation
from outlast.server import create_app
from outlast.testing import call
from tests.kit import deploy, pending, refused
from tests.kit.oauth_mcp import hosted
from tests.kit.people import ADA, COLLEAGUE, NAMESAKE
from tests.kit.servers import outlast, serving
from tests.kit.sites import MAIL_DOCUMENT, Mail, Site

PEOPLE = {"ada": ADA, "colleague": COLLEAGUE, "namesake": NAMESAKE}


@pytest.fixture
async def visit(runtime):
    """Opens one of our links in somebody's browser, and follows it to the provider and back."""
    app = create_app(runtime, authenticate=lambda request: PEOPLE.get(request.cookies.get("who")))
    async with serving(runtime, app) as url:

        async def opened(link, who, comes_back_as=None):
            async with httpx2.AsyncClient(cookies={"who": who}) as browser:
                reply = await browser.get(link.replace(runtime.platform.links.base_url, url))
                if not reply.is_redirect:
                    return reply
                back = (await browser.get(reply.headers["location"])).headers["location"]
                browser.cookies["who"] = comes_back_as or who
                return await browser.get(back.replace(runtime.platform.links.base_url, url))

        opened.url = url
        yield opened


async def as_operator(runtime, id):
    async with httpx2.AsyncClient() as browser:
        back = await browser.get(await runtime.connections.authorization_page(id))
    return await runtime.connections.authorized(**httpx2.URL(back.headers["location"]).params)


async def test_an_mcp_server_is_added_by_its_url(runtime, model):
    async with hosted() as notes:
        added = await runtime.connections.add("notes", mcp_url=notes.url)
        assert (added.status, added.auth.scopes) == ("needs_authorization", ["notes"])
        notes.signed_in = "the shop"
        await as_operator(runtime, "notes")
        await runtime.advance("2h")
        first = [*notes.refresh]
        await deploy(runtime, Agent(name="a", tools=[mcp_tools(connection="notes", prefix="n_")]))
        model.script(call("n_whoAmI"), "Done")
        await runtime.result(await runtime.send("a", "Who?"))
        assert "the shop" in model.prompts[-1].messages[-1].content
        assert [*notes.refresh] != first


@pytest.mark.parametrize(
    ("protected", "server", "cause"),
    [
        ({"resource": "https://other.test/mcp"}, {}, "another resource"),
        ({"authorization_servers": ["http://127.0.0.1:9"]}, {}, "where it may not be"),
        ({}, {"issuer": "https://other.test"}, "says that it is"),
        ({}, {"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({}, {}, "give the client's id"),
    ],
)
async def test_a_server_that_cannot_be_trusted_is_refused(runtime, protected, server, cause):
    with Site() as site:
        url = site.url
        documents = {
            "/.well-known/oauth-protected-resource": {
                "resource": url,
                "authorization_servers": [url],
                **protected,
            },
            "/.well-known/oauth-authorization-server": {
                "issuer": url,
                "authorization_endpoint": f"{url}/authorize",
                "token_endpoint": f"{url}/token",
                "code_challenge_methods_supported": ["S256"],
                **server,
            },
        }
        site.respond = lambda seen: (
            (200, documents[seen.path]) if seen.path in documents else (401, "")
        )
        with refused("connection_invalid", cause):
            await runtime.connections.add("notes", mcp_url=f"{url}/mcp")


@pytest.mark.contract
async def test_each_person_authorizes_their_own_account(runtime, model, visit):
    async with hosted() as notes:
        await runtime.connections.add("notes", mcp_url=notes.url, per_user=True)
        await as_operator(runtime, "notes")
        await deploy(runtime, Agent(name="a", tools=[mcp_tools(connection="notes")]))

        async def asking(caller):
            model.script(call("whoAmI"))
            return await runtime.settle(await runtime.send("a", "Who?", caller=caller))

        async def told(run):
            await runtime.result(run)
            return model.prompts[-1].messages[-1].content

        ada, namesake = await asking(ADA), await asking(NAMESAKE)
        [wait] = await pending(runtime, ada)
        assert (link := wait.payload["url"]) in wait.title
        await runtime.advance("3d")
        notes.signed_in = "ada at notes"
        for who in (("namesake",), ("colleague",), ("nobody",), ("ada", "namesake")):
            assert (await visit(link, *who)).status_code in (401, 403)
        model.script("Done")
        assert "is connected" in (await visit(link, "ada")).text
        assert "ada at notes" in await told(ada)

        [wait] = await pending(runtime, namesake)
        model.script("Done")
        await runtime.waits.answer(wait.id, {"confirmed": False})
        assert "has not connected their notes account" in await told(namesake)
        for caller, expected in ((ADA, "ada at notes"), (None, "only a run with a caller")):
            model.script(call("whoAmI"), "Done")
            assert expected in await told(await runtime.send("a", "Who?", caller=caller))

        notes.access.clear(), notes.refresh.clear()
        await runtime.advance("2h")
        assert (await asking(ADA)).status == "waiting"
        assert (await runtime.connections.get("notes")).status == "ready"


async def test_a_workflow_a_step_and_a_tool_with_a_page_of_the_applications(runtime, model, visit):
    @step(effect="read")
    async def count() -> int | str:
        try:
            return len(await ambient.connection("mail").list_messages())
        except ConnectionAuthorizationRequiredError as error:
            return error.url

    @workflow
    async def main() -> list[bool | int | str]:
        return [await count(), await authorized("mail", timeout="1d"), await count()]

    @tool(connections=["mail"])
    async def inbox() -> int:
        raise AssertionError

    async def secrets_of(caller):
        return (await runtime.users.holdings(caller.user, tenant=caller.tenant)).secrets

    page, route = "https://app.test/connect", "/api/connections/mail/authorization"
    with Mail() as mail:
        given = {"openapi": MAIL_DOCUMENT, "base_url": mail.url, "credential": mail.secret}
        given |= {"per_user": True, "auth": {"client_id": "shop", "return_url": page}}
        await runtime.connections.add("mail", **given)
        await deploy(runtime, main, Agent(name="a", tools=[inbox]))
        link = f"{page}?connection=mail"
        assert await runtime.result(await runtime.start(main, caller=ADA)) == [link, False, link]
        model.script(call("inbox"))
        chat = await runtime.settle(await runtime.send("a", "Mail?", caller=Caller("bo")))
        assert [wait.payload["url"] for wait in await pending(runtime, chat)] == [link]

        run = await runtime.settle(await runtime.start(main, caller=ADA))
        async with httpx2.AsyncClient(base_url=visit.url, cookies={"who": "ada"}) as app:
            back = (await app.get((await app.post(route)).json()["url"])).headers["location"]
            assert back.startswith(page)
            sent = dict(httpx2.URL(back).params)
            stolen = await app.post(
                f"{route}/finish", json=sent, headers={"cookie": "who=colleague"}
            )
            assert stolen.status_code == 400
            (await app.post(f"{route}/finish", json=sent)).raise_for_status()
            assert (await runtime.result(run), await secrets_of(ADA)) == ([link, True, 0], 1)
        await runtime.connections.add("mail", **given)
        assert await secrets_of(ADA) == 0
        model.script("It is gone.")
        await runtime.connections.remove("mail")
        assert await runtime.result(chat) == "It is gone."


async def test_a_refresh_does_not_bring_back_tokens_that_were_revoked_meanwhile(runtime):
    with Mail() as mail:
        given = {"openapi": MAIL_DOCUMENT, "base_url": mail.url, "credential": mail.secret}
        await runtime.connections.add("mail", **given, per_user=True, auth={"client_id": "shop"})
        async with httpx2.AsyncClient() as browser:
            back = await browser.get(
                await runtime.connections.authorization_page("mail", ADA.partition)
            )
        sent = httpx2.URL(back.headers["location"]).params
        await runtime.connections.authorized(**sent, person=ADA.partition)
        loop, answer = asyncio.get_running_loop(), mail.respond

        def revoke_first(seen):
            asyncio.run_coroutine_threadsafe(
                runtime.connections.revoke("mail", "u1", "acme"), loop
            ).result()
            return answer(seen)

        @workflow
        async def main() -> bool:
            return await authorized("mail", timeout="1h")

        mail.respond = revoke_first
        await runtime.advance("2h")
        await deploy(runtime, main)
        assert await runtime.result(await runtime.start(main, caller=ADA)) is False
        assert mail.grants == ["authorization_code", "refresh_token"]


def test_each_mcp_tool_has_its_own_types_and_a_bad_schema_has_none():
    def returning(name, item):
        result = {"$defs": {"Item": item}, "$ref": "#/$defs/Item"}
        return Operation(name=name, arguments={}, result=result)

    items = {
        "first": {"properties": {"a": {"$ref": "#/$defs/Item"}}, "required": True},
        "second": {"properties": {"b": {"type": "integer"}}, "required": ["b"]},
        "third": {"type": "object", "properties": 5, "allOf": 5},
    }
    operations = {name: returning(name, item) for name, item in items.items()}
    stub = stub_for({"notes": Connector(operations=operations)})
    assert re.search(r"(\w+) = .*{'a': 't.NotRequired\[\1]'}", stub)
    assert "{'b': 'b.int'}" in stub
    assert "third(self) -> b.dict[b.str, t.Any]" in stub


@pytest.mark.process
async def test_the_command_adds_a_server_per_user_by_its_url(runtime):
    async with hosted() as notes, serving(runtime) as url:
        words = f"connections add notes --mcp {notes.url} --per-user".split()
        done = await asyncio.to_thread(
            outlast, *words, cwd=runtime.directory, env={"OUTLAST_URL": url}
        )
        assert "Authorize it at" in done.stdout, done.stderr
        assert (await runtime.connections.get("notes")).per_user
        [client] = notes.clients.values()
        assert str(client.redirect_uris[1]).endswith("/connect/notes/callback")

"""Headers, pages and files in a connection's results."""

import json

import pytest

from outlast import Agent
from outlast.agents import connector_tools
from outlast.connect import ConnectorError, fetch, pages, with_connect
from outlast.testing import call
from tests.kit import deploy, pending, refused
from tests.kit.sites import Site

ITEMS = [*range(5)]


def operation(name, *parameters):
    asked = [{"name": n, "in": "query", "schema": {"type": "integer"}} for n in parameters]
    return {"operationId": name, "parameters": asked, "responses": {}}


DOCUMENT = {
    "openapi": "3.1.0",
    "info": {"title": "Shop", "version": "1"},
    "paths": {
        "/items": {"get": operation("listItems", "from"), "post": operation("addItem")},
        "/label": {"get": operation("getLabel")},
        "/salaries": {"get": operation("listSalaries")},
    },
}


def respond(seen):
    if seen.method == "POST":
        return 201, {}, {"location": "/v1/items/5"}
    if seen.path == "/v1/label":
        kind = {
            "content-type": "application/pdf",
            "content-disposition": "attachment; filename=l.pdf",
        }
        return 200, "%PDF-1.4", kind
    start = int(seen.fields.get("from", 0))
    after = start + 2 if ITEMS[start + 2 :] else None
    link = {"link": f'</v1/shops/7/items?from={after}>; rel="next"'} if after else {}
    body = {"items": ITEMS[start : start + 2], "meta": {"after": after}}
    body["@odata.next"] = after and f"http://{seen.headers['host']}/v1/items?from={after}"
    return 200, body, {"x-total-count": "5", "x-request-id": "r", **link}


@pytest.fixture
async def shop(runtime):
    with Site(respond) as site:
        auth = {"auth": {"kind": "bearer"}, "credential": "a token for the shop"}
        await runtime.connections.add(
            "shop", openapi=json.dumps(DOCUMENT), base_url=f"{site.url}/v1", **auth
        )
        yield site


@pytest.mark.parametrize(
    "way",
    [
        {},
        {"link": "@odata.next"},
        {"cursor": ("from", "meta.after")},
        {"offset": ("from", "items")},
    ],
)
async def test_code_reads_every_page(shop, way):
    assert [n async for page in pages("shop", "list_items", **way) for n in page["items"]] == ITEMS
    with pytest.raises(ConnectorError, match="over 2 pages"):
        [page async for page in pages("shop", "list_items", max_pages=2, **way)]


async def test_paging_that_makes_no_progress_is_an_error(shop):
    shop.respond = lambda seen: (200, {"items": [1]})
    with pytest.raises(ConnectorError, match="repeats a page"):
        [page async for page in pages("shop", "list_items", offset=("from", "items"))]


async def test_only_an_address_under_the_base_gets_the_credential(shop):
    with Site() as other:
        elsewhere = f"{other.url}/v1/items", f"//{other.host}/v1", f"{shop.url}/v10", "%2e%2e/x"
        for url in (*elsewhere, f"{shop.url}/v1/../x", f"http://{shop.host}@{other.host}/v1"):
            with refused("connection_arguments_invalid", "base URL"):
                await fetch("shop", "list_items", url=url)
        assert shop.seen == other.seen == []
    async with with_connect("shop") as http:
        assert (await http.get(f"{shop.url}/v1/items?from=4")).json()["items"] == [4]


async def test_a_model_gets_headers_pages_and_files_of_its_own_operations(shop, runtime, model):
    tools = connector_tools("shop", operations=["*_item*", "getLabel"])
    await deploy(runtime, Agent(name="a", tools=[tools], interrupt_on={"add_item": True}))
    following = f"{shop.url}/v1/shops/7/items?from=2"
    model.script(
        call("list_items"),
        call("list_items", next_page_url=following),
        call("list_items", next_page_url=f"{shop.url}/v1/salaries"),
        call("get_label"),
        call("add_item"),
        "Done",
    )
    run = await runtime.settle(await runtime.send("a", "Go", session="s"))
    await runtime.waits.approve((await pending(runtime, run))[0].id)
    await runtime.result(run)
    first, second, other, label, added = (m.content for m in model.prompts[-1].messages[2::2])
    assert [*json.loads(first)["headers"]] == ["x-total-count", "link"]
    assert json.loads(first)["next_page_url"] == following
    assert (json.loads(second)["body"]["items"], "that list_items has given" in other) == (
        [2, 3],
        True,
    )
    assert json.loads(label) == {"file": "/downloads/l.pdf", "bytes": 8}
    assert await runtime.sessions.read_file("a", "s", "/downloads/l.pdf") == b"%PDF-1.4"
    assert json.loads(added)["headers"] == {"location": "/v1/items/5"}


async def test_by_default_only_reads_are_offered(shop, runtime, model):
    tools = connector_tools("shop", prefix="s_")
    await deploy(runtime, Agent(name="a", tools=[tools], files=False, planning=False))
    model.script("Hi")
    await runtime.result(await runtime.send("a", "Hi"))
    assert [t.name for t in model.prompts[0].tools] == [
        "s_list_items",
        "s_get_label",
        "s_list_salaries",
    ]

"""What an agent finds, and how its reply cites it."""

import json

import anthropic
import openai
import pytest

from outlast import Agent, Runtime
from outlast.agents import rag_tool
from outlast.agents.citations import cited_in
from outlast.agents.toolsets.rag import NOTHING
from outlast.core.documents import Citation
from outlast.testing import call
from tests.kit import deploy, events, write
from tests.kit.documents import pdf
from tests.kit.provider import Plain, calls, says

REPLY = "Two weeks [terms.pdf, page 2]."


async def test_a_model_can_narrow_a_search_and_never_widen_it(runtime, model):
    for id, visibility, year in [
        ("a", "public", 2025),
        ("b", "public", 2026),
        ("c", "staff", 2026),
    ]:
        metadata = {"visibility": visibility, "year": year}
        await runtime.client.rag.ingest(id=id, text="Tea", metadata=metadata)
    search = rag_tool(filter={"visibility": "public"}, filterable=["year", "visibility"])
    await deploy(runtime, Agent(name="a", tools=[search]))

    async def told(key, value):
        where = [{"key": key, "value": value}]
        model.script(call("search_default", query="tea", where=where), "Done")
        await runtime.result(await runtime.send("a", "Go"))
        return model.prompts[-1].messages[-1].content

    assert (await told("year", "2026")).startswith("[1] Source: b\nTea\n\n(Found")
    assert (await told("visibility", "staff")).startswith(NOTHING)
    assert "'year' or 'visibility'" in await told("$or", "x")


async def test_a_query_that_nothing_answers_finds_nothing(hybrid):
    rag = hybrid.client.rag
    for text in ("A refund within days", "Parcels leave on Monday", "Green tea is steamed"):
        await rag.ingest(id=text, text=text)
    assert len((await rag.retrieve("zebra stripes")).data) == 3
    assert (await rag.retrieve("zebra stripes", min_similarity="auto")).data == []
    [hit] = (await rag.retrieve("reimbursement", min_similarity="auto")).data
    assert hit.content == "A refund within days"


async def test_a_reranker_reorders_the_best_hits(workspace, provider, with_tables):
    def rerank(request):
        scores = [
            {"index": n, "relevance_score": len(t)} for n, t in enumerate(request["documents"])
        ]
        return Plain(200, {"results": scores[::-1]})

    write(workspace, {"outlast.toml": '[models.reranker]\nmodel = "judge"'})
    provider.respond = rerank
    async with Runtime(with_tables(workspace), env=provider.env) as runtime:
        texts = ["tea tea", "tea b", "tea bb cc", "tea b c d e f g h"]
        await runtime.client.rag.ingest(id="a", chunks=texts)
        hits = (await runtime.client.rag.retrieve("tea", top_k=4)).unwrap()
    [request] = provider.requests
    assert (request["model"], request["query"]) == ("judge", "tea")
    assert request["documents"] == texts
    assert [hit.content for hit in hits] == [texts[n] for n in (0, 3, 2, 1)]


def offer(id, page=None):
    source = f"{id}, page {page}" if page else id
    return Citation(collection="c", document_id=id, page=page, source=source, url="", quote="")


@pytest.mark.parametrize(
    ("text", "pages"),
    [
        ("So [a.pdf, page 12] and [a.pdf, page 1].", [12, 1]),
        ("See a.pdf, p. 12.", [12]),
        ("So [a.pdf, page 7].", []),
        ("So [data.pdf] and [a.pdf.old], on returns.", []),
        ("So [returns].", [None]),
    ],
)
def test_only_what_was_given_and_named_is_a_citation(text, pages):
    offered = [offer("a.pdf", 1), offer("a.pdf", 12), offer("returns")]
    assert [citation.page for citation in cited_in(text, offered)] == pages


@pytest.mark.parametrize(("searches", "cited"), [(1, ["a"]), (2, [])])
async def test_a_number_is_a_citation_only_if_it_can_mean_one_passage(
    runtime, model, searches, cited
):
    await runtime.client.rag.ingest(id="a", text="Tea")
    await deploy(runtime, Agent(name="a", tools=[rag_tool(url="https://example.com/{id}")]))
    model.script(*[call("search_default", query="tea")] * searches, "Yes [1].")
    run = await runtime.settle(await runtime.send("a", "Go"))
    reply = (await events(runtime, run, "message"))[-1].message
    assert [c.url for c in reply.citations] == [f"https://example.com/{id}" for id in cited]


@pytest.fixture
async def url(live, api, provider):
    await live.client.storage.bucket("files").upload("t.pdf", pdf("Welcome", "Refunds in 14 days"))
    await live.client.rag.ingest(id="terms.pdf", storage_key="files/t.pdf")
    await deploy(live, Agent(name="a", tools=[rag_tool()]))
    provider.respond = lambda request: (
        says(REPLY)
        if request["messages"][-1]["role"] == "tool"
        else calls("search_default", {"query": "refunds"})
    )
    return str(api.base_url).rstrip("/")


ASKED = {"model": "a", "messages": [{"role": "user", "content": "How long?"}]}


async def test_openai_gets_annotations_whose_link_shows_the_page_until_it_changes(url, api, live):
    async with openai.AsyncOpenAI(base_url=f"{url}/openai/v1", api_key="none") as client:
        [annotation] = (
            (await client.chat.completions.create(**ASKED)).choices[0].message.annotations
        )
        stream = await client.chat.completions.create(**ASKED, stream=True)
        streamed = [getattr(chunk.choices[0].delta, "annotations", None) async for chunk in stream]
    cited = annotation.url_citation
    assert REPLY[cited.start_index : cited.end_index] == cited.title == "terms.pdf, page 2"
    assert [each[0]["url_citation"]["title"] for each in streamed if each] == [cited.title]

    link = cited.url[cited.url.index("/citation") :]
    page = (await api.get(link)).text
    assert ("Refunds in 14 days" in page, "Welcome" in page) == (True, False)
    assert (await api.get(link.replace("page=2", "page=1"))).status_code == 403
    await live.client.rag.ingest(id="terms.pdf", chunks=[{"content": "Private", "page": 2}])
    changed = await api.get(link)
    assert (changed.status_code, "Private" in changed.text) == (404, False)


async def test_anthropic_gets_citations_on_the_text(url):
    async with anthropic.AsyncAnthropic(base_url=f"{url}/anthropic", api_key="none") as client:
        whole = await client.messages.create(**ASKED, max_tokens=99)
        async with client.messages.stream(**ASKED, max_tokens=99) as stream:
            streamed = await stream.get_final_message()
    for message in (whole, streamed):
        [cited] = message.content[0].citations
        assert (cited.title, cited.cited_text) == ("terms.pdf, page 2", "Refunds in 14 days")


async def test_ag_ui_gets_citations_as_a_custom_event(url, api):
    body = {"threadId": "t", "runId": "r", "state": {}, "tools": [], "context": []}
    body |= {"forwardedProps": {}, "messages": [{"id": "m", **ASKED["messages"][0]}]}
    lines = (await api.post("/agui/v1/agents/a", json=body)).raise_for_status().text.splitlines()
    sent = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    [event] = [each for each in sent if each.get("name") == "citations"]
    assert [each["page"] for each in event["value"]["citations"]] == [2]

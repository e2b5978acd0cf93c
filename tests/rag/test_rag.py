"""Collections, on both databases."""

import asyncio
import threading

import pytest

from outlast import Runtime
from outlast.rag.tables import vectors
from tests.kit import code, configure, events, eventually, in_tool, processes, until
from tests.kit.documents import held_at, pdf, vector_of
from tests.kit.provider import Plain

pytestmark = pytest.mark.contract


def sent(provider):
    return [text for request in provider.requests for text in request["input"]]


async def found(rag, *query, **options):
    return [hit.document_id for hit in (await rag.retrieve(*query, **options)).unwrap()]


async def test_a_query_is_plain_text_in_any_script_and_needs_no_model(runtime):
    rag = runtime.client.rag
    texts = {
        "en": "Refunds are paid within days. NOT before.",
        "fr": "Crème brûlée à emporter",
        "zh": "我们的退款政策是三十天",
        "ja": "東京の猫はコーヒーが好き",
        "ru": "Возврат денег",
        "hi": "धनवापसी की नीति",
        "it": "The Who",
        **{place: place for place in ("Łódź", "Ørsted", "cœur", "Đà Nẵng", "الأدوات")},
    }
    for id, text in texts.items():
        (await rag.ingest(id=id, text=text)).unwrap()
    (await rag.ingest(id="other", text=texts["en"], collection="other")).unwrap()
    asked = {
        "refunded": "en",
        "CREME": "fr",
        "退款": "zh",
        "猫": "ja",
        "ｺｰﾋｰ": "ja",
        "возврат": "ru",
    }
    asked |= {"नीति": "hi", "the who": "it", "terms:\"paid* AND (NEAR -x\0\ud800 & !'": "en"}
    asked |= {"lodz": "Łódź", "orsted": "Ørsted", "coeur": "cœur", "da nang": "Đà Nẵng"}
    asked |= {"الادوات": "الأدوات"}
    assert {query: await found(rag, query) for query in asked} == {q: [d] for q, d in asked.items()}
    hits = (await rag.retrieve("?!")).unwrap()
    assert (hits, hits.mode, "keyword only" in hits.note) == ([], "keyword", True)
    assert code(await rag.retrieve(" ")) == "request_invalid"
    assert "default, other" in (await rag.retrieve("a", collection="typo")).error.message
    assert code(await rag.retrieve([1.0, 2.0])) == "embedding_model_mismatch"


async def test_a_rare_word_outweighs_a_common_one(runtime):
    rag = runtime.client.rag
    (await rag.ingest(id="common", chunks=[f"tea tea tea {n}" for n in range(9)])).unwrap()
    (await rag.ingest(id="rare", chunks=["one oolong here", "x", "y"])).unwrap()
    assert (await found(rag, "tea oolong"))[0] == "rare"


async def test_search_is_hybrid_and_a_hit_can_be_cited(hybrid):
    rag = hybrid.client.rag
    await hybrid.client.storage.bucket("files").upload("t.pdf", pdf("Hello", None, "A refund"))
    done = (await rag.ingest(id="t", storage_key="files/t.pdf", metadata={"v": [1]})).unwrap()
    assert (done.status, done.chunks, "page 2" in done.warnings[0]) == ("added", 2, True)
    (await rag.ingest(id="cars", text="# Fleet\nOne car")).unwrap()
    hits = (await rag.retrieve("reimbursement", top_k=1)).unwrap()
    assert (hits.mode, hits.note, hits[0].source) == ("hybrid", None, "t, page 3")
    assert (hits[0].content, hits[0].metadata["v"], hits[0].score) == ("A refund", [1], 0.5)
    [hit] = (await rag.retrieve(vector_of("Fleet Fleet One car", "first"), top_k=1)).unwrap()
    assert (hit.source, hit.similarity) == ("cars, Fleet", pytest.approx(1, abs=0.01))


async def test_a_document_is_replaced_whole_and_nothing_is_embedded_twice(hybrid, provider):
    rag = hybrid.client.rag

    async def ingest(id, *chunks, **options):
        done = (await rag.ingest(id=id, chunks=chunks, **options)).unwrap()
        return done.status, done.embedded

    assert await ingest("a/x.txt", "one", "two", "three") == ("added", 3)
    assert await ingest("a/x.txt", "one", "two", "three") == ("unchanged", 0)
    assert await ingest("b/x.txt", "three") == ("added", 0)
    assert set((await found(rag, "three"))[:2]) == {"a/x.txt", "b/x.txt"}
    assert await ingest("a/x.txt", "one", "four", metadata={"v": 2}) == ("replaced", 1)
    assert sent(provider) == ["one", "two", "three", "three", "four"]
    provider.script(Plain(500, {}))
    assert code(await rag.ingest(id="a/x.txt", text="five")) == "model_unavailable"
    assert code(await rag.ingest(id="a/x.txt", text=" \n")) == "document_empty"
    contents = [hit.content for hit in (await rag.retrieve("two")).unwrap()]
    assert sorted(contents) == ["four", "one", "three"]
    assert [(await rag.delete("b/x.txt")).data for _ in range(2)] == [True, False]
    assert await found(rag, "three") == ["a/x.txt"] * 2
    assert len(await hybrid.platform.store.read(lambda tx: tx.execute(vectors.select()).all())) == 2
    [collection] = (await rag.list_collections()).unwrap()
    assert tuple(dict(collection).values()) == ("default", 1, 2, "first")


async def test_filters_apply_before_the_cut(hybrid):
    rag = hybrid.client.rag
    (await rag.ingest(id="crowd", chunks=[f"tea {n}" for n in range(250)])).unwrap()
    described = {
        "a": {"year": 2024, "tags": ["x", "y"]},
        "b": {"year": "2024"},
        "c": {"year": 2026},
    }
    for id, metadata in described.items():
        await rag.ingest(id=id, text=f"{id} long text of much but tea", metadata=metadata)
    for filter, wanted in [
        ({"year": 2024.0}, "a"),
        ({"year": ["2024", 2026]}, "bc"),
        ({"year": {"$gt": 2024}}, "c"),
        ({"year": {"$lte": "3"}}, "b"),
        ({"year": {"$gte": 0}, "tags": {"$ne": "y"}}, "c"),
        ({"$or": [{"tags": "x"}, {"year": {"$gt": 2025}}]}, "ac"),
        ({"$or": [{"year": 2024}, {"year": 2026}], "tags": {"$ne": "x"}}, "c"),
        ({"year": {"$prefix": "20"}}, "b"),
        ({"year": {"$prefix": "2%"}}, ""),
        ({"tags": "' OR 1=1 --"}, ""),
    ]:
        assert sorted(await found(rag, "tea", filter=filter)) == [*wanted]
    assert await found(rag, vector_of("tea", "first"), filter={"tags": "x"}) == ["a"]
    for wrong in ({}, {"year": {"gt": 1}}, {"$or": []}, {"year": {}}, {"yeer": {"$ne": 2026}}):
        assert code(await rag.delete_where(wrong)) == "request_invalid"
    assert (await rag.delete_where({"year": {"$gt": 0}})).data == 2
    page = (await rag.list_documents(limit=1)).unwrap()
    rest = (await rag.list_documents(cursor=page.next_cursor)).unwrap()
    assert [document.id for document in page.data + rest.data] == ["b", "crowd"]
    assert (await rag.delete_collection("default")).data == 2
    assert (await rag.list_collections()).data == []


async def test_another_model_is_refused_until_a_reembedding_during_which_the_old_serves(
    hybrid, provider
):
    rag, gate, reached = hybrid.client.rag, threading.Event(), threading.Event()
    (await rag.ingest(id="cars", text="car")).unwrap()
    (await rag.ingest(id="filler", chunks=[f"w{n} z{n}" for n in range(99)])).unwrap()
    configure(hybrid, embedding_model="second")
    refusal = (await rag.ingest(id="new", text="tea")).error
    assert refusal.code == "embedding_model_mismatch"
    assert all(word in refusal.message for word in ("first", "second", "outlast rag reembed"))
    provider.respond = held_at(2, gate, reached)
    run_id = (await rag.reembed()).unwrap()
    await eventually(reached.is_set)
    assert await found(rag, "automobile", top_k=1) == ["cars"]
    assert provider.requests[-1]["model"] == "first"
    gate.set()
    await hybrid.runs.result(run_id)
    assert await found(rag, "automobile", top_k=1) == ["cars"]
    assert provider.requests[-1]["model"] == "second"
    assert (await rag.ingest(id="new", text="tea")).data.embedded == 1


MANY = [f"chunk {n}" for n in range(300)]


async def test_a_large_ingest_is_a_run_that_reports_progress_and_can_be_cancelled(hybrid, provider):
    rag, gate, reached = hybrid.client.rag, threading.Event(), threading.Event()
    provider.respond = held_at(2, gate, reached)
    ingesting = asyncio.create_task(rag.ingest(id="big", chunks=MANY))
    await eventually(reached.is_set)
    [run] = (await hybrid.runs.list()).data
    assert (run.name, hybrid.manifest().workflows) == ("rag-ingest", [])
    await hybrid.runs.cancel(run.id)
    assert code(await ingesting) == "run_cancelled"
    gate.set()
    assert [e.done for e in await events(hybrid, run, "progress")] == [0, 64]
    assert (await rag.list_collections()).data == []
    assert (await hybrid.client.storage.list_buckets()).data == []
    assert (await rag.ingest(id="big", chunks=MANY)).data.embedded == 300 - 64


async def ingest_many(runtime):
    await runtime.client.rag.ingest(id="big", chunks=MANY)


@pytest.mark.process
async def test_after_a_crash_no_finished_batch_is_embedded_again(workspace, env, provider):
    gate, reached = threading.Event(), threading.Event()
    provider.respond, env = held_at(3, gate, reached), {**env, "OUTLAST_LEASE": "1s"}
    worker = processes.spawn(workspace, env, ingest_many)
    until(reached.is_set)
    worker.kill()
    worker.join()
    gate.set()
    async with Runtime(workspace, env=env) as runtime:
        report = await runtime.runs.result((await runtime.runs.list()).data[0].id)
    assert report["ingested"][0]["chunks"] == 300
    assert sent(provider) == MANY[:192] + MANY[128:]


async def test_a_batch_goes_on_past_a_bad_file_and_a_tool_uses_its_own_bucket(runtime, model):
    client = runtime.client

    async def load() -> str:
        for name, data in {"a.pdf": pdf(None), "b.txt": b"tea"}.items():
            await client.storage.bucket("in").upload(name, data)
        files = [{"id": name, "storage_key": f"in/{name}"} for name in ("a.pdf", "b.txt", "c.md")]
        return (await client.rag.start_ingest(files)).unwrap()

    _, run_id = await in_tool(runtime, model, load)
    report = await runtime.result(run_id)
    assert [each["id"] for each in report["ingested"]] == ["b.txt"]
    assert [each["code"] for each in report["skipped"]] == ["document_empty", "storage_not_found"]


@pytest.mark.slow
async def test_a_local_model_finds_by_meaning(workspace):
    env = {"OUTLAST_EMBEDDING_MODEL": "local:Xenova/all-MiniLM-L6-v2"}
    async with Runtime(workspace, env=env) as runtime:
        for text in ("We pay you back.", "Parcels leave on Monday.", "Green tea is not oxidised."):
            (await runtime.client.rag.ingest(id=text, text=text)).unwrap()
        assert await found(runtime.client.rag, "refund", top_k=1) == ["We pay you back."]


async def test_a_form_of_files_is_one_ingest_and_a_refused_one_leaves_nothing(live, api):
    form = [
        ("id", (None, 'docs/the "real" name.md')),
        ("file", ("blob", b"# Returns\n\nWithin 30 days.")),
        ("file", ("b.txt", b"Shipping is free.")),
        ("file", ("c.exe", b"MZ")),
    ]
    started = await api.post("/api/rag/faq/files", files=form, params={"metadata": '{"v": 2}'})
    report = await live.runs.result(started.json()["run_id"])
    assert [each["id"] for each in report["skipped"]] == ["c.exe"]
    stored = (await live.client.rag.list_documents("faq")).unwrap().data
    assert [(d.id, d.metadata["v"], d.metadata["file.type"]) for d in stored] == [
        ("b.txt", 2, "txt"),
        ('docs/the "real" name.md', 2, "md"),
    ]

    whole = api.build_request("POST", "/api/rag/faq/files", files=form)
    refused = [
        await api.post("/api/rag/faq/files", files=[form[2], form[2]]),
        await api.post("/api/rag/faq/files", files=[form[2], ("size", (None, "100"))]),
        await api.post("/api/rag/faq/files", files=form, params={"size": 1}),
        await api.post("/api/rag/faq/files", json={}),
        await api.post(
            whole.url,
            content=whole.read()[:-60],
            headers={"content-type": whole.headers["content-type"]},
        ),
    ]
    assert [response.is_client_error for response in refused] == [True] * 5
    assert (await api.get("/api/storage/rag-uploads")).json()["data"] == []

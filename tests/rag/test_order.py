"""Of two requests for one document, the later wins."""

import asyncio
import functools
import random
import threading

import pytest

from outlast import Runtime
from tests.kit import code, eventually, processes
from tests.kit.documents import held_at

pytestmark = pytest.mark.contract


async def start(runtime, texts, metadata=None, version="v"):
    bucket = runtime.client.storage.bucket("files")
    for id, text in texts.items():
        (await bucket.upload(f"{version}/{id}", text.encode())).unwrap()
    files = [{"id": id, "storage_key": f"files/{version}/{id}"} for id in texts]
    files = [file | {"metadata": metadata} for file in files]
    return (await runtime.client.rag.start_ingest(files)).unwrap()


async def contents(runtime):
    rag = runtime.client.rag
    page = (await rag.list_documents()).data
    return {
        each.id: ((await rag.list_chunks(each.id)).unwrap().data[0].content, each.metadata.get("n"))
        for each in (page.data if page else ())
    }


@pytest.fixture
async def slow(hybrid, provider):
    """Starts an ingest that stops at its embedding. Gives a function that lets it finish."""

    async def begin(text="Old", metadata=None):
        gate, reached = threading.Event(), threading.Event()
        provider.respond = held_at(1, gate, reached)
        run_id = await start(hybrid, {"terms.md": text}, metadata)
        await eventually(reached.is_set)

        async def finish():
            gate.set()
            return (await hybrid.runs.result(run_id))["ingested"][0]["status"]

        return finish

    return begin


async def test_an_older_ingest_does_not_undo_a_correction(hybrid, slow):
    finish = await slow(metadata={"n": 1})
    (await hybrid.client.rag.ingest(id="terms.md", text="New")).unwrap()
    assert await finish() == "superseded"
    assert await contents(hybrid) == {"terms.md": ("New", 1)}


@pytest.mark.parametrize(
    "delete",
    [
        lambda rag: rag.delete("terms.md"),
        lambda rag: rag.delete_where({"n": 1}),
        lambda rag: rag.delete_collection("default"),
    ],
)
async def test_an_older_ingest_does_not_undo_a_deletion(hybrid, slow, delete):
    (await hybrid.client.rag.ingest(id="other", text="Tea", metadata={"n": 1})).unwrap()
    finish = await slow(metadata={"n": 1})
    (await delete(hybrid.client.rag)).unwrap()
    assert await finish() == "superseded"
    assert "terms.md" not in await contents(hybrid)
    assert (await hybrid.client.rag.ingest(id="terms.md", text="Back")).data.status == "added"


async def test_metadata_that_is_left_out_is_kept(runtime):
    rag, public = runtime.client.rag, {"visibility": {"$ne": "internal"}}
    await rag.ingest(id="a", text="Our cost", metadata={"visibility": "internal"})
    assert (await rag.ingest(id="a", text="Our new cost")).data.status == "replaced"
    assert (await rag.retrieve("cost", filter=public)).data == []
    (await rag.ingest(id="a", text="Our new cost", metadata={})).unwrap()
    assert len((await rag.retrieve("cost", filter=public)).data) == 1


async def test_metadata_is_measured_as_utf_8(runtime):
    ingest = functools.partial(runtime.client.rag.ingest, id="a", text="Tea")
    assert code(await ingest(metadata={"about": "茶" * 1_500})) is None
    assert code(await ingest(metadata={"about": "茶" * 3_000})) == "value_too_large"


IDS = ("a.md", "b.md", "c.md")


def request_of(chance, number):
    kind = chance.choice(["batch", "batch", "batch", "one", "delete", "filter"])
    ids = chance.sample(IDS, chance.randint(1, 3) if kind == "batch" else 1)
    labels = chance.choice([None, {"n": 0}, {"n": 1}])
    return kind, {id: f"Text {number} of {id}" for id in ids}, labels, number


def apply(expected, kind, texts, labels, number):
    """What a request means, if requests took effect one by one."""
    if kind in ("batch", "one"):
        for id, text in texts.items():
            expected[id] = text, labels["n"] if labels else expected.get(id, ("", None))[1]
        return
    for id in texts if kind == "delete" else [id for id, (_, n) in expected.items() if n == 1]:
        expected.pop(id, None)


async def make(runtime, kind, texts, labels, number):
    rag, [id, *_] = runtime.client.rag, texts
    if kind == "batch":
        await start(runtime, texts, labels, number)
    elif kind == "one":
        (await rag.ingest(id=id, text=texts[id], metadata=labels)).unwrap()
    elif kind == "delete":
        (await rag.delete(id)).unwrap()
    elif kind == "filter":
        (await rag.delete_where({"n": 1})).unwrap()


@pytest.mark.process
@pytest.mark.parametrize("seed", range(2))
async def test_any_mix_of_ingests_deletes_and_kills_ends_as_if_in_order(workspace, env, seed):
    chance, env, expected = random.Random(seed), {**env, "OUTLAST_LEASE": "1s"}, {}
    async with Runtime(workspace, env=env, worker=False) as runtime:
        await runtime.client.rag.ingest(id="kept", text="Kept", metadata={"n": 2})
        for number in range(12):
            request = request_of(chance, number)
            stored = await contents(runtime)
            await make(runtime, *request)
            if request[0] == "filter":  # What it has deleted stays deleted, like one that is named.
                for id in stored.keys() - (await contents(runtime)).keys():
                    expected.pop(id, None)
            apply(expected, *request)
            if number % 4 == 3:
                kill_at = (chance.choice(["before", "after"]), chance.randint(8, 22))
                count = 2 if number == 7 else 1  # A fifth death in all could stop a run.
                workers = [processes.spawn(workspace, env, kill_at=kill_at) for _ in range(count)]
                await asyncio.to_thread(workers[0].join, 2)
                for worker in workers:
                    worker.kill()
        async with Runtime(workspace, env=env):
            for run in (await runtime.runs.list()).data:
                assert (await runtime.runs.result(run.id))["skipped"] == []
        assert await contents(runtime) == {**expected, "kept": ("Kept", 2)}

"""A collection that follows a folder or a bucket."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.kit import code, write
from tests.kit.documents import embeds, held_at
from tests.kit.servers import outlast


def changes(report):
    report = report.unwrap()
    return {each.id: each.status for each in report.ingested} | dict.fromkeys(
        report.deleted, "gone"
    )


async def ids(rag, **options):
    return [each.id for each in (await rag.list_documents(**options)).unwrap().data]


@pytest.mark.contract
async def test_a_folder_is_followed_and_a_renamed_file_is_not_embedded_again(
    hybrid, workspace, provider
):
    rag, folder = hybrid.client.rag, workspace / "docs"
    write(workspace, {f"docs/{name}.md": f"About {name}" for name in "abcd"})
    write(workspace, {"docs2/a.md": "Other"})
    await rag.sync("docs2")
    await rag.ingest(id="docs/by-hand.md", text="Written by hand")
    assert set(changes(await rag.sync("docs")).values()) == {"added"}

    (folder / "a.md").rename(folder / "z.md")
    (folder / "b.md").unlink()
    write(folder, {"c.md": "Changed"})
    provider.reset()
    provider.respond, before = embeds, await ids(rag)
    wanted = {"a": "gone", "b": "gone", "c": "replaced", "d": "unchanged", "z": "added"}
    wanted = {f"docs/{name}.md": status for name, status in wanted.items()}
    assert (changes(await rag.sync("docs", dry_run=True)), await ids(rag)) == (wanted, before)
    assert changes(await rag.sync("docs")) == wanted
    assert [request["input"] for request in provider.requests] == [["Changed"]]
    left = ["docs/by-hand.md", "docs/c.md", "docs/d.md", "docs/z.md", "docs2/a.md"]
    assert sorted(await ids(rag)) == left

    shutil.rmtree(folder)
    assert code(await rag.sync("docs")) == "document_not_found"
    folder.mkdir()  # As a drive that is not mounted leaves it.
    assert "documents were kept" in (await rag.sync("docs")).error.message
    assert sorted(await ids(rag)) == left


async def test_a_file_that_can_no_longer_be_read_keeps_its_document(live, workspace):
    write(workspace, {"docs/a.json": '{"tea": 1}', "docs/b.md": "Tea"})
    await live.client.rag.sync("docs")
    write(workspace, {"docs/a.json": '{"tea": '})
    report = (await live.client.rag.sync("docs")).unwrap()
    assert ([each.id for each in report.skipped], report.deleted) == (["docs/a.json"], [])
    assert await ids(live.client.rag) == ["docs/a.json", "docs/b.md"]


async def test_a_prefix_of_a_bucket_is_followed(live):
    rag, bucket = live.client.rag, live.client.storage.bucket("files")
    for key in ("faq/a.md", "faq/b.md", "faq-old/c.md"):
        await bucket.upload(key, key.encode())
    await rag.sync(bucket="files/faq-old")
    assert changes(await rag.sync(bucket="files/faq")) == {"faq/a.md": "added", "faq/b.md": "added"}
    await bucket.remove("faq/a.md")
    wanted = {"faq/a.md": "gone", "faq/b.md": "unchanged"}
    assert changes(await rag.sync(bucket="files/faq/")) == wanted
    assert sorted(await ids(rag)) == ["faq-old/c.md", "faq/b.md"]


async def test_a_file_describes_itself_only_under_the_reserved_keys(live, workspace):
    rag, text = live.client.rag, "---\nvisibility: public\nsince: 2026-01-02\n---\nTea"
    write(workspace, {"docs/hr/pay.md": text, "docs/faq.txt": "Tea"})
    os.utime(workspace / "docs/hr/pay.md", (0, 86_400))
    await rag.sync("docs", metadata={"visibility": "internal"})
    [hit] = (await rag.retrieve("tea", filter={"file.path": {"$prefix": "docs/hr/"}})).unwrap()
    assert hit.content == "Tea"
    assert hit.metadata == {
        "visibility": "internal",
        "file.path": "docs/hr/pay.md",
        "file.type": "md",
        "file.date": "1970-01-02T00:00:00Z",
        "front.visibility": "public",
        "front.since": "2026-01-02",
    }
    assert (
        code(await rag.ingest(id="a", text="A", metadata={"file.path": "b"})) == "request_invalid"
    )


@pytest.fixture
def command(serve, workspace, with_tables):
    """Starts a server, and gives `outlast rag` as a function."""

    def start(env=None):
        def rag(line, cwd=workspace):
            done = outlast("rag", *line.split(), cwd=cwd, env={"OUTLAST_URL": rag.server.url})
            assert "Traceback" not in done.stderr
            return done.stdout + done.stderr

        rag.server = serve(with_tables(workspace), "--no-reload", env=env)
        return rag

    return start


def test_the_command_refuses_a_clash_and_says_what_it_leaves_out(command, workspace):
    rag, docs = command(), workspace / "docs"
    write(docs, {"a/policy.md": "One", "a/old.md": "Old", "b/policy.md": "Two"})
    assert "2 added" in rag("ingest .", docs / "a")
    assert "policy.md was not replaced" in rag("ingest .", docs / "b")
    assert "1. policy.md" in rag("search one")

    (docs / "a/old.md").unlink()
    (docs / "a/linked").symlink_to(docs / "b")
    shown = rag("ingest .", docs / "a")
    assert "linked cannot be read: it is a link to a folder" in shown
    assert "--sync would delete: 1" in shown
    assert "Would be deleted: old.md" in rag("ingest docs/a --sync --dry-run")
    assert "1 unchanged, 1 deleted" in rag("ingest docs/a --sync")
    assert "is no folder" in rag("ingest docs/c --sync")
    assert "1 replaced" in rag("ingest . --replace", docs / "b")


def test_the_command_keeps_within_a_rate_limit(command, workspace):
    rag = command({"OUTLAST_RATE_LIMIT": "60"})
    write(workspace, {f"docs/{number}.txt": f"Tea {number}" for number in range(100)})
    assert "100 added" in rag("ingest docs")
    assert rag.server.get("/api/storage/rag-uploads")["data"] == []


def test_the_command_names_its_run_when_the_server_dies(command, workspace, provider):
    gate, reached = threading.Event(), threading.Event()
    provider.respond = held_at(1, gate, reached)
    rag = command({**provider.env, "OUTLAST_EMBEDDING_MODEL": "first", "OUTLAST_LEASE": "1s"})
    write(workspace, {"a.md": "Tea"})
    with ThreadPoolExecutor() as threads:
        ingesting = threads.submit(rag, "ingest a.md")
        assert reached.wait(30)
        [run] = rag.server.get("/api/runs")["data"]
        rag.server.kill()
        assert f"The run {run['id']} goes on" in ingesting.result()
    gate.set()
    rag.server.start()
    assert rag.server.run_when(run["id"], "completed")["output"]["ingested"][0]["id"] == "a.md"

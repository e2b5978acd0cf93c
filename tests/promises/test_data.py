"""The second promise: what a release stored opens whole in every later one."""

import gzip

import pytest

from outlast.db.schema import HEAD
from outlast.testing import replay
from tests.promises.record import HERE, opened

FIXTURES = sorted(HERE.glob("tables_*.db.gz"))


def test_this_version_has_its_fixture():
    assert FIXTURES[-1].name == f"tables_{HEAD}.db.gz", "run `python -m tests.promises.record`"


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda file: file.name)
async def test_its_runs_finish_and_its_data_is_there(fixture, tmp_path):
    (tmp_path / "outlast.db").write_bytes(gzip.decompress(fixture.read_bytes()))
    async with opened(tmp_path, "It is paid.") as runtime:
        waits = {w.title: w for w in (await runtime.waits.list(status="pending")).data}
        await runtime.waits.approve(waits["Approve refund"].id)
        await runtime.waits.approve(waits["Ship it?"].id)
        await runtime.waits.resume_hook("paid", 7)
        await runtime.waits.answer(waits["Publish it?"].id, {"confirmed": True})

        assert await runtime.result(waits["Approve refund"].run_id) == "It is paid."
        assert await runtime.result("order") == ["tea is reserved", "approved", 7]
        ended = await runtime.result("review")
        assert (ended["outcome"], ended["state"]) == ("yes", {"text": "A poem"})

        said = [m.text for m in (await runtime.sessions.get("clerk", "s")).messages if m.text]
        paid = "Paid 5 with a key of 12 characters"
        assert said == ["Hi", "Hello.", "Refund me", paid, "It is paid."]
        prompt = await runtime.client.for_agent("clerk").prompts.use("clerk")
        assert prompt.unwrap() == "You pay refunds, kindly."
        [hit] = (await runtime.client.rag.retrieve("return")).unwrap()
        [record] = (await runtime.storage_of("review").list_records()).data
        assert (hit.document_id, record.value) == ("returns", "A poem")


async def test_a_released_document_is_outdated_until_it_is_ingested_again(tmp_path):
    (tmp_path / "outlast.db").write_bytes(gzip.decompress(FIXTURES[0].read_bytes()))
    async with opened(tmp_path) as runtime:
        rag = runtime.client.rag
        assert [each.id for each in (await rag.list_documents(outdated=True)).data.data] == [
            "returns"
        ]
        again = await rag.ingest(id="returns", text="Returns take 30 days.")
        assert again.unwrap().status == "replaced"
        assert (await rag.list_documents(outdated=True)).data.data == []


async def test_a_released_run_still_catches_the_errors_that_its_journal_names():
    """If one of these classes moves, replay would fall back to its base without a word."""
    assert await replay(HERE / "catching/waiting.json", HERE / "catching") == ["confirm"]


async def test_a_run_that_waits_for_an_authorization_still_replays():
    waiting_on = await replay(HERE / "authorizing/waiting.json", HERE / "authorizing")
    assert waiting_on == ["authorize"]

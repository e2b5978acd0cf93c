"""Reading in a child process, and pages that are scans."""

import importlib.util

import pytest

from outlast import Runtime
from outlast.documents import isolation
from tests.kit import missing, write
from tests.kit.documents import open_document, scan, unzipped, zipped
from tests.kit.provider import Plain, says

MANY = b"[" + b'{"a":[]},' * 1_500_000 + b"1]"


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [("MAX_SECONDS", 0.05, "0.05 seconds"), ("MAX_MEMORY", 2**27, "memory")],
)
async def test_a_file_that_takes_too_much_ends_only_its_own_reading(
    runtime, monkeypatch, limit, value, cause
):
    rag = runtime.client.rag
    with monkeypatch.context() as patch:
        patch.setattr(isolation, limit, value)
        refusal = (await rag.parse(MANY, name="many.json")).error
    assert ("many.json" in refusal.message, cause in refusal.message) == (True, True)
    assert (await rag.parse(b"Tea", name="a.txt")).unwrap().text == "Tea"


async def test_xml_cannot_bring_in_a_file_of_the_server(runtime, tmp_path):
    secret = write(tmp_path, {"key.txt": "hunter2"}) / "key.txt"
    members = unzipped(open_document("text", "<text:p>Tea &key;</text:p>"))
    declared = f'<!DOCTYPE d [<!ENTITY key SYSTEM "{secret.as_uri()}">]>'
    members["content.xml"] = declared.encode() + members["content.xml"]
    read = await runtime.client.rag.parse(zipped(members), name="a.odt")
    assert read.unwrap().text == "Tea &key;"


async def test_a_scan_is_read_by_ocr(runtime):
    if not importlib.util.find_spec("rapidocr"):
        missing("the extra ocr")
    read = await runtime.client.rag.parse(scan("Refunds take 14 days", ""), name="a.pdf")
    assert [(part.page, part.text) for part in read.data.parts] == [(1, "Refunds take 14 days")]
    assert read.data.warnings == [
        "Page 1 was read by OCR, which can misread.",
        "No text on page 2.",
    ]


async def test_a_vision_model_reads_scans_and_a_page_that_it_fails_on_is_reported(
    workspace, provider, with_tables
):
    write(workspace, {"outlast.toml": '[models.vision]\nmodel = "eyes"'})
    provider.script(says("Refunds take 14 days"), Plain(400, {"error": {"message": "Too dark"}}))
    async with Runtime(with_tables(workspace), env=provider.env) as runtime:
        read = (await runtime.client.rag.parse(scan("One", "Two"), name="a.pdf")).unwrap()
    [part], [failed] = read.parts, read.scans
    assert (part.text, {part.page, failed}) == ("Refunds take 14 days", {1, 2})
    assert f"Page {failed} is a scan, and could not be read" in read.warnings[0]
    picture = provider.requests[0]["messages"][-1]["content"][-1]["image_url"]["url"]
    assert (provider.requests[0]["model"], picture[:11]) == ("eyes", "data:image/")

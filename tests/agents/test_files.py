"""The built-in tools: files and the to-do list."""

import io
import re

import docx
import httpx2
import pytest
from PIL import Image

from outlast import Agent, Caller, File, ambient, call_agent, tool, workflow
from outlast.agents import files_prefix, session_state
from outlast.models import ModelRequest
from outlast.server import create_app
from outlast.testing import call
from tests.kit import deploy, events


@pytest.fixture
async def use(runtime, model):
    """Has the agent make calls, one in each turn, and gives what its model was told."""
    await deploy(runtime, Agent(name="a"))

    async def told(*asked, session="s"):
        model.script(*asked, "Done")
        await runtime.result(await runtime.send("a", "Go", session=session))
        return [m.content for m in model.prompts[-1].messages if m.role == "tool"][-len(asked) :]

    return told


async def test_files_are_written_edited_found_and_read(use):
    await use(
        call("write_file", path="notes/a.md", content="one\nTwo two\n"),
        call("write_file", path="/b.txt", content="two"),
    )
    assert await use(
        call("edit_file", path="notes/a.md", old="wo", new="x"),
        call("edit_file", path="notes/a.md", old="one", new="1"),
        call("read_file", path="/notes/../notes/a.md", lines=1),
        call("ls"),
        call("glob", pattern="**/*.md"),
        call("grep", text="TWO"),
        call("read_file", path="notes"),
    ) == [
        "The tool failed with ValueError: Nothing was changed, because the text occurs 2 times.",
        "Edited /notes/a.md in 1 place.",
        "1\t1\n[There are 2 lines. Go on with start=2.]",
        "/b.txt (3 bytes)\n/notes/",
        "/notes/a.md",
        "/b.txt:1: two\n/notes/a.md:2: Two two",
        "The tool failed with FileNotFoundError: There is no file /notes.",
    ]


async def test_parallel_edits_of_one_file_all_count(use):
    await use(call("write_file", path="f", content="a b c"))
    edits = [call("edit_file", path="f", old=old, new=old.upper()) for old in "abc"]
    assert (await use(edits, call("read_file", path="f")))[-1] == "1\tA B C"


async def test_no_conversation_reaches_another_s_files(use, runtime):
    for session in ("s", None):
        await use(call("write_file", path="mine", content="secret"), session=session)
    for session in ("t", "s/", "..", None):
        told = await use(
            call("glob", pattern="**"), call("read_file", path="../s/mine"), session=session
        )
        assert (told[0], "no file" in told[1]) == ("No file matches.", True)
    listed = await runtime.client.for_agent("a").storage.bucket("fs").list("sessions/")
    assert [item.key for item in listed.unwrap().data] == ["sessions/s/mine"]


@pytest.mark.parametrize("files", [True, "shared"])
async def test_each_root_run_has_its_own_folder_unless_it_is_shared(runtime, model, files):
    @workflow
    async def nightly() -> str:
        await call_agent("a", "Go")
        return (await call_agent("a", "Go on")).text

    await deploy(runtime, nightly, Agent(name="a", files=files))
    model.script(call("write_file", path="log", content="1"), "Done", call("ls"), "Done")
    await runtime.result(await runtime.start(nightly))
    assert model.prompts[-1].messages[-1].content == "/log (1 bytes)"
    model.script("Done", call("ls"), "Done")
    await runtime.result(await runtime.start(nightly))
    assert ("/log" in model.prompts[-1].messages[-1].content) == (files == "shared")


async def test_a_large_result_goes_to_a_file_that_the_author_can_list(runtime, model):
    @tool
    async def dump() -> str:
        return "x" * 99_000 + "needle"

    @tool
    async def sizes() -> list[int]:
        return [
            f.size for f in (await ambient.storage.bucket("fs").list(files_prefix())).unwrap().data
        ]

    await deploy(runtime, Agent(name="a", tools=[dump, sizes]))
    model.script(call("dump"), call("grep", text="needle"), call("sizes"), "Done")
    await runtime.result(await runtime.send("a", "Go"))
    preview, hit, listed = (m.content for m in model.prompts[-1].messages[2::2])
    assert (len(preview) < 2_300, hit.endswith("xneedle"), listed) == (True, True, "[99006]")
    assert hit.partition(":")[0] in preview
    assert preview.endswith("xneedle")


async def test_the_to_do_list_is_in_the_state_and_the_events(use, runtime):
    await use(call("write_todos", todos=[{"content": "Plan"}]))
    todos = [{"content": "Plan", "status": "pending"}]
    assert (await runtime.sessions.get("a", "s")).state == {"todos": todos}
    [changed] = await events(runtime, (await runtime.runs.list()).data[0], "state_changed")
    assert (changed.key, changed.value) == ("todos", todos)


async def test_parallel_updates_of_the_state_all_count(runtime, model):
    @tool
    async def bump() -> int:
        return await session_state.update("n", lambda n: n + 1, default=0)

    await deploy(runtime, Agent(name="a", tools=[bump]))
    for session, count in (("s", 10), ("s", 2), ("t", 1)):
        model.script([call("bump")] * count, "Done")
        await runtime.result(await runtime.send("a", "Go", session=session))
    assert [(await runtime.sessions.get("a", name)).state for name in "st"] == [{"n": 12}, {"n": 1}]


async def test_the_built_in_tools_are_small_and_can_be_switched_off(runtime, model):
    for options in ({}, {"files": False}, {"files": False, "planning": False}):
        await deploy(runtime, Agent(name="a", **options))
        model.script("Hi")
        await runtime.result(await runtime.send("a", "Hi"))
    assert [len(prompt.tools) for prompt in model.prompts] == [8, 1, 0]
    assert ModelRequest(model.prompts[0].system, [], model.prompts[0].tools).tokens < 650


@pytest.mark.parametrize("as_text", [False, True])
async def test_grep_finds_every_match_in_a_long_result(runtime, model, as_text):
    lines = [f"test_{n} {'FAILED' if n % 1_000 == 7 else 'passed'}" for n in range(5_000)]

    @tool
    async def run_tests() -> dict[str, str] | str:
        return " ".join(lines) if as_text else {"stdout": "\n".join(lines)}

    await deploy(runtime, Agent(name="a", tools=[run_tests]))
    model.script(call("run_tests"), call("grep", text="FAILED"), "Done")
    await runtime.result(await runtime.send("a", "Go"))
    found = model.prompts[-1].messages[-1].content
    assert re.findall(r"test_(\d+) FAILED", found) == ["7", "1007", "2007", "3007", "4007"]


def picture():
    Image.new("RGB", (4, 4), "red").save(saved := io.BytesIO(), "PNG")
    return saved.getvalue()


async def test_a_model_gets_a_text_or_a_picture_and_never_bytes(use, runtime, model):
    (letter := docx.Document()).add_paragraph("Dear reader")
    letter.save(saved := io.BytesIO())
    stored = {
        "letter.docx": saved.getvalue(),
        "log": b"\x1b[31mneedle\x1b[0m\n" * 3,
        "wide.txt": "needle café".encode("utf-16"),
        "blob": bytes(99),
        "huge": b"needle" * 6_000_000,
        "red.png": picture(),
    }
    for name, data in stored.items():
        (
            await runtime.client.for_agent("a")
            .storage.bucket("fs")
            .upload(f"sessions/s/{name}", data)
        ).unwrap()
    found, document, blob, _ = await use(
        call("grep", text="needle"),
        *(call("read_file", path=name) for name in ("letter.docx", "blob", "red.png")),
    )
    assert (found.count("/log:"), "/wide.txt:1: needle café" in found) == (3, True)
    assert "Not searched: /blob (not text), /huge (over 32 MiB)" in found
    assert (document, "cannot be shown" in blob) == ("1\tDear reader", True)
    assert model.prompts[-1].messages[-1].images[0].startswith("data:image/png")


async def test_an_attachment_is_among_the_files_in_a_shared_folder_too(runtime, model):
    @tool
    def fetch() -> File:
        return File(name="a.txt", data=b"inside")

    @workflow
    async def nightly() -> None:
        await call_agent("a", "Go")

    for files in (True, "shared"):
        await deploy(runtime, nightly, Agent(name="a", tools=[fetch], files=files))
        model.script(call("fetch"), call("grep", text="inside"), "Done")
        await runtime.result(await runtime.start(nightly))
        assert "inside" in model.prompts[-1].messages[-3].content
        assert model.prompts[-1].messages[-1].content.endswith("/a.txt:1: inside")


@pytest.mark.contract
async def test_a_sent_file_is_linked_and_only_its_owner_lists_it(runtime, model):
    @tool
    def lookup() -> str:
        return "internal " * 9_000

    await deploy(runtime, Agent(name="a", tools=[lookup]))
    model.script(
        [call("lookup"), call("write_file", path="a [1].md", content="first")],
        call("send_file", path="a [1].md"),
        call("write_file", path="a [1].md", content="second"),
        "Here it is.",
        "Welcome.",
    )
    sent = {"session": "s", "caller": Caller("u1")}
    answer = await runtime.result(await runtime.send("a", "Go", **sent))
    [link] = re.fullmatch(r"Here it is.\n\n\[a \\\[1\\\].md\]\((\S+)\)", answer).groups()
    assert await runtime.result(await runtime.send("a", "Thanks", **sent)) == "Welcome."
    assert model.prompts[-1].messages[-2].content == "Here it is."

    app = create_app(runtime, require_keys=True, authenticate=lambda r: Caller(r.headers["who"]))
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url=link[:21]) as http:

        async def get(path, who="u1"):
            return await http.get(f"/api/agents/a/files{path}?session=s", headers={"who": who})

        assert (await http.get(link)).text == "first"
        listed = [file["key"] for file in (await get("")).json()["data"]]
        assert [key.split("/")[1] for key in listed] == ["a [1].md", "attachments"]
        assert (await get("/a [1].md")).text == "second"
        session = (await runtime.sessions.list()).data[0].id
        result = (await runtime.sessions.files("a", session))[-1].key
        refusals = await get(result), await get("", "u2"), await get("/a [1].md", "u2")
        assert (result[:9], [each.status_code for each in refusals]) == ("/results/", [404] * 3)

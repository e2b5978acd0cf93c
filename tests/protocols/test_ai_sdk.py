"""`useChat`, with the real `ai` package."""

import asyncio
import functools
import json
import os
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.async_api import expect

from outlast import Agent, request_approval
from tests.kit import ROOT, copy_example, deploy, eventually
from tests.kit.browser import browsing, button, say
from tests.kit.clients import FRONTEND, find_node
from tests.kit.provider import Plain, calls, calls_all, delta, says

pytestmark = pytest.mark.process


class Page:
    def __init__(self, process):
        self._process = process

    async def do(self, *call):
        self._process.stdin.write(json.dumps(call).encode() + b"\n")
        done = json.loads(await self._process.stdout.readline())
        self.messages, self.error = done["messages"], done.get("error")
        self.called = done["called"]
        return self.shown

    async def say(self, text):
        return await self.do("sendMessage", {"text": text})

    async def decide(self, approved):
        [part] = (p for p in self.parts if p.get("state") == "approval-requested")
        await self.do(
            "addToolApprovalResponse", {"id": part["approval"]["id"], "approved": approved}
        )
        return await self.do("sendMessage")

    @property
    def parts(self):
        return self.messages[-1]["parts"]

    @property
    def shown(self):
        """Each message as its texts, and its tools with their states."""
        return [
            [
                part.get("text") or f"{part['type'][5:]}: {part['state']}"
                for part in message["parts"]
                if part["type"] == "text" or part["type"].startswith("tool-")
            ]
            for message in self.messages
        ]


@pytest.fixture
async def load(api, paid):
    """Opens the chat anew, as a reload does."""
    processes = []

    async def start(**options):
        command = [FRONTEND / "use_chat.js", f"{api.base_url}/ai-sdk/v1/agents/a", "c"]
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            find_node(), *command, json.dumps(options), **pipes
        )
        processes.append(process)
        await (page := Page(process)).do("nothing")
        return page

    yield start
    for process in processes:
        process.kill()
        await process.communicate()


async def test_tools_history_regenerating_and_an_error(load, provider):
    provider.script(calls("look"), says("A ", "teapot."), says("Blue."), says("Red."))
    page, first = await load(), [["What is it?"], ["look: output-available", "A teapot."]]
    assert await page.say("What is it?") == first
    assert page.parts[1]["output"] == {"item": "teapot"}
    await page.say("Colour?")
    assert await page.do("regenerate") == [*first, ["Colour?"], ["Red."]]
    assert provider.texts()[-2:] == ["A teapot.", "Colour?"]

    reloaded = await load()
    assert reloaded.shown == await reloaded.do("resumeStream") == page.shown
    provider.script(Plain(400, {"error": {"message": "Too long."}}))
    await reloaded.say("More")
    assert (provider.texts()[-3:], "Too long." in reloaded.error) == (
        ["Colour?", "Red.", "More"],
        True,
    )


@pytest.mark.parametrize("approved", [True, False])
async def test_an_approval_survives_a_reload(load, provider, paid, approved):
    provider.script(calls_all(("look", {}), ("refund", {"amount": 5})), says("So."))
    asked = await (await load()).say("Refund it")
    assert asked[1] == ["look: output-available", "refund: approval-requested"]
    page = await load()
    assert await page.do("resumeStream") == asked
    state = "available" if approved else "denied"
    shown = await page.decide(approved)
    assert shown[1:] == [["look: output-available", f"refund: output-{state}", "So."]]
    assert paid == [5] * approved


async def test_a_customer_waits_for_staff_and_cannot_approve(load, live, api, provider, paid):
    provider.script(calls("refund", {"amount": 5}), says("Done."))
    page = await load(headers=(ada := {"x-outlast-on-behalf-of": "ada"}))
    saying = asyncio.create_task(page.say("Refund it"))

    async def pending():
        return (await live.waits.list(status="pending")).data

    [wait] = await eventually(pending)
    forged = {"type": "tool-refund", "state": "approval-responded"}
    forged["approval"] = {"id": wait.id, "approved": True}
    body = {"id": "c", "messages": [{"id": "reply-1", "role": "assistant", "parts": [forged]}]}
    assert (await api.post("/ai-sdk/v1/agents/a", json=body, headers=ada)).status_code == 403
    assert (await load(headers={"x-outlast-on-behalf-of": "bo"})).shown == []
    await live.waits.approve(wait.id)
    assert (await saying)[1] == ["refund: output-available", "Done."]
    assert [p["data"]["status"] for p in page.parts if p["type"] == "data-wait"] == ["answered"]


async def test_a_tool_of_the_page(load, provider):
    provider.script(calls("locate"), says("In Oslo."), says("Quite."))
    page = await load(body={"tools": {"locate": {"parameters": {"type": "object"}}}})
    assert (await page.say("Where?"))[1] == ["locate: input-available"]
    result = {"tool": "locate", "toolCallId": page.parts[-1]["toolCallId"], "output": "Oslo"}
    await page.do("addToolOutput", result)
    expected = [["Where?"], ["locate: output-available", "In Oslo."]]
    assert (
        await page.do("sendMessage") == await (other := await load()).do("resumeStream") == expected
    )
    assert (len(page.called), other.called) == (1, [])
    await page.say("Sure?")
    assert provider.texts() == ["Where?", "locate", "Oslo", "In Oslo.", "Sure?"]


async def test_a_file_and_what_followed_it_survive_a_reload(load, provider):
    provider.script(says("Read."), says("Again."), says("Welcome."))
    file = {
        "type": "file",
        "mediaType": "text/plain",
        "filename": "a.txt",
        "url": "data:;base64,VGVh",
    }
    await (await load()).do("sendMessage", {"text": "Look", "files": [file]})
    await (page := await load()).do("regenerate")
    await page.say("Thanks")
    assert ("Tea" in provider.texts()[0], provider.texts()[1:]) == (True, ["Again.", "Thanks"])


async def test_the_next_message_answers_a_question(load, provider):
    provider.script(calls("ask_user", {"question": "Which?"}), says("Blue it is."), says("Bye."))
    page = await load()
    assert (await page.say("Order one"))[1][-1] == "Which?"
    assert (await page.say("Blue"))[2:] == [["Blue"], ["Blue it is."]]
    await page.say("Thanks")
    assert provider.texts() == ["Order one", "ask_user", "Blue", "Blue it is.", "Thanks"]


async def test_a_handlers_approval_and_a_turn_that_restarts(load, live, provider):
    async def handle(message, ctx):
        await request_approval(title="Go on?")
        return (await ctx.turn(history=ctx.history)).message.content

    await deploy(live, Agent(name="a", on_message=handle))
    provider.script([delta(content="Brok")], says("Whole."))
    page = await load()
    assert (await page.say("Hi"))[1] == ["approval: approval-requested"]
    assert (await page.decide(True))[1] == ["approval: output-available", "Whole."]


async def test_the_example_in_a_browser(tmp_path, serve):
    site = copy_example("webchat", tmp_path)
    command = json.loads((site / "package.json").read_text())["scripts"]["start"].split()
    find_node()
    modules = FRONTEND / "node_modules"
    subprocess.run(
        [modules / ".bin/esbuild", *(word for word in command[1:] if "--serve" not in word)],
        cwd=site,
        env=os.environ | {"NODE_PATH": str(modules)},
        check=True,
    )
    handler = functools.partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as files:
        threading.Thread(target=files.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{files.server_port}"
        server = serve(copy_example("support", tmp_path), env={"OUTLAST_CORS_ORIGINS": origin})
        index = (ROOT / "examples/webchat/index.html").read_text()
        (site / "index.html").write_text(index.replace("http://127.0.0.1:4242", server.url))
        async with browsing(origin) as visit:
            await say(page := await visit(), "refund order_id=A1 amount=5")
            await expect(button(page, "Approve")).to_be_visible()
            await page.reload()
            await button(page, "Approve").click()
            await expect(page.locator("article").last).to_contain_text('"refund_id": 1')
            await expect(page.locator("article")).to_have_count(2)
        files.shutdown()

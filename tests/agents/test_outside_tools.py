"""Other people's tools, from their real packages."""

import base64
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from pydantic import BaseModel

from outlast import Agent, ambient
from outlast.agents import graph_tool, mcp_tools
from outlast.testing import call
from tests.kit import ROOT, deploy, eventually, free_port, pending, until
from tests.kit.documents import PNG
from tests.kit.provider import calls, says

os.environ["LANGSMITH_TRACING"] = "false"

COMMAND = [sys.executable, str(ROOT / "tests/kit/mcp_server.py")]


def results(model):
    return [message.content for message in model.prompts[-1].messages if message.role == "tool"]


async def test_a_langchain_tool_is_gated_and_journalled_like_ours(runtime, model):
    from langchain_core.tools import tool

    ran = []

    @tool
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        ran.append(a)
        return a + b

    @tool
    async def pay() -> str:
        """Pay."""
        raise ValueError("No funds")

    await deploy(runtime, Agent(name="a", tools=[add, pay], interrupt_on={"pay": True}))
    model.script(call("add", a="x"), call("add", a=1, b=2), call("pay"), "Done")
    run = await runtime.settle(await runtime.send("a", "Go"))
    await runtime.waits.approve((await pending(runtime, run))[0].id)
    await runtime.result(run)
    invalid, total, failure = results(model)
    assert ("did not run" in invalid, total, "No funds" in failure, ran) == (True, "3", True, [1])


async def test_a_graph_is_one_step(runtime, model):
    from deepagents import create_deep_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langgraph.graph import START, StateGraph

    class Count(BaseModel):
        n: int

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    graph = StateGraph(Count).add_sequence(
        [("up", lambda s: {"n": s.n + 1}), ("twice", lambda s: {"n": s.n * 2})]
    )
    deep = create_deep_agent(model=Model(messages=iter(["Found it."])))
    tools = [
        graph_tool(
            graph.add_edge(START, "up").compile(), name="sums", description="Sums.", input=Count
        ),
        graph_tool(deep, name="deep", description="Digs."),
    ]
    await deploy(runtime, Agent(name="a", tools=tools))
    model.script(call("sums", n=2), call("deep", task="Dig"), "Done")
    await runtime.result(run := await runtime.send("a", "Go"))
    assert results(model) == ['{"n": 6}', "Found it."]
    assert [row.name for row in await runtime.runs.steps(run.id) if row.kind == "tool"] == [
        "sums",
        "deep",
    ]


@pytest.fixture(params=["stdio", "http"])
def server(request):
    if request.param == "stdio":
        yield mcp_tools(command=COMMAND)
        return
    with subprocess.Popen([*COMMAND, str(port := free_port())]) as process:
        until(lambda: listens(port))
        yield mcp_tools(url=f"http://127.0.0.1:{port}/mcp")
        process.kill()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.process
async def test_an_mcp_server_is_shared_by_runs_and_its_questions_are_waits(server, live, provider):
    await deploy(live, Agent(name="a", tools=[server]))
    provider.script(
        calls("whoami"), says("A"), calls("whoami"), calls("book", {"day": "Friday"}), says("B")
    )
    await live.runs.result((await live.send("a", "U1", session="s")).id)
    run = await live.send("a", "U2", session="s")
    [wait] = await eventually(lambda: pending(live, run))
    assert (wait.kind, wait.title) == ("question", "For how many?")
    await live.waits.answer(wait.id, {"answers": {"guests": "many"}})
    [again] = await eventually(lambda: pending(live, run))
    assert "not of type 'integer'" in again.title
    await live.runs.settle(run.id)
    assert (await live.send("a", "4", session="s")).id == run.id
    assert await live.runs.result(run.id) == "B"
    first, second, booking = (text for role, text in provider.seen() if role == "tool")
    assert (first, booking) == (second, "Booked Friday for 4")


@pytest.mark.process
async def test_a_server_that_dies_in_a_call_is_started_again_with_its_secret(live, provider):
    async def env():
        return {"TOKEN": (await ambient.secrets.get("token")).unwrap().reveal()}

    (await live.client.secrets.set("token", "hunter2hunter2")).unwrap()
    server = mcp_tools(command=COMMAND, env=env, only=["whoami", "die"], prefix="x_")
    await deploy(live, Agent(name="a", tools=[server], files=False, planning=False))
    provider.script(calls("x_whoami"), calls("x_die"), calls("x_whoami"), says("Done"))
    await live.runs.result((await live.send("a", "Go")).id)
    before, lost, after = provider.texts()[2::2]
    assert (before != after, "outcome is unknown" in lost) == (True, True)
    assert not any(word in after for word in ("None", "hunter2"))
    assert [t["function"]["name"] for t in provider.requests[0]["tools"]] == ["x_die", "x_whoami"]


@pytest.mark.process
async def test_a_server_that_died_before_a_call_leaves_no_doubt(live, provider):
    def kill_then_call(request):
        if len(provider.requests) > 2:
            return says("Done")
        os.kill(pid := int(provider.texts()[-1].split()[0]), signal.SIGKILL)
        until(lambda: not psutil.pid_exists(pid))
        return calls("greet")

    await deploy(live, Agent(name="a", tools=[mcp_tools(command=COMMAND)]))
    provider.script(calls("whoami"))
    provider.respond = kill_then_call
    await live.runs.result((await live.send("a", "Go")).id)
    assert provider.texts()[-1] == "Hello"


async def test_a_server_that_cannot_start_fails_the_run_by_name(runtime):
    await deploy(runtime, Agent(name="a", tools=[mcp_tools(command=["no-such-program"])]))
    with pytest.raises(Exception, match="no-such-program"):
        await runtime.result(run := await runtime.send("a", "Go"))
    assert (await runtime.runs.get(run.id)).error.code == "mcp_unavailable"


@pytest.mark.process
async def test_the_model_sees_an_mcp_tool_s_image(runtime, model):
    data = base64.b64encode(PNG).decode()
    await deploy(runtime, Agent(name="a", tools=[mcp_tools(command=COMMAND)]))
    model.script(call("picture", data=data), "Done")
    await runtime.result(await runtime.send("a", "Go"))
    assert "A chart" in results(model)[0]
    assert model.prompts[-1].messages[-1].images == [f"data:image/png;base64,{data}"]

"""Listing, reading, forking and deleting sessions."""

import pytest

from outlast import Agent
from outlast.agents import ask_user
from outlast.testing import call
from tests.kit import deploy, refused

pytestmark = pytest.mark.contract


@pytest.fixture
async def say(runtime, model):
    await deploy(runtime, Agent(name="a", tools=[ask_user]))

    async def said(session, text, *turns):
        model.script(*turns)
        await runtime.settle(await runtime.send("a", text, session=session))
        return [message.content for message in model.prompts[-1].messages]

    return said


async def test_sessions_are_listed_by_their_last_message(runtime, say):
    for name in ("one", "two", "three", "one"):
        await say(name, "Hi", "Hello")
    first = await runtime.sessions.list(limit=2)
    rest = await runtime.sessions.list(cursor=first.next_cursor)
    assert [session.id for session in first.data + rest.data] == ["one", "three", "two"]
    assert (await runtime.sessions.list(agent="b")).data == []


async def test_a_fork_outlives_its_deleted_source(runtime, say):
    work = [call("write_file", path="f", content="kept"), call("write_todos", todos=[])]
    await say("s", "U1", work, "A1")
    await say("s", "U2", "A2")
    a1 = (await runtime.sessions.get("a", "s")).messages[-3]
    await runtime.sessions.fork("a", "s", at=a1.id, to="t")
    with refused("session_exists"):
        await runtime.sessions.fork("a", "s", to="t")

    await runtime.sessions.delete("a", "s")
    with refused("session_not_found"):
        await runtime.sessions.get("a", "s")
    assert (await runtime.runs.list()).data == []
    seen = await say("t", "U3", call("read_file", path="f"), "A3")
    assert (seen[0], seen[-4:]) == ("U1", ["A1", "U3", "", "1\tkept"])
    assert (await runtime.sessions.get("a", "t")).state == {"todos": []}
    assert await say("s", "Anew", call("ls"), "Hi") == ["Anew", "", "There are no files here."]


async def test_a_session_that_waits_is_not_deleted(runtime, say):
    await say("s", "Hi", call("ask_user", question="Yes?"))
    with refused("run_state_conflict", "Cancel it first"):
        await runtime.sessions.delete("a", "s")

"""The published chainlesschain-agent-sdk drives `outlast`, and judges all that it is sent."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

import chainlesschain_agent_sdk as cc
import pytest
from chainlesschain_agent_sdk import generated_app_protocol as judge

from outlast.host import validate_event
from tests.host.conftest import orders, with_servers
from tests.kit import eventually

COMMAND = str(Path(sys.executable).with_name("outlast"))


@contextlib.asynccontextmanager
async def driven(place, callbacks, **options):
    seen = []
    given = cc.AgentSessionOptions(
        cli_path=COMMAND,
        cwd=str(place["cwd"]),
        env={**os.environ, **place["env"]},
        extra_args=("--workspace", str(place["workspace"])),
        **options,
    )
    session = cc.AgentSession(
        given, on_event=lambda event: seen.append(event.to_dict()), **callbacks
    )

    async def ask(*calls):
        await session.send(calls[0] if isinstance(calls[0], str) else orders(*calls))
        return (await session.next_result()).to_dict()

    await session.start()
    try:
        async with asyncio.timeout(90):
            await eventually(lambda: seen, 60)
            yield session, ask, lambda type: [event for event in seen if event["type"] == type]
    finally:
        await session.close()
    for event in seen:
        ok, errors = judge.validate_canonical_agent_stream_event(event)
        assert ok, (event, errors)
        validate_event(event)
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))


@pytest.mark.process
async def test_a_session_through_approvals_questions_interrupt_resume_and_fork(place, provider):
    with_servers(place["workspace"], "tests/kit/mcp_server.py")
    verdicts = [True, {"kind": "decline", "reason": "Too much"}, {"kind": "acceptForSession"}, True]
    callbacks = {
        "on_approval": lambda event: verdicts.pop(0),
        "on_question": lambda event: "blue",
        "on_elicitation": lambda event: {"action": "accept", "content": {"guests": 4}},
    }
    async with driven(place, callbacks) as (session, ask, of):
        assert (await ask("héllo"))["result"] == "You said héllo"
        assert [each["event"]["delta"]["text"] for each in of("stream_event")] == [
            "You said ",
            "héllo",
        ]
        assert (await ask(["pay", {"amount": 1}]))["result"] == "Done: paid 1"
        assert "Too much" in (await ask(["pay", {"amount": 2}]))["result"]
        assert (await ask(["pay", {"amount": 3}]))["result"] == "Done: paid 3"
        assert (
            "paid 4" in (await ask(["clerk", {"task": orders(["pay", {"amount": 4}])}]))["result"]
        )
        assert [each["status"] for each in of("subagent_completed")] == ["completed"]
        assert (await ask(["ask_user", {"question": "Colour?"}]))["result"] == "Done: blue"
        assert "Booked Monday for 4" in (await ask(["book", {"day": "Monday"}]))["result"]
        assert len(of("elicitation_complete")) == 1

        await session.send(orders(["relay", {"name": "x", "after": "never"}]))
        await eventually(lambda: of("tool_use")[-1]["tool"] == "relay")
        await session.interrupt()
        assert (await session.next_result()).subtype == "interrupted"

        await session.write({"type": "nonsense"})
        assert (await session.next_result()).is_error
        await session.write({"type": "hello", "protocol_version": 2})
        await session.feedback("positive")
        await session.resume_assist("skip")
        await session.slash_command("r1", "status")
        await session.plan_control("enter")
        assert "plan mode" in (await ask(["pay", {"amount": 3}]))["result"]
        assert all(map(of, ("feedback_ack", "resume_ack", "slash_command_result", "plan_update")))
        assert of("system")[1]["downgraded"]
        assert of("feedback_ack")[0]["ok"]
        await session.compact()
        await ask("after")
        assert of("compaction")[0]["stats"]["compacted"]
        assert "Notes on the earlier part" in provider.texts()[0]
        id = of("system")[0]["session_id"]

    async with driven(place, {}, resume=id) as (_, ask, of):
        assert of("system")[0]["resumed_messages"] > 20
        assert (await ask(["pay", {"amount": 3}]))["result"] == "Done: paid 3"
        assert "rejected" in (await ask(["pay", {"amount": 1}]))["result"]
        await ask(["book", {"day": "Monday"}])
        assert of("elicitation_deferred")[0]["mode"] == "form"

    with_servers(place["workspace"])
    async with driven(place, {}, resume=id, fork_session=True) as (_, ask, of):
        assert of("system")[0]["session_id"] != id
        assert of("system")[0]["resumed_messages"] > 20
        assert "rejected" in (await ask(["pay", {"amount": 3}]))["result"]


@pytest.mark.process
async def test_the_app_server(place, tmp_path):
    notes = []

    def serve(request):
        if request["method"] == "question/answer":
            return {"answer": "blue"}
        assert judge.validate_protocol_definition("ApprovalRequest", request["params"]["request"])[
            0
        ]
        return {"kind": "acceptOnce"}

    options = cc.AppServerClientOptions(
        cli_path=COMMAND,
        cwd=str(place["workspace"]),
        env={**os.environ, **place["env"]},
        storage_backend="jsonl",
        state_directory=str(tmp_path / "state"),
    )
    client = cc.AppServerClient(options, on_server_request=serve, on_notification=notes.append)

    def told(method):
        return [note["params"] for note in notes if note["method"] == method]

    async def refusal(method, **params):
        with pytest.raises(cc.AppServerRpcError) as raised:
            await client.request(method, params)
        return raised.value.code

    await client.start()
    try:
        await client.request("thread/start", {"threadId": "t", "title": "First"})
        long = "\N{GRINNING FACE}" * 7_000
        asked = orders(
            ["pay", {"amount": 1}],
            ["ask_user", {"question": long}],
            ["relay", {"name": "x", "after": "go"}],
        )
        start = {"threadId": "t", "input": asked, "idempotencyKey": "k"}
        turn = await client.request("turn/start", start)
        assert await client.request("turn/start", start) == turn
        assert await refusal("turn/start", threadId="t", input="more") == -32009
        assert await refusal("thread/read", threadId="nope") == -32004
        assert await refusal("thread/melt") == -32601
        (place["workspace"] / "go").touch()
        [ended] = await eventually(lambda: told("turn/completed"))
        assert (ended["turn"]["status"], ended["result"]) == (
            "completed",
            "Done: blue | paid 1 | x",
        )

        stuck = {"threadId": "t", "input": orders(["relay", {"name": "y", "after": "never"}])}
        turn = (await client.request("turn/start", stuck))["turn"]
        await client.request("turn/interrupt", {"threadId": "t", "turnId": turn["id"]})
        [ended] = await eventually(lambda: told("turn/completed")[1:])
        assert ended["turn"]["status"] == "interrupted"

        await client.request("thread/fork", {"threadId": "t", "newThreadId": "u"})
        await client.request("thread/archive", {"threadId": "t"})
        [thread] = (await client.request("thread/list", {}))["threads"]
        assert (thread["id"], thread["parentThreadId"]) == ("u", "t")
        events, more = [], True
        while more:
            page = await client.request(
                "thread/read", {"threadId": "u", "afterEventSeq": len(events)}
            )
            events, more = events + page["events"], page["hasMore"]
        assert "".join(e["content"] for e in events if e["itemId"] == events[0]["itemId"]) == asked
    finally:
        await client.close()
    for note in notes:
        assert judge.validate_protocol_message(note)[0]
        for shape in {"thread", "turn", "item"} & note["params"].keys():
            ok, errors = judge.validate_protocol_definition(shape.title(), note["params"][shape])
            assert ok, errors
    assert len(told("item/started")) == len(told("item/completed")) > 0

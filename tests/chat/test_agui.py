"""What only AG-UI has, through npm's client. Any warning of the client's fails a test."""

import threading

import httpx2
import pytest

from tests.kit import until
from tests.kit.clients import Failed
from tests.kit.provider import calls, calls_all, delta, says

LOCATE = [{"name": "locate", "description": "Where the user is.", "parameters": {"type": "object"}}]


@pytest.fixture
def window(connect):
    return connect("agui")


def result(call_id, text):
    return {"role": "tool", "toolCallId": call_id, "content": text}


@pytest.mark.process
def test_twenty_messages_store_forty_under_the_ids_that_the_client_has(desk, provider, window):
    provider.respond = lambda request: says("Same")
    for _ in range(20):
        window.say("Again")
    stored = [message["client_id"] or message["id"] for message in desk.stored(window)]
    assert (len(stored), stored) == (40, [message["id"] for message in window.messages])
    assert window.seen("TEXT_MESSAGE_START")[0]["messageId"] == stored[-1]


@pytest.mark.process
def test_an_approval_then_a_frontend_tool(desk, provider, window):
    provider.script(calls("refund"), calls("locate"), says("Sent to Oslo."))
    window.say("Refund me", tools=LOCATE, context=[{"description": "Page", "value": "Checkout"}])
    assert "Page:\nCheckout" in provider.requests[0]["messages"][0]["content"]
    [interrupt], [call] = window.outcome["interrupts"], window.messages[-1]["toolCalls"]
    assert (interrupt["reason"], interrupt["toolCallId"]) == ("tool_call", call["id"])
    assert [e["type"] for e in window.events[-3:-1]] == ["STATE_SNAPSHOT", "MESSAGES_SNAPSHOT"]

    call["function"]["arguments"] = '{"amount": 500}'
    window.resume({"approved": True}, tools=LOCATE)
    [pending] = window.outcome["pendingToolCallIds"]
    assert window.send(result(pending, "Oslo")) == "Sent to Oslo."
    assert provider.texts() == ["Refund me", "refund", "did refund 5", "locate", "Oslo"]
    assert (desk.done(), window.outcome) == (["refund 5"], {"type": "success"})


@pytest.mark.process
def test_each_entry_of_a_resume_counts_once_and_only_in_its_thread(desk, provider, window, connect):
    provider.script(
        calls_all(*[("refund", {"amount": n}) for n in (1, 2, 3)]), says("Hi"), says("Done")
    )
    window.say("Go")
    first = window.outcome["interrupts"][0]["id"]
    foreign = {"interruptId": first, "status": "resolved", "payload": {"approved": True}}
    connect("agui").say("Hello", resume=[foreign])
    desk.decide(desk.waits(window, 3)[2], False)
    answers = [{"approved": True, "editedArgs": {"amount": 7}}, None, {"approved": True}]
    assert (window.resume(*answers), desk.done()) == ("Done", ["refund 7"])
    assert (window.send(resume=[foreign]), desk.done()) == ("", ["refund 7"])


@pytest.mark.process
def test_a_bad_answer_or_a_message_is_refused_while_an_approval_is_open(desk, provider, window):
    provider.script(calls("refund"))
    window.say("Go")
    body = {"threadId": window.session, "runId": "r", "messages": window.messages}
    entry = {"interruptId": window.outcome["interrupts"][0]["id"], "status": "resolved"}
    for change, status in [
        ({"resume": [entry | {"payload": {"approved": True, "editedArgs": {"amount": "x"}}}]}, 400),
        ({"resume": [entry]}, 400),
        ({"messages": [*window.messages, {"id": "new", "role": "user", "content": "Well?"}]}, 423),
        ({"messages": "none"}, 400),
    ]:
        assert (
            httpx2.post(f"{desk.url}/agui/v1/agents/desk", json=body | change).status_code == status
        )
    assert len(desk.waits(window)) == 1


@pytest.mark.process
def test_a_question_is_answered_or_dismissed(provider, window):
    provider.script(*[calls("ask_user", {"question": "Colour?"})] * 2, says("Red then."))
    window.say("Paint")
    [interrupt] = window.outcome["interrupts"]
    assert (interrupt["reason"], interrupt["responseSchema"]["required"]) == (
        "input_required",
        ["answer"],
    )
    window.resume({"answer": "Red"})
    assert window.resume(None) == "Red then."
    assert (provider.texts()[2], "chose not to answer" in provider.texts()[4]) == ("Red", True)


@pytest.mark.process
def test_a_frontend_tool_s_result_may_come_late(provider, window):
    provider.script(calls("locate"), says("A2"), says("Oslo, then."), says("A4"))
    window.say("Where?", tools=LOCATE)
    [pending] = window.outcome["pendingToolCallIds"]
    assert window.say("Never mind") == "A2"
    window.messages.insert(2, {"id": "late", **result(pending, "Oslo")})
    assert window.send() == "Oslo, then."
    window.say("U4")
    assert [role for role, _ in provider.seen()].count("tool") == 1
    assert sum(text.endswith("\nOslo") for text in provider.texts()) == 1


@pytest.mark.process
def test_state_is_shared_but_only_editable_keys_are_the_client_s(provider, window):
    todos = [{"content": "Paint", "status": "completed"}]
    provider.script(calls("paint"), calls("write_todos", {"todos": todos}), says("Done"))
    window.state = {"colour": "red", "is_admin": True}
    window.say("Go")
    assert provider.texts()[2] == "['colour']"
    assert [event["delta"][0]["path"] for event in window.seen("STATE_DELTA")] == [
        "/wall~1paint",
        "/todos",
    ]
    assert window.state == {"colour": "red", "wall/paint": "red", "todos": todos}


@pytest.mark.process
def test_a_subagent_is_shown_and_its_approval_surfaces(desk, provider, window):
    provider.script(
        calls("clerk", {"task": "Chore"}), calls("refund"), says("Did it."), says("Done")
    )
    window.say("Go")
    [started], [interrupt] = window.seen("SUBAGENT_STARTED"), window.outcome["interrupts"]
    assert (started["name"], interrupt["subagentRunId"]) == ("clerk", started["subagentRunId"])
    assert interrupt["metadata"]["payload"] == {"amount": 5}
    assert (window.resume({"approved": True}), desk.done()) == ("Done", ["refund 5"])
    assert window.seen("SUBAGENT_FINISHED")[0]["outcome"] == {"type": "success"}


@pytest.mark.process
def test_a_client_that_lost_its_stream_gets_the_rest(desk, provider, window):
    provider.script(calls("counter"), says("Done"))
    desk.stall()
    window.say("Go", abortAt="TOOL_CALL_END")
    desk.release()
    assert (window.send(), desk.done()) == ("Done", ["counter"])
    assert [message["role"] for message in window.messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    shown, window.messages = window.messages, []
    window.send()
    assert {m["id"] for m in window.messages} == {m["id"] for m in shown}
    assert len(provider.requests) == 2


@pytest.mark.process
def test_text_that_is_written_again_is_an_error_and_then_mended(desk, provider, window):
    provider.script([delta(content="Half")], says("Whole"))
    with pytest.raises(Failed, match="being written again"):
        window.say("Go")
    window.send()
    assert [message["content"] for message in window.messages] == ["Go", "Whole"]


@pytest.mark.process
def test_a_cancelled_run_is_a_deliberate_stop(desk, provider, window):
    provider.script(calls("counter"))
    desk.stall()

    def cancel():
        until(desk.done)
        desk.post(f"/api/runs/{desk.last_run(window)['id']}/cancel")

    threading.Thread(target=cancel).start()
    window.say("Go")
    assert window.outcome == {"type": "cancelled"}


@pytest.mark.process
def test_a_fork_is_opened_without_a_run(desk, provider, window, connect):
    provider.script(says("A1"), says("A2"))
    window.say("U1")
    fork = connect("agui", desk.post(f"/api/sessions/desk/{window.session}/fork")["id"])
    fork.send()
    assert fork.messages == window.messages
    assert (fork.say("U2"), provider.texts()) == ("A2", ["U1", "A1", "U2"])

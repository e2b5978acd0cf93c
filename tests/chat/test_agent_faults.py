"""What goes wrong in an agent's loop, met through each official client by a real server."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.kit import until
from tests.kit.clients import ERRORS
from tests.kit.provider import USAGE, Plain, calls, calls_all, delta, says


@contextlib.contextmanager
def meanwhile(window, text):
    """Say something whose reply will be cut off."""
    with ThreadPoolExecutor() as pool:
        pool.submit(window.say, text)
        yield


def test_a_crash_inside_a_once_tool_is_an_unknown_outcome(desk, provider, connect):
    provider.script(calls("counter"), says("I must check."))
    desk.stall()
    with meanwhile(window := connect("anthropic"), "Go"):
        until(desk.done)
        desk.restart()
    assert desk.answer(window) == "I must check."
    assert "unknown" in provider.texts()[-1]
    assert (desk.done(), len(provider.requests)) == (["counter"], 2)


@pytest.mark.process
def test_a_waiting_run_outlasts_edits_and_a_restart_with_its_reasoning(desk, provider, connect):
    signed = [{"type": "reasoning.encrypted", "data": "opaque", "index": 0}]
    provider.script(calls("refund", reasoning_details=signed), says("Refunded."))
    window = connect("agui")
    window.say("Refund me")
    source = desk.workspace / "agents/desk/agent.py"
    original = source.read_text()
    added = original.replace("gates = ", "extra = tool(name='extra')(lambda: 1)\ngates = ")
    source.write_text(added.replace("Count.", "Add one.").replace("nap, ask", "nap, extra, ask"))
    try:
        edit = desk.cli("prompts", "set", "desk", "--agent", "desk", "--publish", input="Be brief.")
        assert edit.returncode == 0
        desk.restart()
        assert window.resume({"approved": True}) == "Refunded."
    finally:
        source.write_text(original)
    assert provider.requests[1]["messages"][-2]["reasoning_details"] == signed
    assert "extra" in [tool["function"]["name"] for tool in provider.requests[1]["tools"]]


def test_a_subagent_s_approval_outlasts_a_restart(desk, provider, connect):
    provider.script(
        calls("clerk", {"task": "Chore"}),
        calls("counter"),
        calls("refund"),
        says("Did it."),
        says("Done."),
    )
    window = connect("openai")
    assert "Approve refund" in window.say("Go")
    desk.restart()
    desk.decide(*desk.waits(window))
    assert desk.answer(window) == "Done."
    assert (desk.done(), len(provider.requests)) == (["counter", "refund 5"], 5)
    assert provider.texts() == ["Go", "clerk", "Did it."]


@pytest.mark.process
def test_an_empty_reply_is_asked_for_again_but_not_for_ever(provider, window):
    provider.script(says(), says("Here"))
    assert window.say("U1") == "Here"
    provider.respond = lambda request: says()
    with pytest.raises(ERRORS, match="nothing 3 times"):
        window.say("U2")
    assert len(provider.requests) == 5


@pytest.mark.process
def test_unusable_arguments_are_the_model_s_to_mend(desk, provider, window):
    provider.script(
        calls("counter", '{"label": "cut'),
        calls("counter", "[1]"),
        calls("counter", ""),
        says("Done"),
    )
    assert window.say("Go") == "Done"
    assert ["did not run" in text for text in provider.texts()[2::2]] == [True, True, False]
    assert desk.done() == ["counter"]


def test_retry_after_is_obeyed(provider, connect):
    provider.script(Plain(429, {"error": {"message": "slow"}}, {"retry-after": "2"}), says("Hi"))
    assert connect("anthropic").say("Go") == "Hi"
    assert provider.times[1] - provider.times[0] >= 2


@pytest.mark.process
def test_an_error_under_status_200_is_shown_and_is_no_turn(desk, provider, window):
    provider.respond = lambda request: Plain(
        200, {"error": {"message": "No such key", "code": 401}}
    )
    with pytest.raises(ERRORS, match="No such key"):
        window.say("Go")
    assert [message["role"] for message in desk.stored(window)] == ["user"]


@pytest.mark.process
def test_a_stream_that_breaks_off_runs_nothing_and_doubles_nothing(desk, provider, window):
    half = calls("counter", content="Half")[:2]
    provider.script([*half[:1], gate := threading.Event(), *half[1:]], says("Whole"))
    threading.Thread(target=lambda: until(lambda: provider.requests) and gate.set()).start()
    with contextlib.suppress(*ERRORS):
        assert window.say("Go") == "Whole"
    assert (desk.answer(window), desk.done()) == ("Whole", [])
    assert [message["content"] for message in desk.stored(window)] == ["Go", "Whole"]


@pytest.mark.process
def test_a_loose_provider_loses_no_call_and_no_text(desk, provider, window):
    pieces = [{"function": {"name": "counter", "arguments": {"label": label}}} for label in "ab"]
    loose = [delta(content=[{"type": "text", "text": "On it."}]), delta("stop", tool_calls=pieces)]
    provider.script([*loose, USAGE], says("Done"))
    assert window.say("Go").replace("\n", "") == "On it.Done"
    assert sorted(desk.done()) == ["a", "b"]


@pytest.mark.process
def test_gated_calls_are_decided_in_any_order(desk, provider, window):
    provider.script(calls_all(*[("refund", {"amount": n}) for n in (1, 2, 3)]), says("Done"))
    window.say("Go")
    first, second, third = desk.waits(window, 3)
    desk.decide(third)
    until(lambda: desk.done() == ["refund 3"])
    with pytest.raises(httpx2.HTTPStatusError, match="409"):
        desk.decide(third, payload={"amount": 99})
    desk.decide(second, False, reason="Too much")
    desk.decide(first, payload={"amount": 7})
    assert (desk.answer(window), desk.done()) == ("Done", ["refund 3", "refund 7"])
    assert "Too much" in provider.texts()[-2]


@pytest.mark.process
def test_after_a_cancel_the_model_sees_what_was_done_and_what_was_not(desk, provider, window):
    provider.script(
        calls_all(("counter", {"label": "quick"}), ("counter", {"label": "slow"})), says("I see.")
    )
    desk.stall("slow")
    with meanwhile(window, "Go"):
        until(lambda: len(desk.done()) == 2 and len(desk.stored(window)) == 3)
        desk.post(f"/api/runs/{desk.last_run(window)['id']}/cancel")
    assert window.say("Well?") == "I see."
    _, _, quick, slow, _ = provider.texts()
    assert (quick, "cancelled" in slow) == ("did quick", True)


@pytest.mark.process
def test_two_messages_at_once_run_in_order(desk, provider, connect, window):
    provider.script(calls("counter"), says("A1"), says("A2"))
    other = connect("openai", window.session)
    desk.stall()
    with meanwhile(other, "U1"):
        until(desk.done)
        with meanwhile(window, "U2"):
            until(lambda: desk.last_run(window)["status"] == "queued")
            desk.release()
    assert provider.texts() == ["U1", "counter", "did counter", "A1", "U2"]

"""What goes wrong between a chat client and a server."""

import json
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from outlast.core.codec import dumps
from tests.kit import until
from tests.kit.clients import ERRORS
from tests.kit.provider import Plain, calls, calls_all, delta, says

PIXEL = "data:image/png;base64,iVBORw0KGgo="
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def whole(window, text, client=None, **options):
    """One message without streaming."""
    client = client or window.client
    request = {"model": "desk", "messages": [{"role": "user", "content": text}], **options}
    if hasattr(client, "chat"):
        return client.chat.completions.create(**request).choices[0].message.content
    return client.messages.create(max_tokens=9, **request).content[0].text


@pytest.mark.process
def test_parts_are_read_in_every_role_and_invented_members_are_ignored(provider, window):
    provider.script(says("Hi"))
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "two"}]
    is_agui = hasattr(
        window, "resume"
    )  # It has parts only for users and tools, and strips the rest.
    history = [
        {"role": role, "content": parts, "invented": 1}
        if not is_agui
        else {"role": role, "content": parts if role == "user" else "One\ntwo"}
        for role in ("system", "user", "assistant", "user")
    ]
    more = {"forwardedProps": {"invented": 1}} if is_agui else {"extra_body": {"invented": 1}}
    assert window.send(*history, tools=[], **more) == "Hi"
    assert all(
        message["content"].endswith("One\ntwo") for message in provider.requests[0]["messages"]
    )
    assert len(provider.requests[0]["messages"]) == 4
    assert "invented" not in json.dumps(provider.requests)


@pytest.mark.process
def test_an_image_reaches_the_model(provider, connect):
    data = PIXEL.partition(",")[2]
    for wire, image in {
        "openai": {"type": "image_url", "image_url": {"url": PIXEL}},
        "anthropic": {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": data},
        },
        "agui": {
            "type": "image",
            "source": {"type": "data", "mimeType": "image/png", "value": data},
        },
    }.items():
        provider.script(says("A dot"), says("Yes"))
        (window := connect(wire)).say([image])
        window.say("Sure?")
        assert provider.texts() == [
            [{"type": "image_url", "image_url": {"url": PIXEL}}],
            "A dot",
            "Sure?",
        ]


def test_the_sdk_s_retries_do_not_repeat_a_slow_tool(desk, provider, connect, wire):
    provider.script(calls("counter"), says("Done"))
    window = connect(wire, session=False)
    desk.stall()

    def release_on_retry(request):
        if request.headers["x-stainless-retry-count"] == "1":
            desk.release()

    with httpx2.Client(event_hooks={"request": [release_on_retry]}) as http:
        assert (
            whole(window, "Go", window.client.with_options(timeout=1, http_client=http)) == "Done"
        )
    assert desk.done() == ["counter"]


@pytest.mark.process
def test_a_failure_after_a_tool_raises_and_the_next_message_knows_of_the_tool(
    desk, provider, window
):
    provider.script(calls("counter"), Plain(400, {"error": {"message": "bad"}}), says("Sorry"))
    with pytest.raises(ERRORS, match="bad"):
        window.say("U1")
    assert (desk.last_run(window)["status"], desk.done()) == ("failed", ["counter"])
    window.say("U2")
    assert provider.texts() == ["U1", "counter", "did counter", "U2"]


def test_a_failure_without_streaming_is_not_resent(desk, provider, connect, wire):
    provider.script(calls("counter"), Plain(400, {"error": {"message": "bad"}}))
    with pytest.raises(ERRORS, match="bad") as caught:
        whole(connect(wire), "Go")
    assert caught.value.response.request.headers["x-stainless-retry-count"] == "0"
    assert (
        desk.get(f"/api/runs/{caught.value.response.headers['x-outlast-run']}")["status"]
        == "failed"
    )


def test_a_dropped_stream_is_reattached_from_any_point(desk, provider, connect):
    provider.script(calls("counter"), says("Do", "ne"))
    desk.stall()
    request = {"model": "desk", "messages": [{"role": "user", "content": "Go"}], "max_tokens": 9}
    with connect("anthropic").client.messages.create(stream=True, **request) as stream:
        until(desk.done)
    desk.release()

    def events(after):
        url = f"{desk.url}/api/runs/{stream.response.headers['x-outlast-run']}/events"
        lines = httpx2.get(url, headers={"last-event-id": str(after)}).text.splitlines()
        return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]

    every = events(0)
    assert (every[-1]["output"], desk.done()) == ("Done", ["counter"])
    assert all(events(event["seq"]) == every[n:] for n, event in enumerate(every, 1))


@pytest.mark.process
def test_the_model_sees_the_visible_branch_with_the_results_behind_it(provider, window):
    provider.script(calls("counter"), *map(says, ["A1", "A2", "A2 again", "A3", "A4"]))
    start = ["U1", "counter", "did counter", "A1"]
    window.say("U1")
    window.say("U2")
    first = list(window.messages)
    window.messages.pop()
    assert (window.send(), provider.texts()) == ("A2 again", [*start, "U2"])
    window.messages.pop()
    window.messages[-1] = window.messages[-1] | {"content": "Edited"}
    assert (window.send(), provider.texts()) == ("A3", [*start, "Edited"])
    window.messages = first
    assert (window.say("U3"), provider.texts()) == ("A4", [*start, "U2", "A2", "U3"])


@pytest.mark.parametrize("session", [True, False])
def test_the_notice_stands_for_the_refund(desk, provider, connect, wire, session):
    provider.script(calls("refund"), says("Refunded."), says("Welcome."))
    window = connect(wire, session)
    assert "Waiting for a person" in window.say("Refund me")
    with pytest.raises(ERRORS, match="waits for a person") as busy:
        window.say("Well?")
    assert busy.value.status_code == 423
    window.messages.pop()
    desk.decide(*desk.waits(window))
    desk.answer(window)
    window.say("Thanks")
    assert provider.texts() == ["Refund me", "refund", "did refund 5", "Refunded.", "Thanks"]
    assert desk.done() == ["refund 5"]


@pytest.mark.parametrize("session", [True, False])
def test_a_message_answers_a_question_and_is_seen_once(provider, connect, wire, session):
    asks = [calls("ask_user", {"question": question}) for question in ("Colour?", "Size?")]
    provider.script(*asks, says("Red and big."), says("Bye."))
    window = connect(wire, session)
    assert window.say("Paint").startswith("Colour?\n\n[Waiting")
    assert window.say("Red").startswith("Size?\n\n[Waiting")
    assert window.say("Big") == "Red and big."
    window.say("Thanks")
    assert provider.texts() == [
        "Paint",
        "ask_user",
        "Red",
        "ask_user",
        "Big",
        "Red and big.",
        "Thanks",
    ]


def test_a_resent_answer_does_not_answer_the_next_question(provider, connect):
    provider.script(*[calls("ask_user", {"question": question}) for question in ("One?", "Two?")])
    window = connect("openai")
    window.say("Go")
    for count in "01":
        headers = window.headers | {"x-stainless-retry-count": count}
        assert whole(window, "Yes", extra_headers=headers).startswith("Two?")


def test_a_long_sleep_ends_the_reply_with_a_notice(desk, provider, connect, wire):
    provider.script(calls("nap"), says("Awake."))
    window = connect(wire)
    assert "This goes on by itself" in window.say("Nap")
    desk.post(f"/api/runs/{desk.waits(window)[0]['run_id']}/wake")
    assert (desk.answer(window), provider.texts()[-1]) == ("Awake.", "rested")


def test_a_title_request_touches_nothing(desk, provider, connect, wire):
    provider.script(says("A1"), says("A title"))
    window = connect(wire)
    window.say("U1")
    before = desk.stored(window), desk.last_run(window)
    headers = window.headers | {"x-openwebui-task": "title_generation"}
    assert whole(window, "Name this chat", extra_headers=headers) == "A title"
    assert ("tools" in provider.requests[1], provider.requests[1]["max_tokens"]) == (False, 1024)
    assert (desk.stored(window), desk.last_run(window)) == before


@pytest.mark.parametrize("session", [True, False])
def test_a_client_s_tool_goes_back_to_it_and_ours_does_not(desk, provider, connect, wire, session):
    provider.script(calls("counter"), calls("locate", {"n": 1}), says("In Oslo."), says("Bye"))
    window = connect(wire, session)
    if wire == "openai":
        tools = [{"type": "function", "function": {"name": "locate", "parameters": SCHEMA}}]
        window.say("Where?", tools=tools)
        [call] = window.reply.choices[0].message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("locate", {"n": 1})
        assert window.reply.choices[0].finish_reason == "tool_calls"
        answer = window.send(
            {"role": "tool", "tool_call_id": call.id, "content": "Oslo"}, tools=tools
        )
    else:
        tools = [{"name": "locate", "input_schema": SCHEMA}]
        window.say("Where?", tools=tools)
        [call] = window.reply.content
        assert (call.name, call.input, window.reply.stop_reason) == ("locate", {"n": 1}, "tool_use")
        answer = window.say(
            [{"type": "tool_result", "tool_use_id": call.id, "content": "Oslo"}], tools=tools
        )
    assert answer == "In Oslo."
    window.say("Thanks")
    assert provider.texts() == [
        "Where?",
        "counter",
        "did counter",
        "locate",
        "Oslo",
        "In Oslo.",
        "Thanks",
    ]


def test_a_client_s_schema_is_enforced(provider, connect, wire):
    provider.script(says('{"n": "many"}'), says('```json\n{"n": 3}\n```'))
    options = {
        "openai": {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "n", "schema": SCHEMA},
            }
        },
        "anthropic": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    }
    assert json.loads(connect(wire).say("Count", **options[wire])) == {"n": 3}
    assert "'many' is not of type 'integer'" in provider.texts()[-1]
    assert dumps(SCHEMA) in provider.requests[0]["messages"][0]["content"]


@pytest.mark.process
def test_reasoning_is_streamed_apart_from_text(provider, connect):
    thinking = [delta(reasoning_content="Hm"), delta(content="A"), delta(reasoning_content="m")]
    provider.respond = lambda request: [*thinking, *says("B")]
    window = connect("openai")
    assert window.say("Go") == "AB"
    assert window.messages[-1]["reasoning_content"] == "Hmm"
    window = connect("anthropic")
    assert window.say("Go", thinking={"type": "adaptive"}) == "AB"
    assert [block.type for block in window.reply.content] == ["thinking", "text"] * 2
    assert (window.say("More"), len(window.reply.content)) == ("AB", 1)
    assert provider.texts() == ["Go", "AB", "More"]
    window = connect("agui")
    assert window.say("Go") == "AB"
    assert "".join(m["content"] for m in window.messages if m["role"] == "reasoning") == "Hmm"


@pytest.mark.process
@pytest.mark.parametrize("wire", ["openai", "anthropic", "agui"])
def test_an_unknown_agent_is_a_404_that_lists_the_known(connect, wire):
    with pytest.raises(ERRORS, match=r"(?s)404.*Known: desk"):
        connect(wire, agent="nobody").say("Hi")


def test_anthropic_s_other_routes(desk, provider, connect):
    client = connect("anthropic").client
    assert [model.id for model in client.models.list()] == [client.models.retrieve("desk").id]
    short, long = (
        client.messages.count_tokens(model="desk", messages=[{"role": "user", "content": text}])
        for text in ("Hi", "word " * 800)
    )
    assert (long.input_tokens - short.input_tokens, provider.requests) == (1_000, [])
    refused = httpx2.post(
        f"{desk.url}/anthropic/v1/messages", json={"model": "desk", "messages": 5}
    )
    assert (refused.status_code, refused.json()["type"]) == (400, "error")
    assert "messages" in refused.json()["error"]["message"]


@pytest.mark.process
@pytest.mark.parametrize(
    ("format", "path"), [("openai-chat", "openai/v1"), ("anthropic", "anthropic/v1")]
)
def test_llm_comply_passes(desk, provider, format, path):
    def obey(request):
        is_forced = request.get("tool_choice") == "required"
        return (
            calls(request["tools"][0]["function"]["name"], {"location": "Oslo"})
            if is_forced
            else says("Hel", "lo")
        )

    provider.respond = obey
    command = [
        Path(sys.executable).with_name("llm-comply"),
        "-u",
        f"{desk.url}/{path}",
        "-k",
        "any",
    ]
    done = subprocess.run(
        [*command, "-m", "desk", "--format", format, "--json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    summary = json.loads(done.stdout)["summary"]
    assert (summary["passed"] >= 8, summary["failed"]) == (True, 0)


def test_a_queued_message_that_is_resent_as_history_runs_once(desk, provider, connect):
    provider.script(calls("nap"), *map(says, ("Awake", "A2", "A3")))
    window = connect("openai")
    window.say("U1")
    [timer] = desk.waits(window)
    assert all("goes on by itself" in window.say(text) for text in ("U2", "U3"))
    desk.post(f"/api/runs/{timer['run_id']}/wake")
    assert desk.answer(window) == "A3"
    assert provider.texts() == ["U1", "nap", "rested", "Awake", "U2", "A2", "U3"]


def test_text_that_was_never_stored_still_stands_for_its_tools(desk, provider, connect):
    provider.script(calls("counter"), says("Counted."), says("Welcome"))
    window = connect("openai")
    window.say("Count")
    window.messages[-1] = {"role": "assistant", "content": "I have "}
    window.say("Thanks")
    assert provider.texts() == ["Count", "counter", "did counter", "Counted.", "Thanks"]


def test_an_edit_or_a_regenerate_answers_no_question(desk, provider, connect):
    provider.script(
        says("A1"), *[calls("ask_user", {"question": q}) for q in ("One?", "Delete all?")]
    )
    window = connect("openai")
    for text in ("U1", "U2", "Yes"):
        window.say(text)
    window.messages.pop()
    assert window.send().startswith("Delete all?")
    shown = window.messages
    for history in (shown[:4], shown[:2]):
        window.messages = list(history)
        with pytest.raises(ERRORS, match="waits for a person"):
            window.say("Edited")
    window.messages = shown
    with pytest.raises(ERRORS, match="no file"):
        window.say(
            [{"type": "text", "text": "Here"}, {"type": "image_url", "image_url": {"url": PIXEL}}]
        )
    assert desk.waits(window)[0]["title"] == "Delete all?"


def test_a_client_s_call_beside_a_question_comes_with_the_answer(provider, connect):
    provider.script(calls_all(("ask_user", {"question": "Sure?"}), ("locate", {})))
    window = connect("anthropic")
    window.say("Go", tools=[{"name": "locate", "input_schema": {"type": "object"}}])
    window.say("Yes")
    assert [block.name for block in window.reply.content] == ["locate"]


def test_a_refused_image_does_not_spoil_the_session(provider, connect):
    provider.script(says("A1"), Plain(400, {"error": {"message": "bad image"}}), says("A3"))
    window = connect("openai")
    window.say("U1")
    with pytest.raises(ERRORS, match="bad image"):
        window.say([{"type": "image_url", "image_url": {"url": PIXEL}}])
    window.messages = []
    assert (window.say("U3"), provider.texts()) == ("A3", ["U1", "A1", "U3"])


def test_a_client_s_faulty_history_or_schema_is_mended_or_refused(provider, connect):
    def shaped(schema):
        return {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "n", "schema": schema},
            }
        }

    for reference in ("#/required", "#/nowhere", "other.json"):
        with pytest.raises(ERRORS, match=r"400.*cannot be used"):
            connect("openai").say("Go", **shaped({"$ref": reference, "required": ["a"]}))
    result = {"role": "tool", "tool_call_id": "same", "content": "1"}
    with pytest.raises(ERRORS, match=r"400.*awaits a result"):
        connect("openai").send(result)

    provider.script(says('{"a": "b"}'))
    call = {"id": "same", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "Go"},
        *[{"role": "assistant", "tool_calls": [call]}, result] * 2,
    ]
    unrun = {
        "properties": {"a": {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": "^z"}}
    }
    assert connect("openai").send(*history, **shaped(unrun)) == '{"a": "b"}'
    assert provider.texts() == ["Go", "f", "1", "f", "1"]

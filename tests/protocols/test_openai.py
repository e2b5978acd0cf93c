"""The OpenAI wire, through the official client."""

import asyncio
import json
import threading

import openai
import pytest

from outlast import Agent, tool
from outlast.protocols import http
from tests.kit import deploy, eventually
from tests.kit.provider import Plain, calls, delta, says

SESSION = {"x-outlast-session": "s"}


class Shop:
    def __init__(self):
        self.count, self.open = 0, asyncio.Event()
        self.open.set()

    async def work(self):
        self.count += 1
        await self.open.wait()
        return "receipt 7"


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
async def client(live, api, shop):
    @tool
    async def counter() -> str:
        return await shop.work()

    @tool
    async def refund() -> str:
        return await shop.work()

    agent = Agent(name="a", tools=[counter, refund], interrupt_on={"refund": True})
    await deploy(live, agent, instruction="Be kind.")
    async with openai.AsyncOpenAI(base_url=f"{api.base_url}/openai/v1", api_key="any") as official:
        yield official


def history(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


async def say(client, *texts, headers=None, stream=False):
    reply = await client.chat.completions.create(
        model="a", messages=history(*texts), extra_headers=headers, stream=stream
    )
    if stream:
        return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
    return reply.choices[0].message.content


async def only_run(live):
    [run] = (await live.runs.list()).data
    return run


async def approve(live):
    [wait] = await eventually(lambda: _pending(live))
    await live.waits.approve(wait.id)
    await live.runs.result(wait.run_id)


async def _pending(live):
    return (await live.waits.list(status="pending")).data


async def test_agents_are_the_models(client):
    assert [model.id async for model in client.models.list()] == ["a"]
    assert (await client.models.retrieve("a")).id == "a"
    with pytest.raises(openai.NotFoundError, match="Known: a"):
        await client.chat.completions.create(model="gpt", messages=history("Hi"))


async def test_a_completion_hides_our_tools_and_sums_usage(client, provider, live):
    provider.script(calls("counter", content="Looking."), says("Do", "ne"))
    raw = await client.chat.completions.with_raw_response.create(model="a", messages=history("Hi"))
    [choice], usage = raw.parse().choices, raw.parse().usage
    assert (choice.message.content, choice.message.tool_calls) == ("Looking.\n\nDone", None)
    assert (choice.finish_reason, usage.prompt_tokens, usage.total_tokens) == ("stop", 20, 26)
    assert raw.headers["x-outlast-run"] == (await only_run(live)).id


async def test_a_stream_is_live_kept_alive_and_in_order(client, api, provider, monkeypatch):
    monkeypatch.setattr(http, "KEEP_ALIVE", 0.05)
    provider.script(
        [delta(content="One"), gate := threading.Event(), delta("length", content=" two")]
    )
    body = {"model": "a", "messages": history("Hi"), "stream": True}
    lines = []
    options = {"stream_options": {"include_usage": True}}
    async with api.stream("POST", "/openai/v1/chat/completions", json=body | options) as response:
        async for line in response.aiter_lines():
            lines.append(line)
            if line.startswith(":") and "One" in "".join(lines):
                gate.set()
    assert gate.is_set()
    *data, done = [line[6:] for line in lines if line.startswith("data: ")]
    *chunks, usage = map(json.loads, data)
    assert [(c["choices"][0]["delta"], c["choices"][0]["finish_reason"]) for c in chunks] == [
        ({"role": "assistant", "content": ""}, None),
        ({"content": "One"}, None),
        ({"content": " two"}, None),
        ({}, "length"),
    ]
    assert (usage["choices"], usage["object"], done) == ([], "chat.completion.chunk", "[DONE]")


async def test_input_is_open_and_the_client_s_system_text_comes_second(client, provider):
    provider.script(says("Hi"))
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "two", "extra": 1}]
    roles = ("system", "user", "assistant", "user")
    messages = [{"role": role, "content": parts, "invented": True} for role in roles]
    await client.chat.completions.create(
        model="a", messages=messages, tools=[], extra_body={"x": 1}
    )
    assert [m["content"] for m in provider.requests[0]["messages"]] == [
        "Be kind.\n\nOne\ntwo",
        *["One\ntwo"] * 3,
    ]
    assert "invented" not in json.dumps(provider.requests[0])
    assert "x" not in provider.requests[0]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"stream": "yes"}, "stream"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages.0.content"),
        ({"messages": [{"role": "system", "content": "Only this"}]}, "the user's"),
        ({"messages": history("Hi", "Hello")}, "the user's"),
        ({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "input_audio"),
    ],
)
async def test_a_wrong_member_is_named(client, api, change, named):
    body = {"model": "a", "messages": history("Hi"), **change}
    response = await api.post("/openai/v1/chat/completions", json=body)
    assert (response.status_code, response.json()["error"]["type"]) == (
        400,
        "invalid_request_error",
    )
    assert named in response.json()["error"]["message"]


async def test_without_a_session_nothing_is_remembered(client, provider):
    provider.script(says("A1"), says("A2"))
    await say(client, "U1")
    await say(client, "U2")
    assert provider.seen() == [("user", "U2")]


@pytest.mark.parametrize("resent", [["U2"], ["U1", "A1", "U2"], ["U1", " A1\n", "U2"]])
async def test_a_session_keeps_the_tool_results_that_the_client_never_saw(client, provider, resent):
    provider.script(calls("counter"), says("A1"), says("A2"))
    await say(client, "U1", headers=SESSION)
    await say(client, *resent, headers=SESSION)
    assert [text for _, text in provider.seen()] == ["U1", "counter", "receipt 7", "A1", "U2"]


async def test_the_model_sees_exactly_the_visible_branch(client, provider):
    provider.respond = lambda request: says(f"A{len(provider.requests)}")
    for sent, seen in [
        (["U1"], None),
        (["U1", "A1", "U2"], None),
        (["U1", "A1", "U2"], None),
        (["U1", "A1", "edited"], None),
        (["U1", "A1", "U2", "A2", "U3"], None),
        (["U4"], ["U1", "A1", "U2", "A2", "U3", "A5", "U4"]),
        (["U4", "A6", "U5"], ["U1", "A1", "U2", "A2", "U3", "A5", "U4", "A6", "U5"]),
        (["U1", "rewritten", "U2"], None),
        (["Another start", "A1", "U2"], None),
    ]:
        await say(client, *sent, headers=SESSION)
        assert [text for _, text in provider.seen()] == (seen or sent)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("headers", [None, SESSION])
async def test_the_notice_stands_for_what_its_run_really_did(
    client, provider, live, shop, headers, stream
):
    provider.script(
        calls("refund", content="I will ask."), says("Refunded."), says("You're welcome.")
    )
    notice = await say(client, "Refund me", headers=headers, stream=stream)
    assert notice.startswith("I will ask.\n\n[Waiting for a person: Approve refund.")
    with pytest.raises(openai.APIStatusError) as busy:
        await say(client, "Refund me", notice, "Well?", headers=headers)
    assert (busy.value.status_code, busy.value.code) == (423, "approval_pending")

    await approve(live)
    await say(client, "Refund me", notice, "Thanks", headers=headers)
    assert [text for _, text in provider.seen()] == [
        "Refund me",
        "I will ask.",
        "receipt 7",
        "Refunded.",
        "Thanks",
    ]
    assert shop.count == 1


async def test_a_notice_of_an_unknown_run_never_reaches_the_model(client, provider):
    provider.script(says("Hi"))
    await say(client, "U1", f"[Waiting for a person: Approve. Run run_{'0' * 24}.]", "U2")
    assert provider.seen() == [("user", "U1"), ("user", "U2")]


async def test_a_message_queued_behind_a_run_that_comes_to_wait_gets_the_notice(
    client, provider, live, shop
):
    provider.script(calls("counter"), calls("refund"), says("A1"), says("A2"))
    shop.open.clear()
    first = asyncio.create_task(say(client, "U1", headers=SESSION))
    await eventually(lambda: shop.count)
    second = asyncio.create_task(say(client, "U2", headers=SESSION))
    await eventually(lambda: _queued(live))
    shop.open.set()
    assert ["Waiting for a person" in text for text in await asyncio.gather(first, second)] == [
        True
    ] * 2
    await approve(live)
    assert await live.runs.result((await live.runs.list()).data[0].id) == "A2"


async def _queued(live):
    return (await live.runs.list(status="queued")).data


async def test_hold_keeps_the_request_open_for_the_answer(client, provider, live):
    provider.script(calls("refund"), says("Refunded."), calls("refund"))
    reply, _ = await asyncio.gather(
        say(client, "Go", headers={"x-outlast-hold": "30"}), approve(live)
    )
    assert reply == "Refunded."
    assert "Waiting for a person" in await say(client, "Go", headers={"x-outlast-hold": "0.2"})


async def test_the_sdk_s_own_retries_join_the_run(client, provider, shop, live):
    provider.script(calls("counter"), says("Done"))
    shop.open.clear()
    with pytest.raises(openai.APITimeoutError):
        await say(client.with_options(timeout=0.3), "Go")
    shop.open.set()
    assert await live.runs.result((await only_run(live)).id) == "Done"
    assert shop.count == 1


async def test_an_idempotency_key_gives_the_same_run(client, provider):
    provider.script(says("Once"))
    key = {"idempotency-key": "k"}
    assert [await say(client, "Go", headers=key, stream=s) for s in (False, True)] == ["Once"] * 2
    with pytest.raises(openai.UnprocessableEntityError):
        await say(client, "Other", headers=key)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_failure_after_a_tool_raises_and_is_not_resent(
    client, provider, shop, live, stream
):
    provider.script(calls("counter"), Plain(400, {"error": {"message": "bad"}}), says("Sorry"))
    with pytest.raises(openai.APIError, match="bad"):
        await say(client, "U1", headers=SESSION, stream=stream)
    assert ((await only_run(live)).status, shop.count) == ("failed", 1)

    both = [{"role": "user", "content": text} for text in ("U1", "U2")]
    await client.chat.completions.create(model="a", messages=both, extra_headers=SESSION)
    assert [text for _, text in provider.seen()] == ["U1", "counter", "receipt 7", "U2"]


async def test_text_that_must_be_written_again_ends_a_stream_with_an_error(client, provider, live):
    provider.script([delta(content="Half")], says("Whole"), [delta(content="Half")], says("Whole"))
    with pytest.raises(openai.APIError, match="being written again"):
        await say(client, "Go", stream=True)
    assert await live.runs.result((await only_run(live)).id) == "Whole"
    assert await say(client, "Go") == "Whole"


async def test_a_run_outlives_its_connection(client, provider, shop, live):
    provider.script(calls("counter"), says("Done"))
    shop.open.clear()
    stream = await client.chat.completions.create(model="a", messages=history("Go"), stream=True)
    await eventually(lambda: shop.count)
    await stream.close()
    shop.open.set()
    assert await live.runs.result(stream.response.headers["x-outlast-run"]) == "Done"

import pytest
from openai.types.chat import ChatCompletion
from pydantic import BaseModel

from outlast import ambient
from outlast.testing import TestRuntime
from tests.kit import code, in_step, refused
from tests.kit.provider import USAGE, Plain, delta, says

HELLO = [{"role": "user", "content": "Hello"}]
create = ambient.ai.chat.completions.create


@pytest.fixture
async def runtime(workspace, provider):
    async with TestRuntime(workspace, env=provider.env) as opened:
        yield opened


def completion(content, finish="stop", cost=None, **members):
    message = {"role": "assistant", "content": content, **members}
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return Plain(200, {"id": "c", "choices": choices, "usage": USAGE["usage"] | {"cost": cost}})


async def test_tokens_and_cost_are_added_to_the_run_and_an_unknown_price_stays_unknown(
    runtime, provider
):
    async def twice():
        replies = [(await create(messages=HELLO)).unwrap() for _ in "12"]
        assert all(isinstance(reply, ChatCompletion) for reply in replies)

    provider.script(*[completion("Hi", cost=0.25)] * 3, completion("Hi"))
    known, partly = [(await in_step(runtime, twice)).cost for _ in "12"]
    assert (known.tokens.input, known.tokens.output, known.usd) == (20, 6, 0.5)
    assert (partly.tokens.input, partly.usd) == (20, None)
    assert provider.requests[0]["model"] == "test-model"


async def test_a_stream_is_counted_and_must_reach_its_end(runtime, provider):
    async def read():
        chunks = (await create(messages=HELLO, model="other", stream=True)).unwrap()
        return "".join([c.choices[0].delta.content or "" async for c in chunks if c.choices])

    provider.script([delta(content="Ha")], says("Hel", "lo"))
    run = await in_step(runtime, read)
    assert (run.output, run.cost.tokens.output) == ("Hello", 3)


async def test_tools_and_structured_output(runtime, provider):
    class Mood(BaseModel):
        happy: bool

    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    provider.script(
        completion(None, "tool_calls", tool_calls=[call]),
        completion('{"happy": true}'),
        completion("{}"),
    )
    reply = await create(messages=HELLO, tools=[{"type": "function", "function": {"name": "f"}}])
    assert reply.data.choices[0].message.tool_calls[0].function.name == "f"
    assert (await create(messages=HELLO, response_format=Mood)).data.choices[
        0
    ].message.parsed == Mood(happy=True)
    assert provider.requests[1]["response_format"]["json_schema"]["name"] == "Mood"
    assert code(await create(messages=HELLO, response_format=Mood)) == "model_reply_invalid"


async def test_embeddings_images_and_models(runtime, provider):
    with refused("model_not_configured", "settings set embedding_model"):
        (await ambient.ai.embeddings.create(input="tea")).unwrap()
    provider.script(
        Plain(200, {"data": [{"index": 0, "embedding": [0.5]}], "usage": {"prompt_tokens": 1}}),
        Plain(200, {"created": 1, "data": [{"b64_json": "AA=="}]}),
        Plain(200, {"object": "list", "data": [{"id": "m"}]}),
    )
    assert (await ambient.ai.embeddings.create(input="tea", model="e")).data.data[0].embedding == [
        0.5
    ]
    assert (await ambient.ai.images.generate(prompt="tea", model="i")).data.data[
        0
    ].b64_json == "AA=="
    assert [model.id for model in (await ambient.ai.models.list()).data] == ["m"]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Plain(429, {"error": {"message": "x"}}), "model_rate_limited"),
        (Plain(429, {"error": {"code": "insufficient_quota"}}), "model_credit_exhausted"),
        (Plain(402, {"error": {"message": "x"}}), "model_credit_exhausted"),
        (Plain(403, {"error": {"metadata": {"flagged_input": "x"}}}), "model_moderated"),
        (Plain(400, {"error": {"code": "content_policy_violation"}}), "model_moderated"),
        (completion("", "content_filter"), "model_moderated"),
        (completion("Hal", "error"), "model_unavailable"),
        (Plain(200, b"{not json"), "model_unavailable"),
        (Plain(200, b"<html>", {"content-type": "text/html"}), "model_unavailable"),
        (Plain(500, "x"), "model_unavailable"),
        (Plain(200, {"error": {"message": "x", "code": 502}}), "model_unavailable"),
        (Plain(400, {"error": {"message": "x"}}), "model_request_refused"),
    ],
)
async def test_each_kind_of_failure_has_its_code(runtime, provider, reply, expected):
    provider.script(reply)
    assert code(await create(messages=HELLO)) == expected
    assert len(provider.requests) == 1


async def test_refusals_filtered_streams_and_broken_listings_are_errors(runtime, provider):
    class Mood(BaseModel):
        happy: bool

    provider.script(
        completion(None, refusal="No."), [delta("content_filter")], Plain(200, {"error": "down"})
    )
    assert code(await create(messages=HELLO, response_format=Mood)) == "model_moderated"
    with refused("model_moderated"):
        await anext(chunks := (await create(messages=HELLO, stream=True, stream_options=None)).data)
        await anext(chunks)
    assert code(await ambient.ai.models.list()) == "model_unavailable"


async def test_no_member_of_a_request_carries_a_secret(runtime, provider):
    await ambient.secrets.set("key", "the-secret-of-this-test")
    value = (await ambient.secrets.get("key")).data.reveal()
    provider.script(completion(value), completion("Hi"))
    said = (await create(messages=HELLO)).data.choices[0].message
    tools = [{"type": "function", "function": {"name": "f", "description": value}}]
    await create(messages=[*HELLO, said, *HELLO], tools=tools)
    assert value not in str(provider.requests[1])

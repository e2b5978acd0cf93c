"""What OpenAI-compatible servers do differently, as their own docs and errors have it."""

import json

import pytest
from pydantic import BaseModel

from outlast.agents import Limits
from outlast.core.messages import Message, Tokens, ToolSpec
from outlast.models.answers import json_in
from outlast.models.errors import ErrorReader
from outlast.models.interface import ModelRequest
from outlast.models.prices import Listing
from outlast.models.tool_schemas import LegalTools
from tests.kit import events
from tests.kit.models import ask, ran
from tests.kit.provider import Plain, calls, delta, says
from tests.kit.stand_ins import Says

BARE = {"tools": [], "files": False, "planning": False}


class Mood(BaseModel):
    happy: bool


def refusal(message, **members):
    return Plain(400, {"error": {"message": message, **members}})


async def test_fragments_that_a_session_has_stored_go_back_as_one_block(runtime, provider):
    block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    fragments = [block | {"text": "Let me"}, block | {"text": " look."}, block | {"signature": "s"}]
    again = [
        block | {"text": "More", "signature": "t"},
        {"type": "reasoning.encrypted", "data": "d"},
    ]
    said = Message(
        role="assistant",
        content="Hi",
        model="test-model",
        opaque={"reasoning_details": fragments + again},
    )
    user = Message(role="user", content="Hello")
    provider.script(says("Hi"))
    await runtime.model("default").reply(ModelRequest("", [user, said, user]))
    whole = block | {"text": "Let me look.", "signature": "s"}
    assert provider.requests[0]["messages"][1]["reasoning_details"] == [whole, *again]


def thought(**members):
    return {"type": "thinking", **members}


@pytest.mark.parametrize(
    ("chunks", "back"),
    [
        ([delta(reasoning_content="a"), delta(reasoning_content="b")], {"reasoning_content": "ab"}),
        ([delta(reasoning="a"), delta(reasoning="b")], {"reasoning": "ab"}),
        (
            [
                delta(thinking_blocks=[each])
                for each in (thought(thinking="a"), thought(thinking="b"), thought(signature="s"))
            ],
            {"thinking_blocks": [thought(thinking="ab", signature="s")]},
        ),
        (
            [delta(content=[thought(thinking=[{"type": "text", "text": text}])]) for text in "ab"],
            {"content": [thought(thinking=[{"type": "text", "text": "ab"}])]},
        ),
    ],
)
async def test_reasoning_goes_back_as_it_came(runtime, provider, chunks, back):
    provider.script([*chunks, *calls("note")], says("Done"))
    await ask(runtime)
    assert provider.requests[1]["messages"][1].items() >= back.items()


async def test_reasoning_that_is_refused_is_left_out_from_then_on(open_runtime, stand_ins):
    runtime = await open_runtime((claude := stand_ins("openrouter")).binding())
    claude.script(Says(calls=[("note", {})]), "One.", "Two.", "Three.")
    await ask(runtime, session="s")
    signature = claude.signature
    claude.signature = lambda *given: signature(*given) + "of a new key"
    assert [(await ask(runtime, session="s")).output for _ in "12"] == ["Two.", "Three."]
    assert (len(claude.refusals), claude.seen[-1].thoughts) == (1, 1)


@pytest.mark.parametrize(
    ("message", "is_refused"),
    [
        ("This response_format type is unavailable now", lambda r: "response_format" in r),
        (
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
            lambda r: "max_tokens" in r,
        ),
        ("cache_control: Extra inputs are not permitted", lambda r: "cache_control" in r),
        ("Unrecognized request argument supplied: stream_options", lambda r: "stream_options" in r),
    ],
)
async def test_a_part_that_is_refused_is_done_without(open_runtime, provider, message, is_refused):
    toml = '[models.default]\nmodel = "claude"\noptions = { max_tokens = 50 }'
    runtime = await open_runtime(toml, **provider.env)
    provider.respond = lambda r: refusal(message) if is_refused(r) else says('{"happy": true}')
    for _ in "12":
        assert (await ask(runtime, output=Mood, **BARE)).output == {"happy": True}
    last = provider.requests[-1]
    assert (len(provider.requests), last.get("max_tokens") or last["max_completion_tokens"]) == (
        3,
        50,
    )


@pytest.mark.parametrize(
    ("message", "is_accepted"),
    [
        (
            "thinking is enabled but reasoning_content is missing in assistant tool call message",
            lambda m: m.get("reasoning_content"),
        ),
        (
            "Function call is missing a thought_signature in functionCall parts.",
            lambda m: "extra_content" in m["tool_calls"][0],
        ),
        ("'messages.1': property 'reasoning' is unsupported", lambda m: "reasoning" not in m),
    ],
)
async def test_a_history_is_mended_for_a_server_that_is_strict_about_reasoning(
    runtime, provider, message, is_accepted
):
    provider.script(calls("note", reasoning="Hm."))
    provider.respond = lambda r: says("Done") if is_accepted(r["messages"][1]) else refusal(message)
    assert ((await ask(runtime)).output, len(provider.requests)) == ("Done", 3)


async def test_a_refusal_that_no_workaround_could_change_is_not_sent_again(runtime, provider):
    provider.respond = lambda request: refusal("tool_choice and response_format and reasoning")
    assert ((await ask(runtime)).error.code, len(provider.requests)) == ("model_request_refused", 1)


@pytest.mark.parametrize(("model", "is_constrained"), [("llama3", False), ("openai/gpt-4.1", True)])
async def test_a_turn_with_tools_is_constrained_only_if_the_model_allows_it(
    runtime, provider, model, is_constrained
):
    provider.script(calls("note"), says('{"happy": true}'))
    assert (await ask(runtime, output=Mood, model=model)).output == {"happy": True}
    assert ["response_format" in request for request in provider.requests] == [is_constrained] * 2


@pytest.mark.parametrize(
    "said",
    [
        "Invalid request: Your request exceeded model token limit: 262144",
        "The model returned the following errors: Input is too long for requested model.",
        "Input Tokens Exceeded: Number of input tokens exceeds maximum length.",
        "Input length 131393 exceeds the maximum allowed input length of 131040 tokens.",
        "Please reduce the length of the messages or completion.",
        "Range of input length should be [1, 30720]",
        "This model's maximum context length is 8192 tokens.",
    ],
)
def test_an_overflow_is_known_by_any_wording_and_through_a_gateway(said):
    raw = json.dumps({"error": {"message": said}})
    wrapped = {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}
    for body in ({"message": said}, wrapped):
        error = ErrorReader("http://provider").failure(400, {"error": body})
        assert (error.code, said in error.message) == ("model_context_exceeded", True)


def test_a_limit_on_tokens_a_minute_is_no_overflow():
    said = (
        "Rate limit reached: too many input tokens exceeded per minute. Reduce the prompt length."
    )
    assert ErrorReader("http://provider").failure(429, said).code == "model_rate_limited"


@pytest.mark.parametrize("in_stream", [True, False])
async def test_a_call_that_groq_rejects_never_runs_and_the_model_is_told(
    runtime, provider, in_stream
):
    written = json.dumps({"name": "note", "arguments": {"text": 1}})
    failed = refusal(
        "Tool call validation failed", code="tool_use_failed", failed_generation=written
    )
    provider.script(
        [failed.body] if in_stream else failed, calls("note", {"text": "a"}), says("Done")
    )
    assert ((await ask(runtime)).output, ran) == ("Done", ["a"])
    assert "Tool call validation failed" in provider.texts(1)[-1]

    provider.respond = lambda request: failed
    assert ((await ask(runtime)).error.code, len(provider.requests)) == ("model_reply_invalid", 6)


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"type": "object"}, {"type": "object", "properties": {}}),
        (None, {"type": "object", "properties": {}}),
        (
            {
                "anyOf": [
                    {"properties": {"a": {"type": "array"}}, "required": ["a"]},
                    {"properties": {"b": {}}},
                ]
            },
            {"type": "object", "properties": {"a": {"type": "array", "items": {}}, "b": {}}},
        ),
        (
            {
                "$ref": "#/$defs/A",
                "$defs": (defs := {"A": {"properties": {"a": {}}, "required": ["a"]}}),
            },
            {"type": "object", "properties": {"a": {}}, "required": ["a"], "$defs": defs},
        ),
    ],
)
def test_a_tool_s_schema_is_a_plain_object(given, sent):
    request = ModelRequest("", [], [ToolSpec(name="t", parameters=given)])
    assert LegalTools(request).request.tools[0].parameters == sent


@pytest.mark.parametrize(
    "wrapping",
    [
        "{}",
        "```json\n{}",
        "```\n{}\n```",
        "```json{}```",
        "<think>{{no}}</think>\n{}",
        "Hm.</think>```json\n{}",
        "Here:\n```json\n{}\n```\nOK?",
    ],
)
async def test_json_is_read_through_fences_and_thoughts(runtime, provider, wrapping):
    tricky = json.dumps({"text": "</think> ```json x ```"})
    assert json.loads(json_in(wrapping.format(tricky))) == json.loads(tricky)
    provider.script(says(wrapping.format('{"happy": true}')))
    assert (await ask(runtime, output=Mood)).output == {"happy": True}


async def test_thinking_that_is_only_in_the_total_is_counted(runtime, provider):
    usage = {"prompt_tokens": 10, "completion_tokens": 20, "total_tokens": 4_030}
    provider.script([delta("stop", content="Hi"), {"choices": [], "usage": usage}])
    assert (await ask(runtime)).cost.tokens.output == 4_020


async def test_a_binding_s_price_holds_a_budget_and_totals_count_the_runs_without_one(
    open_runtime, provider
):
    runtime = await open_runtime(
        "[models.priced]\nprice = { input = 100_000, output = 0 }", **provider.env
    )
    provider.respond = lambda request: calls("note")
    run = await ask(runtime, model="priced", limits=Limits(cost=1.5))
    assert (run.error.code, run.cost.usd) == ("cost_limit_exceeded", 2)
    provider.script(says("Hi"))
    await ask(runtime)
    days = await runtime.daily_usage(2, run.created_at.tzinfo)
    assert (sum(day.usd for day in days), sum(day.unpriced for day in days)) == (2, 1)


async def test_the_price_list_knows_cached_tokens():
    tokens = Tokens(input=1_000, output=10, cached=600, cache_write=300)
    listed = await Listing("claude-haiku-4-5", provider="anthropic").dollars(tokens)
    assert listed == pytest.approx((100 * 1 + 600 * 0.1 + 300 * 1.25 + 10 * 5) / 1e6)
    by_address = Listing("gpt-4o-mini", url="https://api.openai.com/v1")
    assert await by_address.dollars(Tokens(input=10, output=3)) == pytest.approx(3.3e-6)
    assert await by_address.dollars(Tokens()) is None


async def test_a_stream_that_breaks_before_its_usage_is_charged_by_an_estimate(runtime, provider):
    provider.script([delta(content="x" * 400)], says("Hi"))
    broken, whole = [
        event.cost.tokens for event in await events(runtime, await ask(runtime), "usage")
    ]
    assert (broken.input > 100, 100 <= broken.output <= 101, whole.output) == (True, True, 3)


async def test_a_priced_call_with_no_count_is_charged_by_an_estimate(open_runtime, provider):
    runtime = await open_runtime("[models.default]\nprice = { input = 1_000 }", **provider.env)
    provider.script([delta("stop", content="Hi")])
    assert (await ask(runtime, "word " * 800, **BARE)).cost.usd == pytest.approx(1, rel=0.1)

"""The same work on every provider's protocol."""

import itertools

import pytest
from pydantic import BaseModel

from outlast import Agent, File, ambient, tool
from outlast.agents import Choice
from outlast.agents.records import ChatOptions
from outlast.agents.tools import AnyTool
from outlast.chat.admission import ChatRequest
from outlast.models import Message, ToolSpec
from tests.kit import code, deploy, events, in_step, pending, write
from tests.kit.documents import PNG, pdf
from tests.kit.models import ask, note, ran
from tests.kit.stand_ins import STAND_INS, THOUGHT, Says
from tests.kit.stand_ins.server import CACHED, INPUT, OUTPUT, Refused

NOTES = Says("Two notes.", [("note", {"text": "a"}), ("note", {"text": "b"})])
HELLO = [{"role": "user", "content": "Hello"}]
PRICE = "price = { input = 3, output = 15, cached = 0.3 }"


@pytest.fixture
async def runtime(open_runtime, stand_in):
    return await open_runtime(stand_in.binding(more=f"pdf = true\n{PRICE}"))


class Mood(BaseModel):
    happy: bool


async def test_streaming_reasoning_parallel_tools_usage_and_caching(runtime, stand_in):
    stand_in.script(NOTES, "Done.", "Again.")
    run = await ask(runtime, session="s")
    assert (run.output, sorted(ran)) == ("Done.", ["a", "b"])
    assert [event.delta for event in await events(runtime, run, "text")][-2:] == ["Do", "ne."]
    assert [event.delta for event in await events(runtime, run, "reasoning")] == [*THOUGHT] * 2
    assert (stand_in.seen[1].results, stand_in.seen[1].thoughts) == (["noted a", "noted b"], 1)
    tokens = run.cost.tokens
    assert (tokens.input, tokens.output, tokens.cached) == (2 * INPUT, 2 * OUTPUT, 2 * CACHED)
    assert run.cost.usd == pytest.approx(2 * (40 * 3 + 60 * 0.3 + 20 * 15) / 1e6)

    assert (await ask(runtime, "More", session="s")).output == "Again."
    assert stand_in.seen[2].thoughts >= 1
    assert stand_in.refusals == []
    assert "pydantic_ai" not in (await runtime.runs.export(run.id)).model_dump_json()


@pytest.mark.parametrize("fault", ["missing", "changed"])
async def test_the_stand_in_refuses_reasoning_that_does_not_come_back_whole(
    runtime, stand_in, monkeypatch, fault
):
    from outlast.models import provider, reasoning

    def spoiled(request):
        def spoil(message):
            if fault == "missing":
                return reasoning.without_reasoning(message)
            text = message.model_dump_json()
            for signature in [*stand_in.issued.values(), *(b.signature for b in message.blocks)]:
                text = text.replace(signature, "AAAA") if signature else text
            return Message.model_validate_json(text)

        return provider.replace(request, messages=[*map(spoil, request.messages)])

    monkeypatch.setattr(reasoning, "without_stale", spoiled)
    stand_in.script(NOTES, "Done.")
    assert (await ask(runtime)).error.code == "model_request_refused"
    assert (len(stand_in.seen), bool(stand_in.refusals)) == (1, True)


async def test_a_session_goes_on_after_a_tool_s_docstring_is_edited(runtime, stand_in):
    @tool(name="note")
    async def edited(text: str = "") -> str:
        """Another description."""
        return "noted"

    stand_in.script(NOTES, "One.", NOTES, "Two.", "Three.")
    await ask(runtime, session="s")
    assert (await ask(runtime, session="s", tools=[edited])).output == "Two."
    assert stand_in.seen[-1].thoughts >= 1
    assert (await ask(runtime, session="s")).output == "Three."
    assert stand_in.refusals == []


@pytest.mark.parametrize("with_tools", [True, False])
async def test_structured_output(runtime, stand_in, with_tools):
    stand_in.script(*[NOTES] * with_tools, '{"happy": true}')
    tools = [note] * with_tools
    run = await ask(runtime, output=Mood, tools=tools, files=False, planning=False)
    assert (run.output, len(ran), stand_in.refusals) == ({"happy": True}, 2 * with_tools, [])
    assert "happy" in stand_in.seen[0].system
    assert with_tools or "happy" in str(stand_in.seen[0].schema)


async def test_a_forced_call_works_as_well_as_the_model_allows(runtime, stand_in):
    await deploy(runtime, Agent(name="a"))
    asks = ChatOptions(
        tools=[ToolSpec(name="pick", parameters={"type": "object"})], must_call=["pick"]
    )
    stand_in.brain = lambda seen: Says(calls=[("pick", {})])
    for _ in range(2):
        sent = await runtime.chat.send(
            ChatRequest(agent="a", messages=[Message(**HELLO[0])], asks=asks)
        )
        assert (await runtime.settle(sent.run)).status == "completed"
        seen = stand_in.seen[-1]
        assert [*seen.tools] == ["pick"]
        assert seen.is_forced or "calling one of the tools" in seen.system
    assert len(stand_in.refusals) <= 1


class Connector(AnyTool):
    name, effect = "2010.messages:list", "read"
    spec = ToolSpec(
        name=name,
        parameters={
            "type": "object",
            "required": ["DateSent<"],
            "properties": {
                "DateSent<": {"type": "string"},
                "DateSent>": {"type": "string"},
                "query": {"type": "object", "properties": {"$filter": {"type": "string"}}},
                "ids[]": {"type": "array"},
            },
        },
    )

    async def perform(self, arguments):
        ran.append(arguments.json)
        return "listed"


async def test_names_that_a_provider_refuses_are_mapped_there_and_back(runtime, stand_in):
    def brain(seen):
        if seen.results:
            return Says("Done.")
        [(name, schema)] = seen.tools.items()
        before, after, query, ids = schema["properties"]
        assert "`DateSent<`" in schema["properties"][before]["description"]
        [inner] = schema["properties"][query]["properties"]
        return Says(calls=[(name, {before: "1", after: "2", query: {inner: "x"}, ids: [3]})])

    stand_in.brain = brain
    run = await ask(runtime, tools=[Connector()], files=False, planning=False)
    assert ran == [{"DateSent<": "1", "DateSent>": "2", "query": {"$filter": "x"}, "ids[]": [3]}]
    assert (run.output, stand_in.seen[1].thoughts, stand_in.refusals) == ("Done.", 1, [])


async def test_files_reach_the_model_from_a_sender_and_from_a_tool(runtime, stand_in):
    @tool
    async def scan() -> File:
        return File(name="scan.png", data=PNG)

    stand_in.script(Says(calls=[("scan", {})]), "Done.")
    files = [File(name="a.pdf", data=pdf("Paid")), File(name="b.txt", data="Größe".encode())]
    assert (await ask(runtime, attached=files, tools=[scan])).output == "Done."
    assert stand_in.seen[1].media == [("application/pdf", pdf("Paid")), ("image/png", PNG)]
    assert "Größe" in stand_in.seen[1].said[0]
    assert stand_in.refusals == []


async def test_a_refusal_fails_at_once_with_its_reason(runtime, stand_in):
    stand_in.script(Refused(f"The key {stand_in.KEY} is of a closed account", 401))
    run = await ask(runtime)
    assert (run.error.code, len(stand_in.requests)) == ("model_request_refused", 1)
    assert "The key *** is of a closed account" in run.error.message


async def test_an_overflow_starts_compaction(runtime, stand_in):
    stand_in.script(
        "Long. " * 200, Refused("prompt is too long: 9 tokens > 8 maximum"), "Notes.", "Done."
    )
    await ask(runtime, session="s")
    assert (await ask(runtime, "More", session="s")).output == "Done."
    assert "Notes." in stand_in.seen[-1].said[0]


async def test_a_rate_limit_is_the_run_s_to_wait_out(runtime, stand_in):
    stand_in.script(*[Refused("Slow down.", 429)] * 7, "Done.")
    run = await ask(runtime)
    assert (run.output, len((await runtime.runs.steps(run.id))[1].attempts)) == ("Done.", 8)


async def test_evaluate(runtime, stand_in):
    async def handler(message, ctx):
        question = Choice(criteria={"billing": None, "shipping": None})
        return (await ctx.evaluate(message.text, {"team": question})).choices["team"].choice

    stand_in.script('{"answer": "B", "percent": {"A": 10, "B": 90}}')
    run = await ask(runtime, on_message=handler)
    assert (run.output, run.cost.tokens.input, stand_in.refusals) == ("shipping", INPUT, [])


async def test_ambient_chat_calls(runtime, stand_in):
    create = ambient.ai.chat.completions.create
    tools = [{"type": "function", "function": note.spec.model_dump()}]

    async def work():
        said = (
            (await create(messages=HELLO, tools=tools, n=1, stop=None, user="u", store=False))
            .unwrap()
            .choices[0]
            .message
        )
        results = [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in said.tool_calls]
        chunks = (
            await create(messages=[*HELLO, said, *results], tools=tools, stream=True)
        ).unwrap()
        pieces = [chunk.choices[0].delta.content async for chunk in chunks if chunk.choices]
        parsed = (await create(messages=HELLO, response_format=Mood, max_tokens=2_000)).unwrap()
        return [*filter(None, pieces), parsed.choices[0].message.parsed.happy]

    stand_in.script(NOTES, "Done.", '{"happy": true}', Refused("No.", 401))
    run = await in_step(runtime, work)
    assert (run.output, run.cost.tokens.input) == (["Do", "ne.", True], 3 * INPUT)
    assert (stand_in.seen[1].thoughts, stand_in.refusals) == (1, [])
    assert code(await create(messages=HELLO, stream=True)) == "model_request_refused"


async def test_headers_are_sent_and_never_shown(open_runtime, stand_in):
    headers = 'headers = { x-team = "tea", x-gateway = "Token ${GATEWAY}" }'
    runtime = await open_runtime(stand_in.binding(more=headers), GATEWAY="gateway-secret")
    stand_in.script(Refused("gateway-secret has expired"))
    assert "*** has expired" in (await ask(runtime)).error.message
    assert [stand_in.headers[0][name] for name in ("x-team", "x-gateway")] == [
        "tea",
        "Token gateway-secret",
    ]


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(STAND_INS, 2)))
async def test_a_session_changes_provider_while_a_run_waits_and_between_messages(
    open_runtime, stand_ins, first, second
):
    one, other = stand_ins(first), stand_ins(second)
    runtime = await open_runtime(one.binding())

    async def switch_to(stand_in):
        write(runtime.directory, {"outlast.toml": stand_in.binding()})
        await runtime.reload()
        await deploy(runtime, Agent(name="a", tools=[note]))

    one.script(NOTES, "Back.")
    other.script(Says(calls=[("note", {"text": "c"})]), "Done.")
    run = await ask(runtime, session="s", interrupt_on={"note": True})
    await switch_to(other)
    for wait in await pending(runtime, run):
        await runtime.waits.approve(wait.id)
    assert await runtime.result(run) == "Done."
    assert [seen.thoughts for seen in other.seen] == [0, 1]
    assert "".join(THOUGHT) not in str(other.requests[0])

    await switch_to(one)
    assert (await ask(runtime, session="s")).output == "Back."
    assert (one.seen[-1].results, one.seen[-1].thoughts) == (["noted a", "noted b", "noted c"], 1)
    assert one.refusals + other.refusals == []

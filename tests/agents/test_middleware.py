"""Middleware sees and changes every model call and tool call, and cannot get round a gate."""

import json
import re
from dataclasses import replace

import pytest

from outlast import Agent, Caller, RetryableError, UsageError, tool
from outlast.agents import (
    Gate,
    Guard,
    Instruct,
    Message,
    Middleware,
    ModelCall,
    Noul,
    Redact,
    Refused,
    Subagent,
)
from outlast.core.files import File
from outlast.models import ModelReply
from outlast.testing import ScriptedModel, TestRuntime, call
from tests.kit import copy_example, deploy, events, pending, write
from tests.kit.people import chat
from tests.kit.provider import calls, says

EMAIL, CARD = "ada.o'neil+x@example.co.uk", "4242 4242 4242 4242"
PLACEHOLDER = re.compile(r"[A-Z]+_[0-9a-f]{10}")


def on_tool(function):
    return type("OnTool", (), {"wrap_tool": staticmethod(function)})()


def on_model(function, streams=False):
    return type("OnModel", (), {"wrap_model": staticmethod(function), "streams": streams})()


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool
    async def refund(amount: int, to: str = "") -> str:
        paid.append((amount, to))
        return f"Paid {amount}"

    return refund


async def result_of(runtime, model, agent, *script, **options):
    await deploy(runtime, agent)
    model.script(*script, "Done")
    run = await runtime.settle(await runtime.send("a", "Go", **options))
    for wait in await pending(runtime, run, "approval"):
        await runtime.waits.approve(wait.id)
    await runtime.result(run)
    return model.prompts[-1].messages[-1].content


async def test_it_changes_the_instruction_the_tools_and_the_model(live, refund, paid):
    usual, other = ScriptedModel(), ScriptedModel(call("refund", amount=5), "Done")

    async def narrow(request, proceed):
        return await proceed(replace(request, tools=[], model=other))

    async def plan(caller):
        return f"Their plan is {caller.claims['plan']}."

    layers = [Instruct(plan), on_model(narrow)]
    await deploy(
        live,
        Agent(name="a", model=usual, tools=[refund], middleware=layers),
        instruction="Be kind.",
    )
    await live.runs.result(
        (await live.send("a", "Go", caller=Caller("u", claims={"plan": "pro"}))).id
    )
    assert (usual.prompts, other.prompts[0].system) == ([], "Be kind.\n\nTheir plan is pro.")
    assert (paid, "There is no tool 'refund'" in other.prompts[1].messages[-1].text) == ([], True)


async def halve(call, proceed):
    return f"{await proceed(replace(call, arguments={'amount': call.arguments['amount'] // 2}))}!"


async def mutate(call, proceed):
    call.arguments["amount"] = 500
    return await proceed(call)


async def refuse(call, proceed):
    raise Refused("Not today.")


async def twice(call, proceed):
    return [await proceed(call), await proceed(call)]


async def fail_afterwards(call, proceed):
    await proceed(call)
    raise RetryableError("The log is down.")


@pytest.mark.parametrize(
    ("wrap", "gate", "amounts", "told"),
    [
        (halve, False, [5], "Paid 5!"),
        (halve, True, [], "cannot change the arguments"),
        (mutate, Gate(when=lambda args: args["amount"] > 100), [], "cannot change the arguments"),
        (refuse, True, [], "The tool did not run. Not today."),
        (twice, False, [10], "did run, but"),
        (fail_afterwards, False, [10], "did run, but its result is withheld. The log is down."),
    ],
)
async def test_what_wrap_tool_may_do(runtime, model, refund, paid, wrap, gate, amounts, told):
    agent = Agent(
        name="a", tools=[refund], interrupt_on={"refund": gate}, middleware=[on_tool(wrap)]
    )
    assert told in await result_of(runtime, model, agent, call("refund", amount=10))
    assert [amount for amount, _ in paid] == amounts


async def test_it_covers_subagents_and_neither_a_replay_nor_an_edit_repeats_it(
    runtime, model, refund, paid
):
    seen = []

    class Log(Middleware):
        async def wrap_model(self, request, proceed):
            seen.append("model")
            return await proceed(request)

        async def wrap_tool(self, call, proceed):
            seen.append(call.name)
            return f"({await proceed(call)})"

    def version(*layers):
        helper = Subagent(name="helper", description="Pays", tools=[refund])
        return Agent(
            name="a",
            subagents=[helper],
            tools=[refund],
            interrupt_on={"refund": True},
            middleware=layers,
        )

    await deploy(runtime, version(Log()))
    model.script(
        call("helper", task="Pay"),
        call("refund", amount=1),
        "Helped",
        call("refund", amount=2),
        "Done",
    )
    run = await runtime.settle(await runtime.send("a", "Go"))
    await runtime.waits.approve((await pending(runtime, run, "approval"))[0].id)
    await runtime.advance(1)
    await runtime.settle(run)
    assert [prompt.messages[-1].text for prompt in model.prompts[2:]] == ["(Paid 1)", "(Helped)"]
    await deploy(runtime, version())
    await runtime.waits.approve((await pending(runtime, run, "approval"))[0].id)
    assert await runtime.result(run) == "Done"
    assert (seen, len(paid)) == (["model", "helper", "model", "refund", "model", "model"], 2)


async def test_the_workspace_s_covers_a_blueprint(tmp_path):
    source = """
        from outlast.agents import Middleware, Refused

        class Closed(Middleware):
            async def wrap_model(self, request, proceed):
                raise Refused("The office is closed.")

        layers = [Closed()]
    """
    example = write(copy_example("spec", tmp_path), {"policy.py": source})
    toml = example / "outlast.toml"
    toml.write_text(
        'middleware = ["policy:layers"]\n' + (toml.read_text() if toml.exists() else "")
    )
    async with TestRuntime(example) as runtime:
        [name] = runtime.workspace.listed("workflow")
        run = await runtime.settle(await runtime.start(name, {"intent": "A poem"}))
        [wait] = await pending(runtime, run)
        await runtime.waits.answer(wait.id, {"answers": {"users": "Poets"}})
        run = await runtime.settle(run)
        assert (run.outcome, "The office is closed." in run.error.message) == ("refused", True)


def streamed(response):
    lines = [line[6:] for line in response.text.splitlines() if line.startswith("data: {")]
    deltas = [chunk["choices"][0]["delta"] for chunk in map(json.loads, lines) if chunk["choices"]]
    return [delta["content"] for delta in deltas if delta.get("content")]


async def test_a_changed_reply_is_the_only_one_that_is_streamed(live, api, provider):
    async def shout(request, proceed):
        reply = await proceed(request)
        return replace(reply, message=reply.message.model_copy(update={"content": "HELLO"}))

    provider.respond = lambda request: says("hel", "lo")
    for layer, pieces in ((on_model(shout), ["HELLO"]), (Instruct(lambda _: None), ["hel", "lo"])):
        await deploy(live, Agent(name="a", middleware=[layer]))
        assert streamed(await chat(api, {}, "Hi", session=None, stream=True)) == pieces


async def test_the_model_sees_placeholders_and_everybody_else_the_values(
    live, api, provider, refund, paid
):
    def respond(request):
        email, card = PLACEHOLDER.findall(request["messages"][0]["content"])
        if request["messages"][-1]["role"] == "user":
            return calls("refund", {"amount": 5, "to": email})
        return says(*f"Sent to {email}, from {card}. E")

    provider.respond, gate = respond, Gate(when=lambda args: args["to"] == EMAIL)
    await deploy(
        live, Agent(name="a", tools=[refund], interrupt_on={"refund": gate}, middleware=[Redact()])
    )
    asked = await chat(api, {}, f"I am {EMAIL}, card {CARD} 12/28")
    [wait] = (await live.waits.list(status="pending")).data
    assert wait.payload["to"] == EMAIL
    await live.waits.approve(wait.id)
    answer = f"Sent to {EMAIL}, from {CARD}. E"
    run_id = asked.headers["x-outlast-run"]
    assert await live.runs.result(run_id) == answer
    pieces = [event.delta for event in await events(live, await live.runs.get(run_id), "text")]
    assert ("".join(pieces), paid) == (answer, [(5, EMAIL)])
    provider.respond = lambda request: says("Bye")
    await chat(api, {}, "Thanks")
    sent = json.dumps(provider.requests)
    assert ("example.co" in sent, "4242" in sent, len({*PLACEHOLDER.findall(sent)})) == (
        False,
        False,
        2,
    )


async def hidden(text, *kinds):
    async def echo(request):
        seen.append(request.messages[0].content)
        return ModelReply(Message(role="assistant", content=seen[0]))

    seen = []
    reply = await Redact(*kinds).wrap_model(
        ModelCall("", [Message(role="user", content=text)]), echo
    )
    assert reply.message.content == text or text.startswith("{")
    return re.sub("_[0-9a-f]{10}", "", seen[0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mail <ZOË@Example.ORG>.", "Mail <EMAIL>."),
        ("+44 (0)20 7946 0958, (415) 555-0132, 555-0132", "PHONE, PHONE, PHONE"),
        ("030/12345678 or 06.12.34.56.78", "PHONE or PHONE"),
        ("4242-4242-4242-4242 12 28, 378282246310005", "CARD 12 28, CARD"),
        ("de89 3704 0044 0532 0130 00 and GB82WEST12345698765432.", "IBAN and IBAN."),
        (
            '{"note": "Hi\\nbo@example.org", "card": 4242424242424242}',
            '{"note": "Hi\\nEMAIL", "card": "CARD"}',
        ),
        (
            "On 2027-01-08 12:30, order 4417 cost 1234567.89",
            "On 2027-01-08 12:30, order 4417 cost 1234567.89",
        ),
    ],
)
async def test_values_are_found_as_people_write_them(text, expected):
    assert await hidden(text) == expected


async def test_a_pattern_or_a_function_finds_more_and_a_typo_is_refused():
    kinds = r"(?<=account )\d+", lambda text: ["Ada"] * ("Ada" in text)
    assert (
        await hidden("Ada has account 77, so 77.", *kinds) == "VALUE has account VALUE, so VALUE."
    )
    with pytest.raises(UsageError, match="not 'emial'"):
        Redact("emial")
    with pytest.raises(UsageError, match="is no middleware"):
        Agent(name="a", middleware=[Redact])


async def test_files_summaries_evaluations_and_titles_are_redacted_too(live, api, provider):
    async def handle(message, ctx):
        await ctx.evaluate(message.text, {"q": Noul(instructions="Is it?")})
        return (await ctx.turn(history=ctx.history)).message.text

    def respond(request):
        return says('{"answer": "Y"}' if "response_format" in request else "word " * 200)

    provider.respond = respond
    write(live.directory, {"outlast.toml": "[models.default]\ncontext_window = 2000"})
    await live.reload()
    await deploy(live, Agent(name="a", on_message=handle, middleware=[Redact()]))
    for _ in range(8):
        file = File(name="a.txt", data=f"Card {CARD}".encode())
        await live.runs.result(
            (await live.send("a", f"I am {EMAIL}", session="s", files=[file])).id
        )
    title = await chat(api, {"x-openwebui-task": "title_generation"}, f"A title for {EMAIL}")
    sent = json.dumps(provider.requests)
    assert ("The transcript" in sent, "CARD_" in sent, title.status_code) == (True, True, 200)
    assert ("example.co" in sent, "4242" in sent) == (False, False)


@pytest.mark.parametrize("session", ["s", None])
async def test_refused_input_gets_the_set_reply_and_never_reaches_the_model(
    live, api, provider, session
):
    provider.respond = lambda request: says("Hello")
    await deploy(
        live, Agent(name="a", middleware=[Guard(input=lambda t: "bomb" not in t, reply="No.")])
    )
    refusal = await chat(api, {}, "A bomb", session=session, stream=True)
    assert (streamed(refusal), provider.requests) == (["No."], [])
    [notice] = await events(live, await live.runs.get(refusal.headers["x-outlast-run"]), "notice")
    assert notice.message == "Guard has refused a model call: No."
    await chat(api, {}, "A bomb", {"role": "assistant", "content": "No."}, "Hi", session=session)
    assert provider.seen() == [("user", "Hi")]


@pytest.mark.parametrize(
    ("verdict", "shown"), [("Y", "The answer"), ("N", "I cannot help with that.")]
)
async def test_output_is_not_streamed_before_a_question_has_passed_it(
    live, api, provider, verdict, shown
):
    provider.script(says("The ", "answer"), says(json.dumps({"answer": verdict})))
    await deploy(
        live, Agent(name="a", middleware=[Guard(output=Noul(instructions="Is it polite?"))])
    )
    assert streamed(await chat(api, {}, "Hi", stream=True)) == [shown]
    assert "The answer" in provider.texts()[0]

import asyncio
from pathlib import Path

import pytest
import sqlalchemy as sa
from pydantic import BaseModel

from outlast import Agent, RetryableError, UsageError, invocation_context, tool
from outlast.core.messages import ToolCall
from outlast.testing import TestRuntime, call, replay
from tests.kit import ROOT, deploy, events, pending, refused


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool
    async def refund(order: str, amount: float = 1) -> str:
        """Pay back."""
        paid.append((order, amount))
        return f"paid {order}"

    return refund


async def ask(runtime, *tools, gated=(), session=None):
    await deploy(runtime, Agent(name="a", tools=tools, interrupt_on=dict.fromkeys(gated, True)))
    return await runtime.settle(await runtime.send("a", "Hello", session=session))


def results(model):
    return [message.content for message in model.prompts[-1].messages if message.role == "tool"]


async def test_hints_and_the_docstring_describe_a_tool_and_type_its_arguments(runtime, model):
    class Address(BaseModel):
        city: str

    @tool
    def ship(to: Address, schema: int = 1) -> Address:
        """Send a parcel."""
        assert invocation_context().session_id == "s"
        return Address(city=to.city.upper())

    model.script(["One moment.", call("ship", to={"city": "Łódź"})], "Sent")
    run = await ask(runtime, ship, session="s")
    spec = model.prompts[0].tools[-1]
    assert (spec.description, spec.parameters["required"]) == ("Send a parcel.", ["to"])
    assert (run.output, results(model)) == ("Sent", ['{"city": "ŁÓDŹ"}'])
    told = [e.type for e in await events(runtime, run) if not e.type.startswith("step_")]
    assert told == [
        *("run_started", "message", "text", "usage", "message", "tool_called", "tool_returned"),
        *("text", "usage", "message", "run_ended"),
    ]


async def test_calls_run_in_parallel_and_results_keep_their_order(runtime, model):
    second_has_run = asyncio.Event()

    @tool
    async def part(n: int) -> int:
        await second_has_run.wait() if n == 1 else second_has_run.set()
        return n

    model.script([call("part", n=1), call("part", n=2)], "Done")
    await ask(runtime, part)
    assert results(model) == ["1", "2"]


async def test_mistakes_and_errors_go_back_to_the_model(runtime, model, refund, paid):
    tries = []

    @tool(effect="read")
    async def fail() -> None:
        tries.append(1)
        raise (RetryableError if len(tries) == 1 else LookupError)("no such order")

    @tool
    async def ping() -> str:
        return "pong"

    raw = [("refund", '{"order": "A'), ("refund", '["A1"]'), ("refund", "[" * 9999), ("ping", "")]
    calls = [ToolCall(id="same", name=name, arguments=text) for name, text in raw]
    model.script([*calls, call("refund", order=5), call("nope"), call("fail")], "Sorry")
    run = await ask(runtime, refund, fail, ping, gated=["refund"])
    expected = [
        "not valid JSON",
        "JSON object",
        "not valid JSON",
        "pong",
        "order:",
        "no tool 'nope'",
        "LookupError: no such",
    ]
    assert [words in text for words, text in zip(expected, results(model), strict=True)] == [
        True
    ] * 7
    assert (run.output, paid, len(tries)) == ("Sorry", [], 2)


async def test_each_gated_call_gets_its_own_decision_and_runs_at_once(runtime, model, refund, paid):
    model.script([call("refund", order=order) for order in "ABC"], "Done")
    run = await ask(runtime, refund, gated=["refund"])
    a, b, c = await pending(runtime, run)
    assert (c.topic, c.payload) == ("refund", {"order": "C", "amount": 1})

    await runtime.waits.approve(c.id)
    await runtime.settle(run)
    assert paid == [("C", 1)]
    with refused("wait_closed"):
        await runtime.waits.approve(c.id, payload={"order": "Z"})
    await runtime.waits.reject(b.id, reason="Too late")
    with refused("answer_invalid", "amount"):
        await runtime.waits.approve(a.id, payload={"order": "A", "amount": "lots"})
    await runtime.waits.approve(a.id, payload={"order": "A", "amount": 2})

    assert await runtime.result(run) == "Done"
    assert paid == [("C", 1), ("A", 2)]
    edited, rejected, approved = results(model)
    assert '"amount": 2' in edited
    assert "Too late" in rejected
    assert approved == "paid C"


async def test_editing_an_agent_never_blocks_its_runs(runtime, model, refund, paid):
    @tool
    async def retired() -> None: ...

    @tool(name="refund", effect="idempotent")
    async def reworded(order: str, amount: float, note: str = "") -> str:
        """Another docstring."""
        return await refund(order, amount)

    @tool
    async def added() -> None: ...

    model.script([call("refund", order="A"), call("retired")], "Done")
    run = await ask(runtime, refund, retired, gated=["refund", "retired"])
    await deploy(
        runtime, Agent(name="a", model="other", tools=[added, reworded]), instruction="New"
    )
    for wait in await pending(runtime, run):
        await runtime.waits.approve(wait.id)
    assert await runtime.result(run) == "Done"
    assert paid == [("A", 1)]
    assert "has been removed" in results(model)[1]


async def test_an_empty_reply_is_tried_again_a_few_times(runtime, model):
    model.script("", "Hi", "", " ", "")
    assert (await ask(runtime)).output == "Hi"
    assert len(model.prompts[1].messages) == 1
    assert (run := await ask(runtime)).error.code == "model_reply_empty"
    model.script("At last")
    assert await runtime.result(await runtime.runs.retry(run.id)) == "At last"


async def test_a_run_is_not_retried_once_its_session_has_moved_on(runtime, model):
    model.script(RuntimeError("down"), "Hi")
    failed = await ask(runtime, session="s")
    await ask(runtime, session="s")
    with refused("run_state_conflict", "moved on"):
        await runtime.runs.retry(failed.id)


async def test_after_a_cancel_the_model_sees_what_ran_and_what_did_not(runtime, model, refund):
    began = asyncio.Event()

    @tool
    async def hang() -> None:
        began.set()
        await asyncio.Event().wait()

    model.script([call("hang"), call("refund", order="A")], "Noted")
    await deploy(runtime, Agent(name="a", tools=[hang, refund]))
    run = await runtime.send("a", "Go", session="s")
    async for event in runtime.runs.events(run.id):
        if event.type == "tool_returned":
            await runtime.runs.cancel(run.id)
    await runtime.result(await runtime.send("a", "Well?", session="s"))
    assert "cancelled" in results(model)[0]
    assert results(model)[1] == "paid A"


async def test_messages_to_two_workers_run_in_order(runtime, workspace, database, model):
    model.script(*(f"A{n}" for n in range(6)))
    async with TestRuntime(workspace, model=model, env=database) as other:
        for each in (runtime, other):
            await deploy(each, Agent(name="a"))
        runs = [await [runtime, other][n % 2].send("a", f"U{n}", session="s") for n in range(6)]
        await runtime.runs.result(runs[-1].id)
    seen = [message.content for message in model.prompts[-1].messages]
    assert seen == [f"{who}{n}" for n in range(6) for who in "UA"][:-1]


async def test_sessions_of_other_names_and_agents_are_apart(runtime, model):
    model.script("1", "2", "3", "4")
    await deploy(runtime, Agent(name="a"), Agent(name="b"))
    for agent, session in [("a", "s"), ("b", "s"), ("a", "t"), ("a", None)]:
        await runtime.result(await runtime.send(agent, "Hello", session=session))
    assert [len(prompt.messages) for prompt in model.prompts] == [1] * 4


async def test_a_failed_turn_is_retried_without_repeating_the_tool(runtime, model, refund, paid):
    model.script(call("refund", order="A"), RuntimeError("down"), "Done")
    run = await ask(runtime, refund)
    await runtime.runs.retry(run.id)
    assert (await runtime.result(run), paid) == ("Done", [("A", 1)])


async def test_twice_the_tool_calls_take_about_twice_the_storage(workspace, model):
    @tool(effect="read")
    async def read(n: int) -> str:
        return f"{n:5}" * 1000

    async def stored_bytes(count):
        model.script(
            *([call("read", n=n + i) for i in range(5)] for n in range(0, count, 5)), "Done"
        )
        async with TestRuntime(workspace, model=model) as runtime:
            assert (await ask(runtime, read, session="s")).output == "Done"
            pages = sa.text(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            )
            return await runtime.engine.context.database.read(lambda tx: tx.scalar(pages))

    assert 1.7 < await stored_bytes(200) / await stored_bytes(100) < 2.2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"interrupt_on": {"refnud": True}}, "no such tool"),
        ({"interrupt_on": ["refund"]}, "True, False or a Gate"),
        ({"tools": [print]}, "Put @tool above it"),
        ({"name": "two words"}, "cannot name an agent"),
    ],
)
def test_a_wrong_definition_is_refused(refund, options, words):
    with pytest.raises(UsageError, match=words):
        Agent(**{"name": "a", "tools": [refund], **options})


@pytest.mark.parametrize("name", ["waiting_agent", "waiting_workflow"])
async def test_a_run_stored_by_an_earlier_version_still_replays(name):
    """If this fails, the change strands users' runs. Never write these files anew."""
    history = Path(__file__).with_name("histories") / f"{name}.json"
    assert await replay(history, ROOT / "examples/support") == ["approval"]

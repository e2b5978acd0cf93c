"""Subagents, workflows as tools, and the budgets that they share."""

import asyncio

import pytest

from outlast import Agent, UsageError, sleep, tool, workflow
from outlast.agents import Limits, Subagent
from outlast.testing import call
from tests.kit import deploy, pending
from tests.kit.provider import calls, delta, says


@tool(effect="read")
async def noop() -> str:
    return "ok"


async def test_subagents_run_in_parallel_with_a_fresh_context_and_the_same_files(runtime, model):
    both = asyncio.Barrier(2)

    @tool
    async def meet() -> str:
        async with asyncio.timeout(20):
            await both.wait()
        return "met"

    helper = Subagent(name="helper", description="Helps.", tools=[meet], instructions="Help out.")
    await deploy(runtime, Agent(name="a", tools=[noop], subagents=[helper]), instruction="Lead.")
    tasks = [call("helper", task=name) for name in ("one", "two")]
    model.script(
        call("write_file", path="brief", content="x"),
        tasks,
        *[[call("meet"), call("ls")]] * 2,
        "Met",
        "Met",
        "Done",
    )
    run = await runtime.send("a", "Secret", session="s")
    assert await runtime.result(run) == "Done"
    child = model.prompts[-2]
    assert (child.system, [m.content for m in child.messages[2:]]) == (
        "Help out.",
        ["met", "/brief (1 bytes)"],
    )
    assert {"noop", "helper"}.isdisjoint(spec.name for spec in child.tools)
    assert len((await runtime.runs.list(parent_id=run.id)).data) == 2
    assert len((await runtime.sessions.get("a", "s")).messages) == 7


async def test_a_brief_is_a_prompt_of_the_parent(runtime, model):
    helper = Subagent(name="helper", description="Helps.", instructions="First.")
    await deploy(runtime, Agent(name="a", subagents=[helper]))
    prompts = runtime.client.for_agent("a").prompts
    (await prompts.update("helper", "Edited.")).unwrap()
    (await prompts.publish("helper")).unwrap()
    model.script(call("helper", task="Go"), "Helped", "Done")
    await runtime.result(await runtime.send("a", "Go"))
    assert model.prompts[1].system == "Edited."


async def test_a_subagent_has_its_own_model(live, provider):
    helper = Subagent(name="helper", description="Helps.", model="small")
    await deploy(live, Agent(name="a", subagents=[helper]))
    provider.script(calls("helper", {"task": "Go"}), says("Helped"), says("Done"))
    await live.runs.result((await live.send("a", "Go")).id)
    assert [request["model"] for request in provider.requests] == [
        "test-model",
        "small",
        "test-model",
    ]


async def test_a_workflow_as_a_tool_can_sleep_for_days_or_fail(runtime, model):
    @workflow
    async def remind(days: int) -> dict[str, float]:
        """Come back later."""
        await sleep(f"{days}d")
        return {"share": 1 / (days - 1)}

    await deploy(runtime, remind, Agent(name="a", tools=[remind]))
    model.script(call("remind", days=3), call("remind", days=1), "Done")
    run = await runtime.settle(await runtime.send("a", "Go"))
    assert (run.status, len(await pending(runtime, run, "timer"))) == ("waiting", 1)
    await runtime.result(run)
    good, bad = (message.content for message in model.prompts[-1].messages[2::2])
    assert (good, "ZeroDivisionError" in bad) == ('{"share": 0.5}', True)


async def test_cancelling_a_run_cancels_its_subagent(runtime, model):
    helper = Subagent(
        name="helper", description="Helps.", tools=[noop], interrupt_on={"noop": True}
    )
    await deploy(runtime, Agent(name="a", subagents=[helper]))
    model.script(call("helper", task="Go"), call("noop"))
    run = await runtime.settle(await runtime.send("a", "Go"))
    await runtime.runs.cancel(run.id)
    await runtime.advance(1)
    assert [each.status for each in (await runtime.runs.list()).data] == ["cancelled"] * 2


async def test_turns_are_shared_with_children_and_the_work_is_kept(runtime, model):
    helper = Subagent(name="helper", description="Helps.", tools=[noop])
    await deploy(runtime, Agent(name="a", subagents=[helper], limits=Limits(turns=3)))
    model.script(call("helper", task="Go"), call("noop"), call("noop"))
    run = await runtime.settle(await runtime.send("a", "Go", session="s"))
    assert (run.status, run.error.code) == ("failed", "turn_limit_exceeded")

    await deploy(runtime, Agent(name="a", subagents=[helper]))
    model.script("Done")
    assert await runtime.result(await runtime.runs.retry(run.id)) == "Done"
    assert "3 model calls" in model.prompts[-1].messages[-1].content


@pytest.mark.parametrize(
    ("limits", "code"),
    [(Limits(tokens=250), "token_limit_exceeded"), (Limits(cost=0.5), "cost_limit_exceeded")],
)
async def test_tokens_and_money_run_out(live, provider, limits, code):
    usage = {"choices": [], "usage": {"prompt_tokens": 90, "completion_tokens": 10, "cost": 0.2}}
    provider.respond = lambda request: [*calls("noop")[:-2], delta("tool_calls"), usage]
    await deploy(live, Agent(name="a", tools=[noop], limits=limits))
    run = await live.runs.settle((await live.send("a", "Go")).id)
    assert (run.error.code, len(provider.requests)) == (code, 3)


async def test_time_runs_out_only_while_the_run_works(runtime, model):
    @tool
    async def toil() -> None:
        runtime._clock.advance_to(runtime.now().replace(year=runtime.now().year + 4))

    await deploy(
        runtime,
        Agent(name="a", tools=[noop, toil], interrupt_on={"noop": True}, limits=Limits(time="1h")),
    )
    model.script(call("noop"), call("toil"))
    run = await runtime.settle(await runtime.send("a", "Go"))
    await runtime.advance("2d")
    await runtime.waits.approve((await pending(runtime, run))[0].id)
    assert (await runtime.settle(run)).error.code == "time_limit_exceeded"


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Limits(turns=0), "turns"),
        (lambda: Agent(name="a", limits=5), "Limits"),
        (lambda: Agent(name="a", output=dict), "Pydantic"),
        (lambda: Agent(name="a", editable_state="key"), "list"),
        (
            lambda: Agent(
                name="a", tools=[noop], subagents=[Subagent(name="noop", description="")]
            ),
            "two tools",
        ),
        (
            lambda: Agent(
                name="a", subagents=[Subagent(name="b", description="", interrupt_on={"x": True})]
            ),
            "no such tool",
        ),
    ],
)
def test_a_mistake_in_the_options_is_named(make, named):
    with pytest.raises(UsageError, match=named):
        make()

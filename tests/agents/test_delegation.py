"""Subagents with an output, below each other, and that are agents of their own; and skills."""

import pytest
from pydantic import BaseModel

from outlast import Agent, Runtime, UsageError, tool
from outlast.agents import Redact, Subagent, session_state
from outlast.testing import TestRuntime, call
from tests.kit import deploy, pending, refused, write


class Count(BaseModel):
    n: int


@tool
async def pay() -> str:
    await session_state.set("paid", True)
    return "paid"


async def test_subagents_nest_answer_in_a_shape_and_keep_the_gates(runtime, model):
    inner = Subagent(name="inner", description="Counts", tools=[pay], output=Count)
    outer = Subagent(name="outer", description="Delegates", subagents=[inner])
    await deploy(runtime, Agent(name="a", subagents=[outer], interrupt_on={"pay": True}))
    model.script(call("outer", task="1"), call("inner", task="2"), call("pay"))
    model.script("many", '{"n": 3}', "Three", "Done")
    run = await runtime.settle(await runtime.send("a", "Go"))
    await runtime.waits.approve((await pending(runtime, run, "approval"))[0].id)
    assert await runtime.result(run) == "Done"
    assert model.prompts[-2].messages[-1].content == '{"n": 3}'
    assert "inner" not in {tool.name for tool in model.prompts[0].tools}


async def test_an_agent_that_is_its_own_subagent_stops_at_the_depth(runtime, model):
    await deploy(runtime, Agent(name="a", subagents=["a"]))
    model.script(*[call("a", task="Deeper")] * 5, *["Done"] * 6)
    await runtime.result(await runtime.send("a", "Go"))
    offered = ["a" in {tool.name for tool in prompt.tools} for prompt in model.prompts[:6]]
    assert offered == [True] * 5 + [False]


@pytest.mark.contract
async def test_another_agent_works_on_the_same_files_and_leaves_nothing_behind(runtime, model):
    writer = Agent(name="writer", description="Writes well", tools=[pay])
    await deploy(runtime, writer, Agent(name="a", subagents=[writer], interrupt_on={"pay": True}))
    model.script(call("writer", task="Write"), call("write_file", path="b", content="text"))
    model.script(call("pay"), "Written", call("read_file", path="b"), "Done")
    run = await runtime.settle(await runtime.send("a", "Go", session="s"))
    await runtime.waits.approve((await pending(runtime, run, "approval"))[0].id)
    await runtime.result(run)
    assert model.prompts[-1].messages[-1].content == "1\ttext"
    assert model.prompts[0].tools[-1].description == "Writes well"
    assert (await runtime.sessions.get("a", "s")).state == {}
    await runtime.sessions.delete("a", "s")
    for name in ("a", "writer"):
        assert (await runtime.client.for_agent(name).storage.list_buckets()).unwrap() == []


async def test_what_an_agent_redacts_does_not_reach_the_model_of_another(runtime, model):
    await deploy(runtime, Agent(name="b"), Agent(name="a", subagents=["b"], middleware=[Redact()]))
    model.script(call("b", task="Write to a@example.com"), "Written", "Done")
    await runtime.result(await runtime.send("a", "Go"))
    assert model.prompts[1].messages[0].content.startswith("Write to EMAIL_")


async def test_a_subagent_that_is_no_agent_stops_the_workspace(workspace):
    source = "from outlast import Agent\nagent = Agent(name='a', subagents=['typo'])"
    with refused("workspace_invalid", "'typo', which is no agent"):
        await Runtime(write(workspace, {"agents/a/agent.py": source})).__aenter__()


async def test_a_model_sees_a_skill_s_description_and_the_rest_on_demand(workspace, model):
    files = {
        "agent.py": "from outlast import Agent\nagent = Agent(name='a', skills=['skills'])",
        "skills/tea/SKILL.md": "---\nname: tea\ndescription: >\n  Brewing tea\n---\nBoil water.",
        "skills/tea/references/green.md": "80 degrees",
        "skills/tea/.env": "KEY=hidden",
    }
    write(workspace / "agents/a", files)
    paths = "SKILL.md", "references/green.md", ".env", "../../agent.py"
    model.script([call("load_skill", name="tea", path=path) for path in paths], "Done")
    async with TestRuntime(workspace, model=model) as runtime:
        await runtime.result(await runtime.send("a", "Go"))
    about = model.prompts[0].tools[-1].description
    assert ("tea: Brewing tea" in about, "Boil" in about) == (True, False)
    skill, green, *closed = model.prompts[-1].messages[-4:]
    assert skill.content.endswith("Boil water.\n\n[Its other files: references/green.md]")
    assert (green.content, [each.is_error for each in closed]) == ("80 degrees", [True, True])
    with pytest.raises(UsageError, match=r"no SKILL\.md in"):
        Agent(name="b", skills=[workspace / "agents"])

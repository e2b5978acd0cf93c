"""A message that reaches an agent while it is at work."""

import asyncio
import itertools

import pytest

from outlast import Agent, Runtime, tool
from outlast.agents import Guard, default_loop
from outlast.testing import call
from tests.kit import deploy, pending, refused, stories, write
from tests.kit.browser import browsing, button
from tests.kit.processes import KILLED, play
from tests.kit.provider import calls, says
from tests.kit.servers import serving

SOURCE = """
from outlast import Agent, tool

@tool(effect="idempotent")
def work() -> str:
    return "worked"

agent = Agent(name="a", tools=[work], interrupt_on={"work": True})
"""


@tool
def work() -> str:
    return "worked"


async def at_work(runtime, **options):
    await deploy(runtime, Agent(name="a", tools=[work], interrupt_on={"work": True}, **options))
    return await runtime.settle(await runtime.send("a", "Go", session="s"))


async def finish(runtime, run):
    await runtime.waits.approve((await pending(runtime, run))[0].id)
    return await runtime.result(run)


@pytest.mark.contract
async def test_it_comes_before_the_next_model_call_and_shares_the_answer(runtime, model):
    model.script(call("work"), "In blue", "Later")
    run = await at_work(runtime)
    steers = [await runtime.send("a", t, session="s", steer=True) for t in ("Blue", "No", "Dark")]
    await runtime.runs.cancel(steers.pop(1).id)
    assert await finish(runtime, run) == "In blue"
    assert [m.content for m in model.prompts[1].messages[2:]] == ["worked", "Blue", "Dark"]
    assert [await runtime.result(each) for each in steers] == ["In blue"] * 2

    idle = await runtime.send("a", "More", session="s", steer=True)
    assert await runtime.result(idle) == "Later"
    said = (await runtime.sessions.get("a", "s")).messages
    assert [m.content for m in said if m.role == "user"] == ["Go", "Blue", "Dark", "More"]
    with refused("request_invalid", "session"):
        await runtime.send("a", "Blue", steer=True)


async def test_a_guard_judges_it(runtime, model):
    model.script(call("work"))
    run = await at_work(runtime, middleware=[Guard(input=lambda text: "bad" not in text)])
    for text in ("bad", "good"):
        await runtime.send("a", text, session="s", steer=True)
    assert await finish(runtime, run) == "I cannot help with that."


async def test_a_handler_gets_it_as_its_next_message(runtime, model):
    seen = []

    async def handle(message, ctx):
        seen.append(message.content)
        return await default_loop(message, ctx)

    model.script(call("work"), "First", "Second")
    run = await at_work(runtime, on_message=handle)
    steer = await runtime.send("a", "Blue", session="s", steer=True)
    assert (await finish(runtime, run), await runtime.result(steer)) == ("First", "Second")
    assert seen[-1] == "Blue"


@pytest.mark.process
async def test_the_playground_steers(live, provider):
    provider.script(calls("work"), says("In blue"))
    await deploy(live, Agent(name="a", tools=[work], interrupt_on={"work": True}))
    await live.runs.settle((await live.send("a", "Go", session="s")).id)
    async with serving(live) as url, browsing(url) as visit:
        page = await visit("/playground/agents/a?session=s")
        await page.get_by_label("Message").fill("Make it blue")
        await button(page, "Steer").click()
        await page.locator(".said", has_text="Make it blue").wait_for()
        await button(page, "Approve").click()
        await page.locator(".said", has_text="In blue").wait_for()
        assert await page.locator(".said", has_text="Make it blue").all_inner_texts() == [
            "Make it blue steering"
        ]
    assert provider.texts()[-1] == "Make it blue"


async def _said(workspace, env):
    async with Runtime(workspace, env=env) as runtime:
        outputs = [run.output for run in (await runtime.runs.list()).data]
        return outputs, [m.content for m in (await runtime.sessions.get("a", "s")).messages]


@pytest.mark.ci
@pytest.mark.timeout(300)
def test_a_kill_at_any_commit_neither_loses_nor_repeats_it(provider, tmp_path, with_tables):
    provider.respond = lambda asked: says("Done") if asked["messages"][1:] else calls("work")
    env = provider.env | {"OUTLAST_LEASE": "1h"}
    for commit in itertools.count(1):
        workspace = with_tables(write(tmp_path / str(commit), {"agents/a/agent.py": SOURCE}))
        if play(workspace, env, stories.steered, kill_at=("after", commit)) != KILLED:
            break
        assert play(workspace, env, stories.steered) == 0
        said = ["Go", "", "worked", "Blue", "Done"]
        assert asyncio.run(_said(workspace, env)) == (["Done", "Done"], said)
    assert commit > 15

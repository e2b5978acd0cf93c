"""What a message and a step cost, in statements and in commits."""

import asyncio
import contextlib
import threading

import httpx2
import pytest
import sqlalchemy as sa

from outlast import Agent, Runtime, step, tool, workflow
from outlast.engine import run_executor, run_watcher, run_writer
from tests.kit import deploy, eventually
from tests.kit.provider import calls_all, says
from tests.kit.servers import serving
from tests.kit.statements import statements

pytestmark = pytest.mark.contract


@tool
async def look(item: str) -> str:
    return item


@step
async def increment(number: int) -> int:
    return number + 1


@workflow
async def in_a_row(count: int) -> None:
    for number in range(count):
        await increment(number)


@pytest.fixture
def env(postgres, provider):
    url = postgres.new_database(postgres.migrated)
    return provider.env | {"OUTLAST_DATABASE_URL": url, "OUTLAST_SECRET_KEY": "a key for the tests"}


@pytest.fixture(autouse=True)
def no_flush_by_the_clock(monkeypatch):
    for module in (run_writer, run_executor):
        monkeypatch.setattr(module, "FLUSH", 3_600)


def with_two_tools(request):
    if request["messages"][-1]["role"] == "tool":
        return says("Done")
    return calls_all(("look", {"item": "a"}), ("look", {"item": "b"}))


async def fewest(counted, work):
    """A worker's own polls fall into some of the tries."""
    tries = []
    for _ in range(8):
        counted.clear()
        await work()
        tries.append([*counted])
    return min(tries, key=len)


@contextlib.asynccontextmanager
async def chatting(runtime):
    key = (await runtime.keys.create("app", scope="chat")).key
    body = {"model": "a", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    async with serving(runtime, require_keys=True) as url, httpx2.AsyncClient() as client:

        async def say():
            headers = {"x-api-key": key, "x-outlast-session": "s"}
            reply = await client.post(
                f"{url}/openai/v1/chat/completions", json=body, headers=headers
            )
            assert "Done" in reply.text and "[DONE]" in reply.text

        yield say


async def test_a_message_with_no_tools_is_25_statements(workspace, env, provider):
    provider.respond = lambda request: says("Done")
    async with Runtime(workspace, env=env) as runtime, chatting(runtime) as say:
        await deploy(runtime, Agent(name="a"), instruction="Be brief.")
        with statements(runtime) as sent:
            least = await fewest(sent, say)
    assert len(least) == 25, least


async def test_a_message_with_two_tools_is_five_commits(workspace, database, provider):
    provider.respond, commits = with_two_tools, []
    async with Runtime(workspace, env=provider.env | database) as runtime:
        await deploy(runtime, Agent(name="a", tools=[look]))
        sa.event.listen(runtime.platform.store.engine, "commit", commits.append)

        async def send():
            assert await runtime.runs.result((await runtime.send("a", "Hi")).id) == "Done"

        assert len(await fewest(commits, send)) == 5
        async with chatting(runtime) as say:  # One more notes that the client has had the reply.
            assert len(await fewest(commits, say)) == 6


async def test_a_step_is_one_statement(workspace, env):
    async with Runtime(workspace, env=env) as runtime:
        await deploy(runtime, in_a_row)

        async def run(count):
            await runtime.runs.result((await runtime.start(in_a_row, {"count": count})).id)

        with statements(runtime) as sent:
            few, more = [len(await fewest(sent, lambda n=n: run(n))) for n in (1, 11)]
    assert more - few == 10


async def test_a_published_prompt_is_live_at_the_next_message(workspace, database, provider):
    provider.respond = lambda request: says("Done")
    async with (
        Runtime(workspace, env=provider.env | database) as runtime,
        Runtime(workspace, env=database, worker=False) as other,
    ):
        await deploy(runtime, Agent(name="a"), instruction="First")
        prompts = other.client.for_agent("a").prompts
        for text in ("Second", "Third"):
            await runtime.runs.result((await runtime.send("a", "Hi")).id)
            (await prompts.save("a", text)).unwrap()
            (await prompts.publish("a")).unwrap()
    assert [each["messages"][0]["content"] for each in provider.requests] == ["First", "Second"]


async def test_text_reaches_another_process_with_no_poll(workspace, env, provider, monkeypatch):
    monkeypatch.setattr(run_watcher, "POLL", 3_600)
    seen = [threading.Event() for _ in range(3)]
    a, b, c, *end = says("a", "b", "c")
    provider.script([a, seen[0], b, seen[1], c, seen[2], *end])
    async with (
        Runtime(workspace, env=env) as back,
        Runtime(workspace, env=env, worker=False) as front,
    ):
        for runtime in (back, front):
            await deploy(runtime, Agent(name="a"))
            await eventually(lambda runtime=runtime: runtime.engine.context.notifier.is_listening)
        run, read = await front.send("a", "Hi"), []
        async with asyncio.timeout(20):  # The provider itself would go on after 30 seconds.
            async for event in front.runs.events(run.id):
                if event.type == "text":
                    seen[len(read)].set()
                    read.append(event.delta)
    assert read == ["a", "b", "c"]

"""What has not worked does not pass for a success."""

import asyncio

import pytest

from outlast import Agent, Err, OutlastError, Runtime, ambient, call_agent, workflow
from outlast.services.environment import Environment
from tests.kit import deploy, in_step, in_tool, refused, write
from tests.kit.models import note, ran
from tests.kit.provider import USAGE, calls, delta, says
from tests.kit.servers import outlast

CHAT, HELLO = (
    "/openai/v1/chat/completions",
    {"model": "a", "messages": [{"role": "user", "content": "Hi"}]},
)


@pytest.mark.parametrize("reason", ["length", "content_filter"])
async def test_a_reply_that_is_cut_off_is_an_error_with_its_text(live, api, provider, reason):
    @workflow
    async def main() -> list[str]:
        try:
            return [(await call_agent("a", "Dose?")).text]
        except OutlastError as error:
            return [error.code, error.partial_text]

    await deploy(live, main, Agent(name="a"))
    provider.respond = lambda request: [delta(content="The dose is 1"), delta(reason), USAGE]
    with refused("model_reply_incomplete") as caught:
        await live.runs.result((await live.send("a", "Dose?")).id)
    assert caught.value.partial_text == "The dose is 1"
    assert await live.runs.result((await live.start(main)).id) == [
        "model_reply_incomplete",
        "The dose is 1",
    ]
    [choice] = (await api.post(CHAT, json=HELLO)).json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("The dose is 1", reason)


@pytest.mark.process
@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("prompts/a.md", "Never refund over 50. Greet as {{name}}", "{{name}}"),
        ("prompts/a.md", "Greet as {{first-name}}", "{{first-name}}"),
        ("prompts/system.md", "Be kind", "Name it prompts/a.md"),
        ("prompts/a.txt", "Be kind", "Name it prompts/a.md"),
    ],
)
def test_an_agent_is_not_loaded_without_its_instruction(workspace, file, text, words):
    source = "from outlast import Agent\nagent = Agent(name='a')"
    write(workspace, {"agents/a/agent.py": source, f"agents/a/{file}": text})
    done = outlast("check", cwd=workspace)
    assert (done.returncode, file in done.stderr, words in done.stderr) == (1, True, True)


async def test_a_draft_does_not_take_over_from_a_prompt_s_file(runtime):
    prompts = ambient.for_agent("a").prompts
    await deploy(runtime, Agent(name="a"), instruction="First")
    (await prompts.update("a", "A draft")).unwrap()
    await deploy(runtime, Agent(name="a"), instruction="Second")
    assert (await prompts.use("a")).data == "Second"
    with refused("prompt_would_empty"):
        (await prompts.update("a", "", publish=True)).unwrap()


@pytest.mark.parametrize(
    ("look", "status"),
    [
        (lambda result: None, "failed"),
        (lambda result: result.error, "completed"),
        (lambda result: isinstance(result, Err), "completed"),
    ],
)
async def test_a_step_fails_with_the_error_of_a_write_that_it_has_not_read(runtime, look, status):
    async def store():
        look(await ambient.storage.bucket("b").upload("../outside", b"1"))

    assert (await in_step(runtime, store)).status == status


async def test_a_tool_s_executor_has_its_agent_s_config(runtime, model):
    await ambient.config.set("limit", "the workspace's")
    await ambient.for_agent("a").config.set("limit", "own")

    async def read():
        loop = asyncio.get_running_loop()
        found = await loop.run_in_executor(None, lambda: asyncio.run(ambient.config.get("limit")))
        return found.unwrap()

    assert (await in_tool(runtime, model, read))[1] == "own"


async def test_a_short_secret_is_masked_only_where_it_stands_alone(runtime, model):
    await ambient.secrets.set("pin", "123456")

    async def order():
        pin = (await ambient.secrets.get("pin")).unwrap().reveal()
        raise ValueError(f"Order 91234567 has the PIN {pin}.")

    assert "Order 91234567 has the PIN ***." in (await in_tool(runtime, model, order))[1]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("OUTLAST_DATABSE_URL=postgresql://db", "nearest is OUTLAST_DATABASE_URL"),
        ("OUTLAST_DATABASE_URL: postgresql://db", "OUTLAST_DATABASE_URL=value"),
        ('OUTLAST_DATABASE_URL="postgresql://db', "quotes closed"),
    ],
)
def test_a_bad_line_in_the_env_file_is_an_error(workspace, line, words):
    done = outlast("doctor", cwd=write(workspace, {".env": f"# Ours\n\n{line}\n"}))
    said = done.stdout + done.stderr
    assert (done.returncode, ".env:3" in said, words in said) == (1, True, True), said


def test_a_quoted_value_is_taken_as_written(workspace):
    write(workspace, {".env": "OUTLAST_SECRET_KEY='abc${ij}def and so on to its length'"})
    key = Environment.of(workspace).secret_key.get_secret_value()
    assert key == "abc${ij}def and so on to its length"


async def test_no_change_gives_anybody_config_that_its_model_forbids(workspace):
    model = """
        from pydantic import BaseModel, model_validator

        class Config(BaseModel):
            region: str
            low: int = 1
            high: int = 9

            @model_validator(mode="after")
            def ordered(self):
                assert self.low <= self.high, "low is over high"
                return self
    """
    async with Runtime(write(workspace, {"config.py": model})):
        (await ambient.config.set("region", "north")).unwrap()
        (await ambient.for_agent("a").config.set("low", 8)).unwrap()
        with refused("config_invalid", "region"):
            (await ambient.config.unset("region")).unwrap()
        with refused("config_invalid", "the agent 'a'", "low is over high"):
            (await ambient.config.set("high", 5)).unwrap()


async def test_max_tokens_and_stop_bound_the_text_and_never_a_tool_call(live, api, provider):
    async def chat(**options):
        ran.clear()
        provider.script(calls("note", {"text": "one END two " * 9}), says("one E", "ND two " * 50))
        [choice] = (await api.post(CHAT, json=HELLO | options)).json()["choices"]
        assert ran == ["one END two " * 9]
        await live.runs.settle((await live.runs.list()).data[0].id)
        return choice["message"]["content"], choice["finish_reason"]

    await deploy(live, Agent(name="a", tools=[note]))
    assert await chat(stop="END") == ("one ", "stop")
    text, reason = await chat(max_tokens=3)
    assert (0 < len(text) <= 12, reason) == (True, "length")
    assert (await api.post(CHAT, json=HELLO | {"n": 3})).status_code == 400

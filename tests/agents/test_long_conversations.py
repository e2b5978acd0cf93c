"""Compaction, the prompt's prefix, storage, and answers that have a shape."""

import itertools
import json

from pydantic import BaseModel, Field

from outlast import Agent, tool
from outlast.testing import call
from tests.kit import deploy
from tests.kit.provider import Plain, calls_all, says

TOO_LONG = Plain(400, {"error": {"code": "context_length_exceeded", "message": "Too long"}})


@tool(effect="read")
async def fetch(size: int = 5_000) -> str:
    return "x" * size


def researcher(turns, limit=None):
    """A model that makes two calls in each turn, and refuses a request of over `limit` bytes."""
    left = iter(range(turns))

    def respond(request):
        if limit and len(json.dumps(request["messages"])) > limit:
            return TOO_LONG
        if "tools" not in request:
            return says("The notes")
        return (
            says("Done") if next(left, None) is None else calls_all(*[("fetch", {"size": 900})] * 2)
        )

    return respond


async def test_a_provider_s_refusal_compacts_and_deletes_nothing(live, provider):
    await deploy(live, Agent(name="a", tools=[fetch]))
    provider.respond = researcher(20, limit=12_000)
    assert await live.runs.result((await live.send("a", "Go", session="s")).id) == "Done"
    stored = (await live.sessions.get("a", "s")).messages
    assert sum(message.role == "tool" for message in stored) == 40
    assert sum(message.source == "summary" for message in stored) > 2
    assert provider.texts()[0].endswith("The notes")


async def test_near_the_window_it_compacts_first_and_else_only_appends(live, provider, workspace):
    (workspace / "outlast.toml").write_text('[models.small]\nmodel = "m"\ncontext_window = 4000')
    await live.reload()
    await deploy(live, Agent(name="a", model="small", tools=[fetch]), instruction="Dig.")
    provider.respond = researcher(20)
    assert await live.runs.result((await live.send("a", "Go")).id) == "Done"
    assert max(len(json.dumps(request)) for request in provider.requests) < 4 * 4_000
    pairs = [
        pair for pair in itertools.pairwise(provider.requests) if all("tools" in r for r in pair)
    ]
    assert 10 < len(pairs) < 20
    for before, after in pairs:
        assert after["tools"] == before["tools"]
        assert after["messages"][: len(before["messages"])] == before["messages"]


async def test_a_request_that_cannot_be_shortened_fails_by_name(live, provider):
    await deploy(live, Agent(name="a"))
    provider.respond = lambda request: TOO_LONG
    run = await live.runs.settle((await live.send("a", "Go")).id)
    assert (run.error.code, len(provider.requests)) == ("model_context_exceeded", 1)


class Score(BaseModel):
    stars: int = Field(le=5)


async def test_an_answer_of_the_wrong_shape_is_asked_for_again(runtime, model):
    await deploy(runtime, Agent(name="a", tools=[fetch], output=Score))
    model.script(call("fetch"), "Five!", '{"stars": 9}', '{"stars": "4"}', *["No"] * 3)
    assert await runtime.result(await runtime.send("a", "Rate")) == {"stars": 4}
    assert "stars: Input should be less than or equal to 5" in model.prompts[3].messages[-1].content
    assert (
        await runtime.settle(await runtime.send("a", "Rate"))
    ).error.code == "model_reply_invalid"

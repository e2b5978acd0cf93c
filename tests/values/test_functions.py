"""Functions as people write them work as steps and tools."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Annotated

import pytest
from pydantic import BaseModel, Field

from outlast import Agent, step, tool, workflow
from outlast.agents import default_loop
from outlast.agents.adapters.mcp_pool import _with_structure
from outlast.core.schemas import fitted
from outlast.testing import call
from tests.kit import deploy, launch, pending, refused
from tests.values.samples import Address, Cents, Payment, Query

if TYPE_CHECKING:
    from fractions import Fraction

    from nowhere import Missing


async def told(runtime, model, it, **arguments):
    await deploy(runtime, Agent(name="a", tools=[it]))
    model.script(call(it.name, **arguments), "Done")
    await runtime.result(await runtime.send("a", "Go"))
    return model.prompts[-1].messages[-1].content


def add(key: str, n: int) -> str:
    return f"{key}{n + 1}"


class Shop:
    key = "k"

    async def __call__(self, n: int) -> str:
        return add(self.key, n)

    @tool
    def as_tool(self, n: int) -> str:
        return add(self.key, n)

    @step
    def as_step(self, n: int) -> str:
        return add(self.key, n)


def logged(function, wraps):
    def wrapper(**kwargs):
        return function(**kwargs)

    return functools.wraps(function)(wrapper) if wraps else wrapper


def plain(n: int) -> str:
    return add("k", n)


CALLABLES = [
    functools.partial(add, "k"),
    functools.partial(add, key="k"),
    Shop(),
    logged(plain, True),
    functools.cache(plain),
    staticmethod(plain),
]


async def test_methods_partials_objects_and_wrappers(runtime, model):
    for it in (*map(tool, [*CALLABLES, logged(plain, False)]), Shop().as_tool):
        assert [*it.spec.parameters["properties"]] == ["n"]
        assert await told(runtime, model, it, n="1") == "k2"

    @workflow
    async def main() -> list[str]:
        return [await it(n=1) for it in (*map(step, CALLABLES), Shop().as_step)]

    assert (await launch(runtime, main)).output == ["k2"] * 7


async def test_a_generator_gives_its_items(runtime, model):
    async def search() -> AsyncIterator[int]:
        yield 1
        yield 2

    def count() -> Iterator[int]:
        yield from (1, 2)

    for function in (search, count):
        assert await told(runtime, model, tool(function)) == "[1, 2]"


async def test_hints_and_notes(runtime, model):
    class Local(BaseModel):
        n: int

    @tool
    def use(
        local: Local,
        part: Fraction,
        to: Address,
        sender: Annotated[str, Field(alias="from")],
        n: Annotated[int, "how many"] = Field(3),
    ) -> list:
        return [local.n, part * 2, to, sender, n]

    assert use.spec.parameters["properties"]["n"]["description"] == "how many"
    arguments = {"local": {"n": 1}, "part": "1/4", "to": {"city": "Oslo"}, "from": "me"}
    assert await told(runtime, model, use, **arguments) == '[1, "1/2", {"city": "Oslo"}, "me", 3]'

    def lost(it: Missing) -> None: ...

    with refused("usage_error", "Missing"):
        tool(lost).signature.check()


async def test_a_tool_gets_what_the_model_sent(runtime, model):
    @tool
    def find(query: Query) -> dict:
        return query.model_dump(exclude_unset=True)

    assert await told(runtime, model, find, query={"tags": "a,b"}) == '{"tags": ["a", "b"]}'
    assert "did not run" in await told(runtime, model, find, query={"tags": None})


@pytest.mark.parametrize("edit", [False, True])
async def test_an_approval_shows_what_the_tool_will_get(runtime, model, edit):
    got = []

    @tool
    def pay(cents: Cents, parts: list[Payment], query: Query) -> None:
        got.append([cents, [(p.cents, p.note) for p in parts], query.tags, query.page_size])

    await deploy(runtime, Agent(name="a", tools=[pay], interrupt_on={"pay": True}))
    model.script(call("pay", cents=5, parts=[{"cents": 1}], query={"tags": "a,b"}), "Done")
    [wait] = await pending(runtime, run := await runtime.settle(await runtime.send("a", "Go")))
    shown = wait.payload
    assert (shown["cents"], shown["parts"]) == (500, [{"cents": 100, "note": None}])
    if edit:
        shown["parts"][0]["note"], shown["query"]["page_size"] = "ok", "many"
        with refused("answer_invalid", "page_size"):
            await runtime.waits.approve(wait.id, payload=shown)
        shown["query"]["page_size"] = "7"
    await runtime.waits.approve(wait.id, payload=shown)
    await runtime.result(run)
    assert got == [[500, [(100, "ok" if edit else None)], ["a", "b"], 7 if edit else 10]]


async def test_a_validator_that_crashes_on_an_answer_is_told_to_the_model(runtime, model):
    async def handler(message, ctx):
        return await default_loop(message, ctx)

    await deploy(runtime, Agent(name="a", output=Query, on_message=handler))
    model.script('{"tags": null}', '{"tags": "a,b"}')
    assert (await runtime.result(await runtime.send("a", "Go")))["tags"] == ["a", "b"]


async def test_the_model_gets_the_message_that_the_loop_is_given(runtime, model):
    async def handler(message, ctx):
        masked = message.model_copy(update={"content": message.content.replace("4242", "****")})
        return await default_loop(masked, ctx)

    await deploy(runtime, Agent(name="a", on_message=handler))
    for text in ("Card 4242", "Thanks"):
        model.script("Noted")
        await runtime.result(await runtime.send("a", text, session="s"))
        assert model.prompts[-1].messages[0].content == "Card ****"


@pytest.mark.parametrize("dialect", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_a_schema_is_read_under_its_own_draft(dialect):
    schema = dialect | {"properties": {"at": {"items": [{"type": "number"}, {"type": "string"}]}}}
    assert fitted("It", schema, {"at": [1, "a"]})
    with refused("value_invalid", "$.at[1]"):
        fitted("It", schema, {"at": [1, 2]})


def test_an_mcp_result_gives_its_text_and_its_structure_without_saying_one_twice():
    assert _with_structure("Found 1", {"id": 7}) == 'Found 1\n\n{"id": 7}'
    assert _with_structure('{"id": 7}', {"id": 7}) == '{"id": 7}'
    assert _with_structure("7", {"result": 7}) == "7"

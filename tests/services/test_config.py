import asyncio
from datetime import date

import pytest

from outlast import Ok, ambient
from tests.kit import code, in_step, in_tool, refused, write

pytestmark = pytest.mark.contract


async def test_an_agent_s_values_lie_over_the_workspace_s(runtime, model):
    for key in ("limit", "currency"):
        await ambient.config.set(key, "shared")
    await ambient.for_agent("a").config.set("limit", "own")

    async def read():
        return list((await ambient.config.get_all()).data.values())

    assert (await in_tool(runtime, model, read))[1] == '["shared", "own"]'
    assert (await in_tool(runtime, model, read, agent="b"))[1] == '["shared", "shared"]'
    assert (await in_step(runtime, read)).output == ["shared", "shared"]
    await ambient.for_agent("a").config.unset("limit")
    assert await ambient.for_agent("a").config.get("limit") == Ok("shared")


async def test_values_are_typed_on_reading_and_missing_ones_are_named(runtime):
    await ambient.config.set("opens", date(2027, 1, 2))
    await ambient.config.set("nothing", None)
    assert await ambient.config.get("opens", date) == Ok(date(2027, 1, 2))
    assert code(await ambient.config.get("opens", int)) == "config_invalid"
    assert await ambient.config.get_many(["nothing"]) == Ok({"nothing": None})
    with refused("config_not_found", "'x', 'y'"):
        (await ambient.config.get_many(["opens", "x", "y"])).unwrap()


async def test_versions_and_rollback(runtime):
    config = ambient.config
    await asyncio.gather(*(config.set("n", n) for n in range(4)))
    history = (await config.history("n")).data
    assert [(v.version, v.current) for v in history] == [
        (4, True),
        (3, False),
        (2, False),
        (1, False),
    ]
    assert [(await config.rollback("n")).data.version for _ in range(3)] == [3, 2, 1]
    assert code(await config.rollback("n")) == "config_not_found"
    await config.rollback("n", 3)
    assert await config.get("n") == Ok(history[1].value)


MODEL = """
    from __future__ import annotations
    from pydantic import BaseModel, Field, model_validator

    class Config(BaseModel):
        region: str
        low: int = Field(default=1, gt=0)
        high: int = 9

        @model_validator(mode="after")
        def ordered(self):
            assert self.low <= self.high, "low is over high"
            return self
"""


async def test_the_workspace_s_model_validates_writes_and_gives_defaults(runtime, workspace):
    write(workspace, {"config.py": MODEL})
    await runtime.reload()
    assert (await ambient.config.set("low", "3")).data.value == 3
    await ambient.config.set("region", "north")
    for key, value, words in [
        ("low", 0, "greater than 0"),
        ("low", 10, "over high"),
        ("lo", 1, "region, low"),
    ]:
        with refused("config_invalid", words):
            (await ambient.config.set(key, value)).unwrap()
    assert await ambient.config.get_all() == Ok({"region": "north", "low": 3, "high": 9})


async def test_an_operator_picks_the_settings(api):
    assert (
        await api.put("/api/settings/timezone", json={"value": "Asia/Tokyo"})
    ).status_code == 200
    for key, value in [("timezone", "Tokyo"), ("name", ""), ("colour", "red")]:
        assert (await api.put(f"/api/settings/{key}", json={"value": value})).status_code == 400
    settings = (await ambient.settings.get_all()).data
    assert (settings.name, settings.timezone, settings.chat_model) == (
        "workspace",
        "Asia/Tokyo",
        "default",
    )
    assert code(await ambient.settings.get("colour")) == "config_not_found"


async def test_a_rollback_never_returns_to_a_version_that_was_rolled_back(runtime):
    for value in ("good", "bad"):
        await ambient.config.set("n", value)
    await ambient.config.rollback("n")
    await ambient.config.set("n", "worse")
    assert (await ambient.config.rollback("n")).data.value == "good"

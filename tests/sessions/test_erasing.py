"""Pruning a run takes all that its family has kept outside any session."""

import pytest
import sqlalchemy as sa

from outlast import Agent, call_agent, workflow
from outlast.engine import tables
from outlast.sessions.tables import messages, states
from outlast.testing import call
from tests.kit import deploy

pytestmark = pytest.mark.contract


async def test_a_family_goes_with_its_messages_and_state_and_a_session_stays(runtime, model):
    @workflow
    async def main() -> None:
        await call_agent("a", "Plan")

    def counts(tx):
        kept = (tables.runs, tables.journal, messages, states)
        return [tx.scalar(sa.select(sa.func.count()).select_from(table)) for table in kept]

    await deploy(runtime, main, Agent(name="a"))
    model.script(*[call("write_todos", todos=[]), "Done"] * 2)
    await runtime.result(await runtime.start(main))
    await runtime.result(await runtime.send("a", "Plan", session="s"))
    assert (await runtime.platform.store.read(counts))[2:] == [8, 2]
    await runtime.advance("2d")
    await runtime.runs.prune(older_than="1d")
    assert await runtime.platform.store.read(counts) == [0, 0, 4, 1]

import pytest

from outlast import Agent, tool
from outlast.agents import ask_user
from tests.kit import deploy


@pytest.fixture
async def paid(live):
    """Deploys the agent `a`, and gives the amounts that its gated tool has paid."""
    amounts = []

    @tool(effect="read")
    async def look() -> dict[str, str]:
        return {"item": "teapot"}

    @tool
    async def refund(amount: int) -> str:
        amounts.append(amount)
        return "paid"

    tools = [look, refund, ask_user]
    await deploy(live, Agent(name="a", tools=tools, interrupt_on={"refund": True}))
    return amounts

import pytest

from outlast import Agent, tool
from tests.kit import deploy
from tests.kit.browser import browsing


@pytest.fixture
async def visit(api):
    async with browsing(str(api.base_url)) as opened:
        yield opened


@pytest.fixture
async def paid(live):
    """Deploys the agent `a`, and gives the amounts that its gated tool has paid."""
    amounts = []

    @tool
    async def refund(order: str, amount: float) -> str:
        amounts.append(amount)
        return "paid"

    await deploy(
        live, Agent(name="a", tools=[refund], interrupt_on={"refund": True}), instruction="Be kind."
    )
    return amounts

import html
import re

import httpx2
import pytest

from outlast import Agent, tool
from tests.kit import deploy
from tests.kit.browser import browsing
from tests.kit.servers import serving


@pytest.fixture
async def studio(runtime):
    async with (
        serving(runtime) as url,
        httpx2.AsyncClient(base_url=url, follow_redirects=True) as client,
    ):
        yield client


async def text_of(studio, path):
    page = (await studio.get(path)).raise_for_status().text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page[page.index("<main") :])).split())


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

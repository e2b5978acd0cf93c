import shop

from outlast import Agent, tool
from outlast.agents import rag_tool


@tool(effect="read")
async def lookup_order(order_id: str) -> shop.Order:
    """Find an order by its id, such as A1."""
    return await shop.find_order(order_id)


@tool(effect="once", check=shop.find_refund)
async def refund(order_id: str, amount: float) -> shop.Receipt:
    """Pay back all or part of an order."""
    return await shop.pay_back(order_id, amount)


# Fill it with: outlast rag ingest policies --collection policies
policies = rag_tool("policies", description="Search the shop's rules on refunds and shipping.")

agent = Agent(
    name="support",
    description="Answers questions about orders, and refunds them with a colleague's approval.",
    tools=[lookup_order, refund, policies],
    interrupt_on={"refund": True},
)

from outlast import Agent, tool


@tool
async def price(item: str) -> str:
    """Look up a price."""
    return f"{item} costs 5"


@tool
async def stock(item: str) -> str:
    """Look up the stock."""
    return f"3 of {item} are left"


agent = Agent(name="shop", tools=[price, stock])

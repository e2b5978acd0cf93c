from workflows.order import execute

from outlast import Agent, tool


@tool
async def pay(n: int) -> str:
    return await execute(f"pay-{n}")


agent = Agent(name="clerk", tools=[pay])

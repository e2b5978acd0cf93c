from outlast import Agent
from outlast.agents import View

TOTAL = View("total", init=int, apply=lambda total, fact: total + fact.value)


async def count(message, ctx):
    for _ in range(message.payload):
        await ctx.commit(1)
    return await ctx.ledger.view(TOTAL)


agent = Agent(name="counter", on_message=count)

from outlast import Agent, tool


@tool(effect="read", connections=["mail"])
async def count_mail() -> int:
    return 0


agent = Agent(name="secretary", tools=[count_mail])

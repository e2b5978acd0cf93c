from outlast import Agent, ambient, tool


@tool
async def refund(amount: int) -> str:
    key = (await ambient.secrets.get("BANK_KEY")).unwrap().reveal()
    return f"Paid {amount} with a key of {len(key)} characters"


agent = Agent(name="clerk", tools=[refund], interrupt_on={"refund": True})

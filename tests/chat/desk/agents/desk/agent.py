import asyncio
import contextlib
from pathlib import Path

from outlast import Agent, sleep, tool, workflow
from outlast.agents import Subagent, ask_user, session_state

TALLY = Path(__file__).parents[2] / "tally"
GATE = TALLY.with_name("shut")


async def work(name):
    with TALLY.open("a") as tally:
        print(name, file=tally)
    with contextlib.suppress(FileNotFoundError):
        while GATE.read_text() in name:
            await asyncio.sleep(0.01)
    return f"did {name}"


@tool
async def counter(label: str = "counter") -> str:
    """Count."""
    return await work(label)


@tool
async def refund(amount: int = 5) -> str:
    return await work(f"refund {amount}")


@tool(effect="idempotent")
async def paint() -> str:
    state = await session_state.read()
    await session_state.set("wall/paint", state.get("colour"))
    return str(sorted(state))


@workflow
async def nap() -> str:
    await sleep("3d")
    return "rested"


gates = {"refund": True}
clerk = Subagent(
    name="clerk",
    description="Does chores.",
    tools=[counter, refund],
    interrupt_on=gates,
    instructions="You are the clerk.",
)
agent = Agent(
    name="desk",
    tools=[counter, refund, paint, nap, ask_user],
    interrupt_on=gates,
    subagents=[clerk],
    editable_state=["colour"],
)

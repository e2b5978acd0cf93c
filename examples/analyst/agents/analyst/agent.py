"""Works things out by running code. It needs bubblewrap."""

from outlast import Agent
from outlast.agents import sandbox_tools

SETUP = [["sh", "-c", "seq 1 100 > numbers.txt"]]

agent = Agent(
    name="analyst",
    description="Runs Python on the files in its sandbox.",
    tools=sandbox_tools(pool="small", setup=SETUP),
)

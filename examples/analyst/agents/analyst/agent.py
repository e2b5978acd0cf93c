"""Takes a table, and hands back charts and workbooks. It needs bubblewrap.

Try `outlast chat analyst "Chart the sales by region" --file sales.csv`.
"""

from outlast import Agent
from outlast.agents import sandbox_tools

agent = Agent(
    name="analyst",
    description="Analyses the files that you attach.",
    tools=sandbox_tools(pool="analysis"),
    skills=["skills"],
)

"""Works on a project's folder. Try `outlast chat coder "Mend the tests" --project project`."""

from outlast import Agent
from outlast.agents import ask_user, project_tools

agent = Agent(
    name="coder",
    description="Reads, changes and tests the code in a folder.",
    tools=[project_tools(), ask_user],
)

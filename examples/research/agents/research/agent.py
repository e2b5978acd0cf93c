from outlast import Agent
from outlast.agents import Limits, Subagent, ask_user, rag_tool

# The workflow `sync_library` fills the collection.
search = rag_tool(
    "library", name="search", description="Search the library.", filterable=["file.date"]
)

reader = Subagent(
    name="reader",
    description="Looks into one question, and leaves its findings in a file.",
    tools=[search],
)

agent = Agent(
    name="research",
    description="Researches a question in the library, and writes a report with sources.",
    tools=[ask_user],
    subagents=[reader],
    limits=Limits(turns=60, time="15m"),
)

from dataclasses import dataclass
from pathlib import Path

from outlast import Agent, tool
from outlast.agents import Limits, Subagent, ask_user

LIBRARY = Path(__file__).parents[2] / "library"


@dataclass
class Passage:
    source: str
    text: str


@tool(effect="read")
def search(words: str) -> list[Passage]:
    """Find the library's paragraphs that have most of these words."""
    wanted = set(words.lower().split())
    scored = [
        (sum(word in text.lower() for word in wanted), Passage(file.name, text.strip()))
        for file in sorted(LIBRARY.glob("*.md"))
        for text in file.read_text(encoding="utf-8").split("\n\n")
    ]
    return [passage for score, passage in sorted(scored, key=lambda s: -s[0])[:5] if score]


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

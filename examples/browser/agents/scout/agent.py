"""Looks things up on the web. It needs Chromium, and the extra `browser`."""

from outlast import Agent
from outlast.agents import browser_subagent

agent = Agent(
    name="scout",
    description="Answers questions about Python from its documentation.",
    subagents=[browser_subagent(allowed_domains=["docs.python.org"])],
)

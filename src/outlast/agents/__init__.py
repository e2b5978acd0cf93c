"""Agents: what an author declares, and the loop that runs it on the journal."""

from outlast.agents.agent import Agent
from outlast.agents.instructions import Instructions
from outlast.agents.tools import Tool, tool

__all__ = ["Agent", "Instructions", "Tool", "tool"]

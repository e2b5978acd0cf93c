"""Agents: what an author declares, and the loop that runs it on the journal."""

from outlast.agents.agent import Agent, Subagent
from outlast.agents.home import files_prefix, session_state
from outlast.agents.instructions import Instructions
from outlast.agents.limits import Limits
from outlast.agents.tools import Tool, tool
from outlast.agents.toolsets.asking import ask_user
from outlast.agents.toolsets.browser import browser_subagent, browser_tools
from outlast.agents.toolsets.connectors import connector_tool
from outlast.agents.toolsets.langchain import graph_tool
from outlast.agents.toolsets.mcp import mcp_tools
from outlast.agents.toolsets.rag import rag_tool
from outlast.agents.toolsets.sandbox import sandbox_tools

__all__ = [
    "Agent",
    "Instructions",
    "Limits",
    "Subagent",
    "Tool",
    "ask_user",
    "browser_subagent",
    "browser_tools",
    "connector_tool",
    "files_prefix",
    "graph_tool",
    "mcp_tools",
    "rag_tool",
    "sandbox_tools",
    "session_state",
    "tool",
]

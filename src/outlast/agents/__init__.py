"""Agents: what an author declares, and the loop that runs it on the journal."""

import importlib
from typing import TYPE_CHECKING

from outlast.agents.agent import Agent, Subagent
from outlast.agents.bindings import Bindings
from outlast.agents.home import files_prefix, session_state
from outlast.agents.instructions import Instructions
from outlast.agents.limits import Limits
from outlast.agents.tools import Tool, tool
from outlast.agents.toolsets.asking import ask_user
from outlast.agents.toolsets.browser import browser_subagent, browser_tools
from outlast.agents.toolsets.connectors import connector_tool
from outlast.agents.toolsets.langchain import graph_tool
from outlast.agents.toolsets.mcp import mcp_tools
from outlast.agents.toolsets.project import project_tools
from outlast.agents.toolsets.rag import rag_tool
from outlast.agents.toolsets.sandbox import sandbox_tools
from outlast.core.evaluation import Choice, Evaluation, Noul, Score
from outlast.core.facts import Fact, View
from outlast.core.messages import Message

if TYPE_CHECKING:
    from outlast.agents.context import Context
    from outlast.agents.conversation import Turn
    from outlast.agents.loop import default_loop
else:

    def __getattr__(name: str) -> object:
        # A module that only declares an agent is spared the database's imports.
        if name in ("Context", "Turn", "default_loop"):
            return getattr(importlib.import_module("outlast.agents.loop"), name)
        raise AttributeError(f"module 'outlast.agents' has no attribute {name!r}")


__all__ = [
    "Agent",
    "Bindings",
    "Choice",
    "Context",
    "Evaluation",
    "Fact",
    "Instructions",
    "Limits",
    "Message",
    "Noul",
    "Score",
    "Subagent",
    "Tool",
    "Turn",
    "View",
    "ask_user",
    "browser_subagent",
    "browser_tools",
    "connector_tool",
    "default_loop",
    "files_prefix",
    "graph_tool",
    "mcp_tools",
    "project_tools",
    "rag_tool",
    "sandbox_tools",
    "session_state",
    "tool",
]

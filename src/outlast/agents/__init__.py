"""Agents: what an author declares, and the loop that runs it on the journal."""

from typing import TYPE_CHECKING

from outlast.agents.adapters.langchain import graph_tool
from outlast.agents.adapters.mcp import mcp_tools
from outlast.agents.agent import Agent
from outlast.agents.bindings import Bindings
from outlast.agents.instructions import Instructions
from outlast.agents.roles import Subagent
from outlast.agents.skills import Skill
from outlast.agents.tool_context import files_prefix, session_state
from outlast.agents.tools import Tool, tool
from outlast.core.budgets import Limits
from outlast.core.extras import on_first_use
from outlast.core.messages import Message

if TYPE_CHECKING:
    from outlast.agents.adapters.connectors import connector_tool, connector_tools
    from outlast.agents.context import Context
    from outlast.agents.conversation import Turn
    from outlast.agents.gates import Gate
    from outlast.agents.loop import default_loop
    from outlast.agents.middleware.guard import Guard
    from outlast.agents.middleware.instruct import Instruct
    from outlast.agents.middleware.interface import Middleware, ModelCall, Refused, ToolUse
    from outlast.agents.middleware.redact import Redact
    from outlast.agents.toolsets.asking import ask_user
    from outlast.agents.toolsets.browser import browser_subagent, browser_tools
    from outlast.agents.toolsets.project import project_tools
    from outlast.agents.toolsets.rag import rag_tool
    from outlast.agents.toolsets.sandbox import sandbox_tools
    from outlast.core.evaluation import Choice, Evaluation, Noul, Score
    from outlast.core.facts import Fact, View
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "agents.context": ["Context"],
            "agents.conversation": ["Turn"],
            "agents.loop": ["default_loop"],
            "agents.gates": ["Gate"],
            "agents.middleware.guard": ["Guard"],
            "agents.middleware.instruct": ["Instruct"],
            "agents.middleware.interface": ["Middleware", "ModelCall", "Refused", "ToolUse"],
            "agents.middleware.redact": ["Redact"],
            "agents.toolsets.asking": ["ask_user"],
            "agents.toolsets.browser": ["browser_subagent", "browser_tools"],
            "agents.adapters.connectors": ["connector_tool", "connector_tools"],
            "agents.toolsets.project": ["project_tools"],
            "agents.toolsets.rag": ["rag_tool"],
            "agents.toolsets.sandbox": ["sandbox_tools"],
            "core.evaluation": ["Choice", "Evaluation", "Noul", "Score"],
            "core.facts": ["Fact", "View"],
        },
    )


__all__ = [
    "Agent",
    "Bindings",
    "Choice",
    "Context",
    "Evaluation",
    "Fact",
    "Gate",
    "Guard",
    "Instruct",
    "Instructions",
    "Limits",
    "Message",
    "Middleware",
    "ModelCall",
    "Noul",
    "Redact",
    "Refused",
    "Score",
    "Skill",
    "Subagent",
    "Tool",
    "ToolUse",
    "Turn",
    "View",
    "ask_user",
    "browser_subagent",
    "browser_tools",
    "connector_tool",
    "connector_tools",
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

"""`Agent`: a model, its tools, and which of them need a person's approval."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from outlast.agents.adapters.children import AgentTool
from outlast.agents.bindings import Bindings
from outlast.agents.gates import Gates
from outlast.agents.instructions import Instructions
from outlast.agents.middleware.interface import Middleware, checked_middleware
from outlast.agents.roles import MainRole, Subagent, checked_model, listed
from outlast.agents.skills import Skills
from outlast.core.budgets import Limits
from outlast.core.errors import UsageError
from outlast.core.ids import checked_label, checked_name
from outlast.core.messages import Message
from outlast.core.runs import DEFAULT_QUEUE, OnChange
from outlast.durable.policy import RunPolicy, checked_on_change
from outlast.models.interface import ModelChoice

if TYPE_CHECKING:
    from outlast.agents.context import Context


class Agent(MainRole):
    """An AI agent: a model, its tools, and the rules for using them.

    Each message to the agent starts a durable run. The agent's instruction is the prompt
    `prompts/NAME.md` in its folder.

    Args:
        name: The agent's name, which must match its folder. Chat clients pass it as the model.
        model: A binding from `outlast.toml`, `default`, a provider's model id, an object that
            implements `outlast.models.Model`, or a Pydantic AI model.
        tools: Functions with `@tool` or `@workflow`, LangChain tools, `mcp_tools(...)`, and
            toolsets such as `sandbox_tools()`.
        interrupt_on: Maps a tool's name to True if a person must approve each call, or to a `Gate`.
            It also holds in the subagents and other agents that it calls, unless they say False.
        instructions: The published prompt to use as the instruction, and its variables.
        description: The text that describes the agent in the manifest.
        subagents: Those to whom it can give tasks: each a `Subagent`, another agent of the
            workspace, or such an agent's name. The model sees each as a tool.
        skills: Folders that have a `SKILL.md`, or folders of such folders. A relative path begins
            at the file that makes the agent.
        limits: The budget for handling one message.
        output: A Pydantic model that the agent's answer must match.
        editable_state: The keys of the shared state that a client may set.
        files: Whether the agent has the file tools. With `shared`, all its runs that workflows
            start share a folder for each tenant. Otherwise each root run has its own folder.
        planning: Whether the agent has the to-do tool.
        memory: Whether the agent keeps notes about each caller, which last across their sessions.
        middleware: What sees and may change each model call and tool call, also of its subagents.
        on_message: An `async def handler(message, ctx)` that replaces the default loop.
        bindings: The models, connections and sandbox pools that the handler may use.
        version: A label for this version of the agent. Once a version has been served, the agent's
            folder may not change without a new label.
        queue: Its runs, and its subagents', execute only on the workers that were started with
            `--queue` and this name.
        on_change: As for a workflow. Only a handler can fail to fit a run.

    Example:
        ```python
        # agents/support/agent.py
        @tool
        def refund(order_id: str) -> str:
            '''Refund an order.'''
            return f"Refunded {order_id}."

        agent = Agent(name="support", tools=[refund], interrupt_on={"refund": True})
        ```
    """

    on_message: "Callable[[Message, Context], Awaitable[object]] | None"

    def __init__(
        self,
        *,
        name: str,
        model: ModelChoice = "default",
        tools: Sequence[object] = (),
        interrupt_on: Gates | None = None,
        instructions: Instructions | None = None,
        description: str = "",
        subagents: Sequence[Subagent | MainRole | str] = (),
        skills: Skills = (),
        limits: Limits | None = None,
        output: type[BaseModel] | None = None,
        editable_state: Sequence[str] = (),
        files: bool | Literal["shared"] = True,
        planning: bool = True,
        memory: bool = False,
        middleware: Sequence[Middleware] = (),
        on_message: "Callable[[Message, Context], Awaitable[object]] | None" = None,
        bindings: Bindings | None = None,
        version: str | int | None = None,
        queue: str = DEFAULT_QUEUE,
        on_change: OnChange | None = None,
    ) -> None:
        label = f"agent '{checked_name('an agent', name)}'"
        _check_options(name, instructions, limits, bindings)
        if on_message is not None and not inspect.iscoroutinefunction(on_message):
            raise UsageError(
                f"The handler of the {label} must be `async def handler(message, ctx)`."
            )
        self.on_message, self.bindings = on_message, bindings or Bindings()
        self.version = None if version is None else checked_label("A version", str(version))
        self.policy = RunPolicy(
            queue=checked_name("a queue", queue), on_change=checked_on_change(on_change)
        )
        super().__init__(
            label, name, description, tools, interrupt_on, instructions or Instructions()
        )
        self.model = checked_model(label, model)
        self.limits = limits or Limits()
        self._equip(skills, subagents, output)
        self.middleware = checked_middleware(listed(middleware, "middleware"))
        self.editable_state = frozenset(listed(editable_state, "editable_state"))
        self.files, self.planning, self.memory = bool(files), planning, memory
        if files not in (True, False, "shared"):
            raise UsageError(f"The {label} has files={files!r}. Use True, False or 'shared'.")
        self.shares_files = files == "shared"
        self.subagents = {}
        for subagent in self._below():
            if subagent.name == self.prompt_key:
                raise UsageError(f"The {subagent.label} is named like its agent's prompt.")
            if self.subagents.setdefault(subagent.name, subagent) is not subagent:
                raise UsageError(f"The {label} has two subagents named '{subagent.name}'.")
        for role in self.roles:
            # Other agents' tools, and an MCP server's, are not known yet.
            if not role.servers and not self.has_tool(lambda tool: isinstance(tool, AgentTool)):
                role.require_gated([*role.tools, *self.built_in(role), *self.delegated_tools(role)])


def _check_options(name: str, instructions: object, limits: object, bindings: object) -> None:
    if not isinstance(instructions, Instructions | None):
        raise UsageError(
            f"Write the instruction of the agent '{name}' in prompts/{name}.md. instructions= "
            "takes Instructions(key=, variables=), from outlast.agents."
        )
    if not isinstance(limits, Limits | None):
        raise UsageError("limits= takes Limits(turns=, ...), from outlast.agents.")
    if not isinstance(bindings, Bindings | None):
        raise UsageError("bindings= takes Bindings(models=, ...), from outlast.agents.")

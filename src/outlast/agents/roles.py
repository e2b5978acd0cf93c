"""What an agent and its subagents declare: tools, approvals and an instruction."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from outlast.agents.adapters.children import AgentTool, SubagentTool, WorkflowTool
from outlast.agents.adapters.langchain import LangChainTool, is_langchain_tool
from outlast.agents.adapters.mcp import McpServer
from outlast.agents.built_in import files as file_tools
from outlast.agents.built_in import memory as memory_tools
from outlast.agents.built_in.planning import write_todos
from outlast.agents.gates import Gate, Gates
from outlast.agents.instructions import Instructions
from outlast.agents.middleware.interface import Middleware
from outlast.agents.skills import Skills, skill_tools, skills_in
from outlast.agents.tools import AnyTool, Tool, Toolset
from outlast.core.budgets import Limits
from outlast.core.errors import UsageError
from outlast.core.ids import checked_label, checked_name
from outlast.durable.workflows import Workflow
from outlast.models.interface import ModelChoice, is_model_choice, name_of

T = TypeVar("T")


class Role:
    """What an agent and a subagent both have."""

    name: str
    files: bool
    output: type[BaseModel] | None

    def __init__(
        self,
        label: str,
        name: str,
        description: str,
        tools: Iterable[object],
        interrupt_on: Gates | None,
        instructions: Instructions,
    ) -> None:
        self.name = name
        self.label = label
        self.description = description
        self.prompt_key = checked_label("A prompt's key", instructions.key or name)
        self.needs_instruction = bool(instructions.key or instructions.variables)
        self.prompt_variables = dict(instructions.variables)
        self.tools: dict[str, AnyTool] = {}
        self.servers: list[McpServer | Toolset] = []
        self.helpers: list[Subagent] = []
        for given in listed(tools, f"The tools of the {label}"):
            self._add(given)
        gates = interrupt_on or {}
        if not isinstance(gates, Mapping) or not all(
            isinstance(v, bool | Gate) for v in gates.values()
        ):
            raise UsageError(
                'interrupt_on maps tool names to True, False or a Gate: {"refund": True}.'
            )
        self.interrupt_on = dict(gates)
        for name, gate in gates.items():
            if isinstance(gate, Gate) and isinstance(tool := self.tools.get(name), Tool):
                gate.require_arguments_of(tool)

    def require_gated(self, tools: Iterable[str]) -> None:
        """Raise if `interrupt_on` names an unknown tool: a typo would skip the approval."""
        if unknown := self.interrupt_on.keys() - (known := list(tools)):
            raise UsageError(
                f"The {self.label} has {min(unknown)!r} in interrupt_on, but no such tool. "
                f"Its tools are: {', '.join(known) or 'none'}."
            )

    def _equip(self, skills: Skills, subagents: Iterable[object], output: object) -> None:
        """Call this from `__init__`. A skill's path begins at the file that has called that."""
        if not (output is None or (isinstance(output, type) and issubclass(output, BaseModel))):
            raise UsageError(f"The output of the {self.label} must be a Pydantic model's class.")
        self.output = output
        beside = Path(sys._getframe(2).f_globals.get("__file__", "main.py")).parent
        self.skills = skills_in(skills, beside)
        self._add(skill_tools(self.skills))
        for each in listed(subagents, f"The subagents of the {self.label}"):
            if isinstance(each, Subagent):
                self._add(SubagentTool(each.name, each.description))
                self.helpers.append(each)
            elif isinstance(each, str | MainRole):
                self._add(AgentTool(each if isinstance(each, str) else each.name))
            else:
                raise UsageError("subagents= takes a list of Subagent(...), agents or their names.")

    def _below(self) -> Iterator["Subagent"]:
        for helper in self.helpers:
            yield helper
            yield from helper._below()

    def _add(self, given: object) -> None:
        if isinstance(given, McpServer | Toolset):
            self.servers.append(given)
            return
        if isinstance(given, list):  # A toolset.
            for each in given:
                self._add(each)
            return
        if isinstance(given, Workflow):
            given = WorkflowTool(given)
        elif is_langchain_tool(given):
            given = LangChainTool(given)
        if not isinstance(given, AnyTool):
            shown = getattr(given, "__name__", repr(given))
            raise UsageError(f"The {self.label} lists {shown} as a tool. Put @tool above it.")
        if self.tools.setdefault(given.name, given) is not given:
            raise UsageError(f"The {self.label} has two tools named '{given.name}'.")


class Subagent(Role):
    """A helper to which an agent gives tasks. Each task is a child run with a fresh context.

    Args:
        name: The name of the tool that calls the subagent, and the key of its prompt.
        description: When to use the subagent. The agent's model reads this.
        tools: The subagent's own tools, of the same kinds as an agent's.
        model: The subagent's model. The default is the agent's model.
        interrupt_on: Maps a tool's name to whether a person must approve each call. This overrides
            the agent's `interrupt_on`.
        instructions: The text of the first version of its prompt, or `Instructions` that select a
            published prompt.
        files: Whether the subagent has the file tools, provided that its agent has them.
        output: A Pydantic model that its answer must match. The agent gets that as JSON.
        subagents: Its own subagents, as for an agent. They nest five deep at most.
        skills: Its own skills, as for an agent.

    Example:
        ```python
        critic = Subagent(
            name="critic",
            description="Reviews a draft.",
            instructions="List the three weakest points of the draft.",
        )
        agent = Agent(name="writer", subagents=[critic])
        ```
    """

    def __init__(
        self,
        *,
        name: str,
        description: str,
        tools: Sequence[object] = (),
        model: "ModelChoice | None" = None,
        interrupt_on: Gates | None = None,
        instructions: Instructions | str | None = None,
        files: bool = True,
        output: type[BaseModel] | None = None,
        subagents: Sequence["Subagent | MainRole | str"] = (),
        skills: Skills = (),
    ) -> None:
        self.files = files
        label = f"subagent '{checked_name('a subagent', name)}'"
        self.model = None if model is None else checked_model(label, model)
        if not isinstance(instructions, Instructions | str | None):
            raise UsageError(f"The instructions of the {label} must be a text or Instructions().")
        self.brief = instructions.strip() if isinstance(instructions, str) else None
        chosen = instructions if isinstance(instructions, Instructions) else Instructions()
        super().__init__(label, name, description, tools, interrupt_on, chosen)
        self._equip(skills, subagents, output)


class MainRole(Role):
    """The part of an `Agent` that its runs read. `Agent` validates it, and adds the handler."""

    model: ModelChoice
    limits: Limits
    on_message: Callable[..., object] | None
    planning: bool
    memory: bool
    middleware: list[Middleware]
    subagents: dict[str, Subagent]
    """At every depth."""

    @property
    def model_name(self) -> str:
        """The name of the agent's model."""
        return name_of(self.model)

    @property
    def roles(self) -> list[Role]:
        """The agent itself, followed by its subagents."""
        return [self, *self.subagents.values()]

    @property
    def briefs(self) -> dict[str, str]:
        """The subagents' prompts whose first version is written in the code, by key."""
        return {sub.prompt_key: sub.brief for sub in self.subagents.values() if sub.brief}

    def delegated_tools(self, role: Role) -> list[str]:
        """Name the tools of a role's subagents, which it may add to its `interrupt_on`."""
        return [name for sub in role._below() for name in sub.tools]

    def reached(self, agents: Mapping[str, "MainRole"]) -> list["MainRole"]:
        """Return this agent, and then each agent to which it can pass a task, however far."""
        found = [self]
        for agent in found:
            named = (t.name for r in agent.roles for t in r.tools.values() if type(t) is AgentTool)
            found += (agents[n] for n in named if n in agents and agents[n] not in found)
        return found

    @property
    def knows_its_tools(self) -> bool:
        """False if it reaches another agent's tools or an MCP server's, which only a run learns."""
        has_servers = any(role.servers for role in self.roles)
        return not has_servers and not self.has_tool(lambda tool: isinstance(tool, AgentTool))

    def has_tool(self, test: Callable[[AnyTool], object]) -> bool:
        return any(test(tool) for role in self.roles for tool in role.tools.values())

    def built_in(
        self, role: Role, *, has_caller: bool = True, has_project: bool = False
    ) -> dict[str, AnyTool]:
        """Return the file, to-do and memory tools that the agent or a subagent has, by name."""
        usual = [*file_tools.TOOLS, *[file_tools.send_file] * (role is self)]
        for_files = file_tools.BESIDE_A_PROJECT if has_project else usual
        tools: list[AnyTool] = [*for_files] if self.files and role.files else []
        tools += [write_todos] if self.planning and role is self else []
        tools += memory_tools.TOOLS if self.remembers(role, has_caller) else []
        return {tool.name: tool for tool in tools}

    def remembers(self, role: Role, has_caller: bool) -> bool:
        return self.memory and role is self and has_caller


def checked_model(label: str, model: ModelChoice) -> ModelChoice:
    if not is_model_choice(model):
        raise UsageError(
            f"The model of the {label} must be a name such as 'default', a Pydantic AI model, or "
            "an object with `async def reply(self, request, stream)`."
        )
    return model


def listed(given: Iterable[T], what: str) -> list[T]:
    if isinstance(given, str | BaseModel) or not isinstance(given, Iterable):
        raise UsageError(f"{what} must be a list.")
    return list(given)

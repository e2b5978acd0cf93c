"""What an agent and its subagents declare: tools, gates and an instruction."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from pydantic import BaseModel

from outlast.agents.adapters.children import WorkflowTool
from outlast.agents.adapters.langchain import LangChainTool, is_langchain_tool
from outlast.agents.adapters.mcp import McpServer
from outlast.agents.built_in import files as file_tools
from outlast.agents.built_in.planning import write_todos
from outlast.agents.instructions import Instructions
from outlast.agents.limits import Limits
from outlast.agents.tools import AnyTool
from outlast.core.errors import UsageError
from outlast.core.ids import checked_label, checked_name
from outlast.durable.workflows import Workflow
from outlast.models.interface import ModelChoice, is_model_choice, name_of

T = TypeVar("T")


class Role:
    """What an agent and a subagent both have."""

    name: str
    files: bool

    def __init__(
        self,
        label: str,
        name: str,
        description: str,
        tools: Iterable[object],
        interrupt_on: Mapping[str, bool] | None,
        instructions: Instructions,
    ) -> None:
        self.name = name
        self.label = label
        self.description = description
        self.prompt_key = checked_label("A prompt's key", instructions.key or name)
        self.needs_instruction = bool(instructions.key or instructions.variables)
        self.prompt_variables = dict(instructions.variables)
        self.tools: dict[str, AnyTool] = {}
        self.servers: list[McpServer] = []
        for given in listed(tools, f"The tools of the {label}"):
            self._add(given)
        gates = interrupt_on or {}
        if not isinstance(gates, Mapping) or not all(type(v) is bool for v in gates.values()):
            raise UsageError('interrupt_on maps tool names to True or False: {"refund": True}.')
        self.interrupt_on = dict(gates)

    def require_gated(self, tools: Iterable[str]) -> None:
        """A typo in `interrupt_on` would let the tool run unasked, so none is passed over."""
        if unknown := self.interrupt_on.keys() - (known := list(tools)):
            raise UsageError(
                f"The {self.label} has {min(unknown)!r} in interrupt_on, but no such tool. "
                f"Its tools are: {', '.join(known) or 'none'}."
            )

    def _add(self, given: object) -> None:
        if isinstance(given, McpServer):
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
    """A helper to which an agent hands tasks. Each is a child run with a fresh context.

    Args:
        name: The name of the tool that calls it, and the key of its brief among the prompts.
        description: When to use it, for the agent's model to read.
        model: By default the agent's.
        instructions: The first version of its brief, or else which prompt that is.
        files: Whether it has the file tools, if its agent does.
    """

    def __init__(
        self,
        *,
        name: str,
        description: str,
        tools: Sequence[object] = (),
        model: "ModelChoice | None" = None,
        interrupt_on: Mapping[str, bool] | None = None,
        instructions: Instructions | str | None = None,
        files: bool = True,
    ) -> None:
        self.files = files
        label = f"subagent '{checked_name('a subagent', name)}'"
        self.model = None if model is None else checked_model(label, model)
        if not isinstance(instructions, Instructions | str | None):
            raise UsageError(f"The instructions of the {label} must be a text or Instructions().")
        self.brief = instructions.strip() if isinstance(instructions, str) else None
        chosen = instructions if isinstance(instructions, Instructions) else Instructions()
        super().__init__(label, name, description, tools, interrupt_on, chosen)


class MainRole(Role):
    """All of an `Agent` that its runs read. `Agent` checks these values, and adds the handler."""

    model: ModelChoice
    limits: Limits
    output: type[BaseModel] | None
    planning: bool
    subagents: dict[str, Subagent]

    @property
    def model_name(self) -> str:
        return name_of(self.model)

    @property
    def roles(self) -> list[Role]:
        return [self, *self.subagents.values()]

    @property
    def briefs(self) -> dict[str, str]:
        """The prompts whose first version stands in the code."""
        return {sub.prompt_key: sub.brief for sub in self.subagents.values() if sub.brief}

    def delegated_tools(self, role: Role) -> list[str]:
        """The tools of its subagents, which an agent may gate for them all."""
        return [name for sub in self.subagents.values() for name in sub.tools if role is self]

    def built_in(self, role: Role) -> dict[str, AnyTool]:
        tools: list[AnyTool] = [*file_tools.TOOLS] if self.files and role.files else []
        tools += [write_todos] if self.planning and role is self else []
        return {tool.name: tool for tool in tools}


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

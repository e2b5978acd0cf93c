"""`Agent`: a model, its tools, and which of them need a person's approval."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from outlast.agents.adapters.children import SubagentTool
from outlast.agents.bindings import Bindings
from outlast.agents.instructions import Instructions
from outlast.agents.limits import Limits
from outlast.agents.roles import MainRole, Subagent, checked_model, listed
from outlast.core.errors import UsageError
from outlast.core.ids import checked_label, checked_name
from outlast.core.messages import Message
from outlast.models.interface import ModelChoice

if TYPE_CHECKING:
    from outlast.agents.context import Context


class Agent(MainRole):
    """
    Args:
        name: The same as its folder's. Clients pass it as the model.
        model: A binding from `outlast.toml`, `default`, a provider's model id, an object that
            implements `outlast.models.Model`, or a Pydantic AI model.
        tools: Functions with `@tool` or `@workflow`, LangChain tools, and `mcp_tools(...)`.
        interrupt_on: The tools, by name, each call of which waits for an approval. That
            also holds in subagents and other agents that it calls, unless they say False.
        instructions: Which published prompt is its instruction, and its variables.
        description: What the manifest says about it.
        subagents: Helpers, each of which is one more tool.
        limits: The budget for one message.
        output: A Pydantic model that its answer has to fit.
        editable_state: The keys of the shared state that a client may set.
        files: Whether it has the file tools. With `shared`, all its runs that workflows start
            have one folder. Otherwise each root run has its own.
        planning: Whether it has the to-do tool.
        on_message: `async def handler(message, ctx)`, in place of the default loop.
        bindings: The models, connections and sandbox pools that the handler may use.
        version: Once it has been served, its folder may not change under this name.
    """

    def __init__(
        self,
        *,
        name: str,
        model: ModelChoice = "default",
        tools: Sequence[object] = (),
        interrupt_on: Mapping[str, bool] | None = None,
        instructions: Instructions | None = None,
        description: str = "",
        subagents: Sequence[Subagent] = (),
        limits: Limits | None = None,
        output: type[BaseModel] | None = None,
        editable_state: Sequence[str] = (),
        files: bool | Literal["shared"] = True,
        planning: bool = True,
        on_message: "Callable[[Message, Context], Awaitable[object]] | None" = None,
        bindings: Bindings | None = None,
        version: str | int | None = None,
    ) -> None:
        label = f"agent '{checked_name('an agent', name)}'"
        _check_options(name, instructions, limits, output, bindings)
        if on_message is not None and not inspect.iscoroutinefunction(on_message):
            raise UsageError(
                f"The handler of the {label} must be `async def handler(message, ctx)`."
            )
        self.on_message, self.bindings = on_message, bindings or Bindings()
        self.version = None if version is None else checked_label("A version", str(version))
        super().__init__(
            label, name, description, tools, interrupt_on, instructions or Instructions()
        )
        self.model = checked_model(label, model)
        self.limits = limits or Limits()
        self.output = output
        self.editable_state = frozenset(listed(editable_state, "editable_state"))
        self.files, self.planning = bool(files), planning
        if files not in (True, False, "shared"):
            raise UsageError(f"The {label} has files={files!r}. Use True, False or 'shared'.")
        self.shares_files = files == "shared"
        self.subagents = {}
        for subagent in listed(subagents, f"The subagents of the {label}"):
            self._enlist(subagent)
        for role in self.roles:
            if not role.servers:  # Otherwise its tools are known only once it is connected.
                role.require_gated([*role.tools, *self.built_in(role), *self.delegated_tools(role)])

    def _enlist(self, subagent: object) -> None:
        if not isinstance(subagent, Subagent):
            raise UsageError("subagents= takes a list of Subagent(...), from outlast.agents.")
        if subagent.name == self.prompt_key:
            raise UsageError(f"The {subagent.label} is named like its agent's prompt. Rename it.")
        self._add(SubagentTool(subagent.name, subagent.description))
        self.subagents[subagent.name] = subagent


def _check_options(
    name: str, instructions: object, limits: object, output: object, bindings: object
) -> None:
    if not isinstance(instructions, Instructions | None):
        raise UsageError(
            f"Write the instruction of the agent '{name}' in prompts/{name}.md. instructions= "
            "takes Instructions(key=, variables=), from outlast.agents."
        )
    if not isinstance(limits, Limits | None):
        raise UsageError("limits= takes Limits(turns=, ...), from outlast.agents.")
    if not isinstance(bindings, Bindings | None):
        raise UsageError("bindings= takes Bindings(models=, ...), from outlast.agents.")
    if output is not None and not (isinstance(output, type) and issubclass(output, BaseModel)):
        raise UsageError(f"The output of the agent '{name}' must be a Pydantic model's class.")

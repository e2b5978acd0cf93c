"""`Agent`: a model, its tools, and which of them need a person's approval."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from outlast.agents.instructions import Instructions
from outlast.agents.tools import Tool
from outlast.core.errors import UsageError
from outlast.core.ids import checked_label, checked_name


class Agent:
    """
    Args:
        name: The same as its folder's. Clients pass it as the model.
        model: A binding from `outlast.toml`, `default`, or a provider's model id.
        tools: Functions that are decorated with `@tool`.
        interrupt_on: The tools, by name, each call of which waits for an approval.
        instructions: Which published prompt is its instruction, and its variables.
        description: What the manifest says about it.
    """

    def __init__(
        self,
        *,
        name: str,
        model: str = "default",
        tools: Sequence[Tool[..., Any]] = (),
        interrupt_on: Mapping[str, bool] | None = None,
        instructions: Instructions | None = None,
        description: str = "",
    ) -> None:
        self.name = checked_name("an agent", name)
        if not isinstance(model, str) or not model:
            raise UsageError(f"The model of the agent '{name}' must be a name, such as 'default'.")
        self.model = model
        self.description = description
        if not isinstance(instructions, Instructions | None):
            raise UsageError(
                f"Write the instruction of the agent '{name}' in prompts/{name}.md. instructions= "
                "takes Instructions(key=, variables=), from outlast.agents."
            )
        given = instructions or Instructions()
        self.prompt_key = checked_label("A prompt's key", given.key or name)
        self.prompt_variables = dict(given.variables)
        self.tools: dict[str, Tool[..., Any]] = {}
        if not isinstance(tools, Iterable):
            raise UsageError(f"The tools of the agent '{name}' must be a list.")
        for tool in tools:
            if not isinstance(tool, Tool):
                label = getattr(tool, "__name__", repr(tool))
                raise UsageError(f"The agent '{name}' lists {label} as a tool. Put @tool above it.")
            if self.tools.setdefault(tool.name, tool) is not tool:
                raise UsageError(f"The agent '{name}' has two tools named '{tool.name}'.")
        self.interrupt_on = self._checked_gates(interrupt_on or {})

    def _checked_gates(self, gates: Mapping[str, bool]) -> dict[str, bool]:
        # A typo here would let the tool run unasked, so nothing is passed over.
        if not isinstance(gates, Mapping) or not all(type(v) is bool for v in gates.values()):
            raise UsageError('interrupt_on maps tool names to True or False: {"refund": True}.')
        for name in gates:
            if name not in self.tools:
                raise UsageError(
                    f"The agent '{self.name}' has {name!r} in interrupt_on, but no such tool. "
                    f"Its tools are: {', '.join(self.tools) or 'none'}."
                )
        return dict(gates)

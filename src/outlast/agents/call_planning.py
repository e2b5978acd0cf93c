"""Deciding, inside a turn's step, what is to be done with each of the model's tool calls."""

import asyncio
from collections.abc import Mapping

from outlast.agents import tool_context
from outlast.agents.built_in.planning import write_todos
from outlast.agents.gates import Gate, Gates, judged
from outlast.agents.records import GateTerms, ToolCallPlan
from outlast.agents.run_context import AgentRunContext
from outlast.agents.tools import AnyTool
from outlast.agents.transcript import arguments_of
from outlast.connect import store as installed
from outlast.core.errors import FatalError, OutlastError
from outlast.core.host_protocol.commands import PermissionMode
from outlast.core.messages import ToolCall
from outlast.core.runs import Run
from outlast.services.scope import step_platform

_ASKS: dict[PermissionMode, tuple[str, ...]] = {
    "default": ("edit", "command"),
    "acceptEdits": ("command",),
    "auto": ("command",),
    "bypassPermissions": (),
    "plan": (),
}


async def plan_call(
    call: ToolCall,
    tools: Mapping[str, AnyTool],
    gates: Gates,
    run_context: AgentRunContext,
    root: Run,
) -> ToolCallPlan:
    """Decide whether a tool call can run, how it runs, and whether it needs approval."""
    mode, hosting = run_context.mode, run_context.setup.home.hosting
    if call.fault:
        return ToolCallPlan(
            problem=f"No tool ran, because the call could not be read. {call.fault}"
        )
    if (tool := tools.get(call.name)) is None:
        known = ", ".join(tools) or "none"
        return ToolCallPlan(problem=f"There is no tool {call.name!r}. The tools are: {known}.")
    if mode == "plan" and not (tool.works_in_plan_mode or tool is write_todos):
        return ToolCallPlan(
            problem="The tool did not run: in plan mode you may only read. Say your plan."
        )
    try:
        arguments = tool.check(arguments_of(call))
    except ValueError as error:
        return ToolCallPlan(problem=f"The tool did not run. Its arguments cannot be used: {error}.")
    except OutlastError as error:
        return ToolCallPlan(problem=f"The tool did not run. {error.message}")
    gate, may_defer = gates.get(tool.name, False), _may_defer(tool, run_context, root)
    terms = await judged(gate, tool.name, lambda: tool.values_of(arguments), may_defer=may_defer)
    if isinstance(gate, Gate):
        gate.require_arguments_of(tool)
    is_gated = terms is not None or tool.access in _ASKS[mode]
    if not is_gated and hosting and tool.is_sensitive and mode != "bypassPermissions":
        is_gated = await asyncio.to_thread(tool.is_sensitive, hosting, arguments.json)
    try:
        tool_context.current.set(run_context.setup.home)
        preview = await tool.preview(arguments) if is_gated else None
        connections = [id for id in tool.connections if await _is_per_user(id)]
    except (OutlastError, FatalError) as error:
        return ToolCallPlan(problem=f"The tool did not run. {error}")
    return ToolCallPlan(
        preview=preview,
        connections=connections,
        arguments=arguments.json,
        exact=arguments.exact,
        way=tool.way,
        effect=tool.effect,
        retries=tool.retries,
        timeout=tool.timeout,
        gate=tool.spec.parameters if is_gated else None,
        terms=terms or GateTerms(),
        has_gate=bool(gate or tool.is_sensitive),
    )


async def _is_per_user(connection: str) -> bool:
    return (await step_platform().store.read(installed.get, connection)).settings.per_user


def _may_defer(tool: AnyTool, run_context: AgentRunContext, root: Run) -> bool:
    """Another run must be able to find the tool by its name, and a session to report to."""
    given = (run_context.options.tools or {}).get(tool.name)
    is_declared = given in (None, run_context.role.tools.get(tool.name))
    has_session = root.session_id is not None and not run_context.setup.home.hosting
    return is_declared and has_session and tool.way in ("step", "child")

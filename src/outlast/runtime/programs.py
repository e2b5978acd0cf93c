"""A workspace's agents and workflows, in the form that the engine runs."""

from collections.abc import Callable

from outlast.agents.assignment import Equipment
from outlast.agents.models import Model
from outlast.agents.program import AgentProgram
from outlast.agents.toolsets.mcp_pool import McpPool
from outlast.core.clock import Clock
from outlast.core.runs import RunKind
from outlast.durable.body import Program
from outlast.runtime.workspace import Workspace
from outlast.store.database import Database


def programs_of(
    workspace: Workspace,
    models: Callable[[str], Model],
    database: Database,
    clock: Clock,
    mcp: McpPool,
) -> dict[tuple[RunKind, str], Program]:
    equipment = Equipment(workspace.agents, models, database, clock, mcp, workspace.digests)
    agents = [AgentProgram(agent, equipment) for agent in workspace.agents.values()]
    programs: list[Program] = [*workspace.workflows.values(), *agents]
    return {(program.kind, program.name): program for program in programs}

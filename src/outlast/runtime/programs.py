"""A workspace's agents and workflows, in the form that the engine runs."""

from collections.abc import Callable

from outlast.agents.adapters.mcp_pool import McpPool
from outlast.agents.program import AgentProgram
from outlast.agents.run_context import AgentDependencies
from outlast.blueprints.interpreter import BlueprintProgram
from outlast.blueprints.topology import Blueprint
from outlast.core.clock import Clock
from outlast.core.runs import RunKind
from outlast.core.signed_urls import UrlSigner
from outlast.db.database import Database
from outlast.durable.instance import Program
from outlast.models.bound import BoundModel
from outlast.models.interface import ModelChoice
from outlast.runtime.workspace import Workspace


def programs_of(
    workspace: Workspace,
    models: Callable[[ModelChoice], BoundModel],
    database: Database,
    clock: Clock,
    mcp: McpPool,
    links: UrlSigner,
) -> dict[tuple[RunKind, str], Program]:
    flows = workspace.workflows.values()
    dependencies = AgentDependencies(
        workspace.agents,
        models,
        database,
        clock,
        mcp,
        workspace.digests,
        workspace.limits,
        workspace.middleware,
        links,
        {
            name: str((workspace.home / entry.project).resolve())
            for name, entry in workspace.toml.blueprints.items()
            if entry.project is not None
        },
    )
    programs: list[Program] = [
        *(BlueprintProgram(f, dependencies) if isinstance(f, Blueprint) else f for f in flows),
        *(AgentProgram(agent, dependencies) for agent in workspace.agents.values()),
    ]
    return {(program.kind, program.name): program for program in programs}

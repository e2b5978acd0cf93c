"""What a workspace holds, once it has been loaded."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from outlast.agents.agent import Agent
from outlast.agents.middleware.interface import Middleware
from outlast.blueprints.topology import Blueprint
from outlast.core.budgets import Limits
from outlast.core.credentials import Credential
from outlast.core.errors import OutlastError
from outlast.core.runs import RunKind
from outlast.durable.workflows import Workflow
from outlast.evals.eval_run import eval_run
from outlast.notify.delivery import notification_run
from outlast.rag.ingest_run import ingest_run
from outlast.releases.agent_versions import AgentVersion
from outlast.services.approvals.workflow import approval_run
from outlast.services.environment import Environment
from outlast.services.workspace_file import WorkspaceFile
from outlast.users.erasure import erasure_run

SYSTEM_WORKFLOWS: dict[str, Workflow[..., Any]] = {
    flow.name: flow for flow in (approval_run, ingest_run, erasure_run, notification_run, eval_run)
}


@dataclass
class Workspace:
    root: Path
    """Where its code is."""
    home: Path
    """Where `.env`, the data folder and the projects are. It differs only for a release."""
    toml: WorkspaceFile
    release: str | None = None
    """The id of the stored release from which it was loaded."""
    files: list[Path] = field(default_factory=list)
    """The modules, prompts and folders of skills that it has loaded."""
    agents: dict[str, Agent] = field(default_factory=dict)
    prompts: dict[str, dict[str, str]] = field(default_factory=dict)
    """The text of each agent's prompt files, by key."""
    workflows: dict[str, Workflow[..., Any]] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    """The digest of each agent's folder, by agent name."""
    sources: dict[Blueprint, Path] = field(default_factory=dict)
    """The file that exports each blueprint."""
    internal: set[tuple[RunKind, str]] = field(default_factory=set)
    authenticate: Callable[..., Any] | None = None
    """The function of that name in `auth.py`."""
    middleware: list[Middleware] = field(default_factory=list)

    @property
    def agent_versions(self) -> list[AgentVersion]:
        """The versions of the agents that declare one."""
        return [
            AgentVersion(name, agent.version, self.digests[name])
            for name, agent in self.agents.items()
            if agent.version
        ]

    @property
    def limits(self) -> dict[tuple[RunKind, str], Limits]:
        of_agents: dict[tuple[RunKind, str], Limits]
        of_agents = {("agent", name): agent.limits for name, agent in self.agents.items()}
        flows = self.workflows.items()
        return of_agents | {("workflow", name): flow.limits for name, flow in flows if flow.limits}

    def listed(self, kind: RunKind) -> list[str]:
        """Return the names of the agents, or of the workflows, that are not internal."""
        names = self.agents if kind == "agent" else self.workflows
        return [name for name in names if (kind, name) not in self.internal]

    def agents_for(self, credential: Credential) -> list[str]:
        named = self.listed("agent") if credential.agents is None else credential.agents
        return [name for name in named if name in self.agents]

    def workflows_for(self, credential: Credential) -> list[str]:
        named = self.listed("workflow") if credential.is_operator else credential.workflows
        return [name for name in named if name in self.workflows]

    def prompt_files(self, agent: str) -> dict[str, str]:
        """Return the initial text of each of an agent's prompts, from its code or from a file."""
        return self.agents[agent].briefs | self.prompts[agent]

    def missing_connections(self, installed: Collection[str]) -> Iterator[str]:
        for agent in self.agents.values():
            for id in agent.bindings.connections:
                if id not in installed:
                    yield f"The agent '{agent.name}' needs the connection '{id}' installed."

    def require(self, environment: Environment) -> None:
        """Raise if a tool needs a program that this machine lacks."""
        for role in (role for agent in self.agents.values() for role in agent.roles):
            try:
                for tool in role.tools.values():
                    tool.require(environment, self.toml)
            except OutlastError as error:
                raise OutlastError(error.code, f"The {role.label}: {error.message}") from None

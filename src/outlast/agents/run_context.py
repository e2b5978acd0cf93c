"""One run's view of its agent: the role that it plays, its model, its instruction and its tools."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from outlast.agents.adapters.children import MAX_DEPTH, AgentTool, SubagentTool
from outlast.agents.adapters.mcp_pool import McpPool
from outlast.agents.gates import Gate, Gates
from outlast.agents.middleware.interface import Middleware
from outlast.agents.middleware.models import ModelChain
from outlast.agents.recorded_tools import for_trial
from outlast.agents.records import AgentInput, ExecutionMode, Setup
from outlast.agents.roles import MainRole, Role
from outlast.agents.tools import AnyTool, Toolset
from outlast.core.budgets import Limits
from outlast.core.callers import Caller
from outlast.core.clock import Clock
from outlast.core.codec import Encoded, Json
from outlast.core.errors import FatalError, OutlastError, UsageError
from outlast.core.host_protocol.commands import PermissionMode
from outlast.core.limits import Limit
from outlast.core.messages import ToolSpec
from outlast.core.runs import Run, RunKind
from outlast.core.signed_urls import UrlSigner
from outlast.core.templates import render
from outlast.core.trials import Trial
from outlast.db.database import Database
from outlast.durable.scope import require_step
from outlast.engine.store import runs
from outlast.models.bound import BoundModel
from outlast.models.interface import ModelChoice
from outlast.projects.permissions import PermissionModes
from outlast.services import versions
from outlast.services.prompts import undeclared
from outlast.services.scope import step_platform
from outlast.services.versions import Version, VersionKey


@dataclass(frozen=True)
class AgentDependencies:
    """What a runtime gives all its agents."""

    agents: Mapping[str, MainRole]
    models: Callable[[ModelChoice], BoundModel]
    database: Database
    clock: Clock
    mcp: McpPool
    digests: Mapping[str, str]
    """The digest of each agent's folder, by the agent's name."""
    limits: Mapping[tuple[RunKind, str], Limits]
    middleware: Sequence[Middleware]
    """The workspace's, which is outside that of each agent."""
    links: UrlSigner
    projects: Mapping[str, str]
    """The project folder of each blueprint that has one."""
    prompts: dict[VersionKey, Version | None] = field(default_factory=dict)
    """What the latest run found to be published as it began. A version itself never changes."""

    def layers(self, agent: MainRole, above: Sequence[str] = ()) -> list[Middleware]:
        others = dict.fromkeys(
            self.agents[n] for n in above if n in self.agents and n != agent.name
        )
        return [
            *self.middleware,
            *(layer for each in [*others, agent] for layer in each.middleware),
        ]

    def chain(
        self, agent: MainRole, model: BoundModel, caller: Caller | None, above: Sequence[str] = ()
    ) -> ModelChain:
        def salt() -> str:
            whose = caller.partition.shared.path if caller else ""
            return self.links.signature(["pseudonyms", whose], 0)

        return ModelChain(model, self.layers(agent, above), self.models, caller, salt)


class ClientTool(AnyTool):
    """A tool that the chat client declares and runs itself."""

    way: ExecutionMode = "client"

    def __init__(self, spec: ToolSpec) -> None:
        self.name, self._spec = spec.name, spec

    @property
    def spec(self) -> ToolSpec:
        return self._spec

    def check(self, arguments: Json) -> Encoded:
        return Encoded(arguments)


def role_for(agent: MainRole, given: AgentInput) -> Role:
    if role := agent if given.subagent is None else agent.subagents.get(given.subagent):
        return role
    raise FatalError(f"The subagent '{given.subagent}' has been removed.")


@dataclass(frozen=True, kw_only=True)
class TurnOptions:
    """What a handler asks of one turn."""

    system: str | None = None
    """A system prompt that replaces the agent's instruction."""
    request: str = ""
    """One more message after the history, which is not stored."""
    tools: Mapping[str, AnyTool | None] | None = None
    """The turn's tools by name, or None for all. A value of None is looked up in the agent."""
    model: str | None = None
    is_shown: bool = True
    rewritten: tuple[str, dict[str, Json]] | None = None
    """A stored message's id, and the fields that models get instead of the stored values."""


@dataclass(frozen=True)
class AgentRunContext:
    """What a run needs for a turn: its agent, its input, its setup and the turn's options."""

    agent: MainRole
    dependencies: AgentDependencies
    given: AgentInput
    setup: Setup
    options: TurnOptions = TurnOptions()
    trial: Trial | None = None

    @property
    def role(self) -> Role:
        return role_for(self.agent, self.given)

    @property
    def model(self) -> BoundModel:
        subagent = self.agent.subagents.get(self.given.subagent or "")
        hosting = self.setup.home.hosting
        tried = self.trial.model if self.trial and self.trial.agent == self.agent.name else None
        usual = tried or (hosting and hosting.model) or self.agent.model
        return self.dependencies.models(
            self.options.model or (subagent and subagent.model) or usual
        )

    @property
    def middleware(self) -> list[Middleware]:
        return self.dependencies.layers(self.agent, self.setup.home.above)

    @property
    def model_chain(self) -> ModelChain:
        caller, above = require_step().origin.caller, self.setup.home.above
        return self.dependencies.chain(self.agent, self.model, caller, above)

    def model_limits(self) -> list[Limit]:
        try:
            return self.model.route.limits
        except OutlastError:  # The turn itself will fail with this.
            return []

    @property
    def mode(self) -> PermissionMode:
        """The host's permission mode. Without a host, only `interrupt_on` causes approvals."""
        if (hosting := self.setup.home.hosting) is None or not hosting.is_attended:
            return "bypassPermissions"
        agent = self.setup.home.owner or self.agent.name
        return step_platform().resource(PermissionModes).get(agent, hosting.session)

    async def gates(self, lineage: Sequence[Run]) -> Gates:
        """Merge the `interrupt_on` of this run and its ancestors. The nearest setting wins."""
        gates: dict[str, bool | Gate] = {}
        for run in reversed(lineage[1:]):
            if run.kind == "agent" and (agent := self.dependencies.agents.get(run.name)):
                given = (await self.dependencies.database.read(runs.get, run.id)).input
                gates |= agent.subagents.get(given.get("subagent"), agent).interrupt_on
        return gates | self.role.interrupt_on

    async def toolbox(self) -> dict[str, AnyTool]:
        tools = await self._chosen_tools()
        return (
            {name: self._as_it_runs(tool) for name, tool in tools.items()} if self.trial else tools
        )

    def _as_it_runs(self, tool: AnyTool) -> AnyTool:
        return for_trial(tool, self.trial.recording) if self.trial else tool

    async def _chosen_tools(self) -> dict[str, AnyTool]:
        if (wanted := self.options.tools) is None:
            return await self._every_tool()
        hidden = self.agent.built_in(self.role, has_caller=False)
        every = hidden | await self._every_tool() if None in wanted.values() else {}
        if unknown := [name for name, tool in wanted.items() if not tool and name not in every]:
            raise UsageError(f"The {self.role.label} has no tool {unknown[0]!r}.")
        return {name: await (tool or every[name]).described() for name, tool in wanted.items()}

    async def _every_tool(self) -> dict[str, AnyTool]:
        """Collect all tools. If names clash, the author's tool wins, then the client's."""
        role, home = self.role, self.setup.home
        own = {name: await self._described(tool) for name, tool in role.tools.items()}
        for server in role.servers:
            pool, agent = self.dependencies.mcp, self.agent.name
            found = server.tools() if isinstance(server, Toolset) else pool.tools(agent, server)
            for tool in await found:
                if own.setdefault(tool.name, tool) is not tool:
                    problem = f"The {role.label} has two tools named '{tool.name}'."
                    raise UsageError(f"{problem} Give their toolset a prefix=.")
        role.require_gated([*own, *self.agent.built_in(role), *self._delegated_tools()])
        own = {name: tool for name, tool in own.items() if self._may_have(tool)}
        theirs = {spec.name: ClientTool(spec) for spec in self.given.tools if spec.name not in own}
        has_caller = require_step().origin.caller is not None
        built_in = self.agent.built_in(role, has_caller=has_caller, has_project=home.has_project)
        if self.given.depth:  # Only the agent at the top speaks to the user.
            built_in.pop("send_file", None)
        return {**built_in, **own, **theirs}

    async def _described(self, tool: AnyTool) -> AnyTool:
        if isinstance(tool, AgentTool) and (other := self.dependencies.agents.get(tool.name)):
            return AgentTool(other.name, other.description, other.on_message is not None)
        return await tool.described()

    def _may_have(self, tool: AnyTool) -> bool:
        is_too_deep = isinstance(tool, SubagentTool) and self.given.depth >= MAX_DEPTH
        return not is_too_deep and bool(self.setup.home.hosting or not tool.access)

    def _delegated_tools(self) -> list[str]:
        others = self.agent.reached(self.dependencies.agents)[1:]
        theirs = [n for agent in others for role in agent.roles for n in role.tools]
        return [*self.agent.delegated_tools(self.role), *theirs]

    def declared(self, name: str) -> AnyTool | None:
        """Find a tool that the agent's code declares.

        This does no I/O, so workflow code may call it.
        """
        subagent = self.given.subagent
        role = self.agent if subagent is None else self.agent.subagents.get(subagent)
        tool = (self.options.tools or {}).get(name)
        if role and not tool and not (role.servers and name not in role.tools):
            tool = role.tools.get(name) or self.agent.built_in(role).get(name)
        return None if tool is None or tool.is_late else self._as_it_runs(tool)

    async def instruction(self) -> str:
        """Render the prompt version that the run began with, or else the current version."""
        key, variables = self.setup.prompt_key, self.role.prompt_variables
        if self.setup.prompt_version is None and not self.role.needs_instruction:
            return ""
        address = VersionKey("prompts", self.agent.name, key)
        problem = OutlastError(
            "prompt_not_found",
            f"The {self.role.label} has no instruction: publish the prompt {key!r}.",
        )
        for version in (self.setup.prompt_version, None):
            found = self.dependencies.prompts.get(address)
            if found is None or found.version != version:
                found = await self.dependencies.database.read_small(versions.get, address, version)
            if found:
                if not (fault := undeclared(self.agent.name, key, found.value, variables)):
                    return render(found.value, variables)
                problem = OutlastError("prompt_invalid", fault)
        raise problem

"""What a workspace offers to clients."""

from outlast.core.codec import Json, Record
from outlast.core.journal import Effect
from outlast.core.runs import Concurrency
from outlast.runtime.workspace import Workspace


class ToolSummary(Record):
    name: str
    description: str
    effect: Effect
    needs_approval: bool
    input_schema: Json


class AgentSummary(Record):
    name: str
    description: str
    model: str
    version: str | None
    tools: list[ToolSummary]
    """The tools and subagents in the agent's code. Built-in tools and MCP tools are left out."""
    output_schema: Json


class WorkflowSummary(Record):
    name: str
    description: str
    concurrency: Concurrency
    cron: str | None
    input_schema: Json
    output_schema: Json


class Manifest(Record):
    agents: list[AgentSummary]
    workflows: list[WorkflowSummary]

    @classmethod
    def of(cls, workspace: Workspace) -> "Manifest":
        agents = [
            AgentSummary(
                name=name,
                description=agent.description,
                model=agent.model_name,
                version=agent.version,
                tools=[
                    ToolSummary(
                        name=tool.name,
                        description=tool.spec.description,
                        effect=tool.effect,
                        needs_approval=bool(agent.interrupt_on.get(tool.name)),
                        input_schema=tool.spec.parameters,
                    )
                    for tool in agent.tools.values()
                ],
                output_schema=agent.output and agent.output.model_json_schema(),
            )
            for name, agent in workspace.agents.items()
            if name in workspace.listed("agent")
        ]
        workflows = [
            WorkflowSummary(
                name=name,
                description=workflow.description,
                concurrency=workflow.concurrency,
                cron=workflow.cron,
                input_schema=workflow.signature.schema(),
                output_schema=workflow.signature.output.schema(),
            )
            for name, workflow in workspace.workflows.items()
            if name in workspace.listed("workflow")
        ]
        return cls(agents=agents, workflows=workflows)

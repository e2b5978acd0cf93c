"""Tools that are child runs: a subagent, another agent, or a workflow."""

import copy
from typing import Any

from outlast.agents.records import AgentInput, ExecutionMode
from outlast.agents.tool_context import depth, require_areas
from outlast.agents.tools import AnyTool
from outlast.core.codec import Encoded, Json
from outlast.core.events import ChildStarted
from outlast.core.journal import Effect
from outlast.core.messages import Message, ToolSpec
from outlast.durable.scope import require_step
from outlast.durable.workflows import Workflow

MAX_DEPTH = 5
"""A subagent at this depth is offered no subagents."""

_TASK = {
    "type": "string",
    "minLength": 1,
    "description": "The whole task. It sees nothing of this conversation but the files.",
}


class _Child(AnyTool):
    way: ExecutionMode = "child"
    effect: Effect = "idempotent"  # Another attempt finds the run that the first one started.


class SubagentTool(_Child):
    """A tool that gives a task to a subagent, in a child run."""

    def __init__(self, name: str, description: str) -> None:
        self.name, self.description = name, description

    @property
    def spec(self) -> ToolSpec:
        parameters = {"type": "object", "properties": {"task": _TASK}, "required": ["task"]}
        return ToolSpec(name=self.name, description=self.description, parameters=parameters)

    @property
    def works_in_plan_mode(self) -> bool:
        return True  # The child is in plan mode too.

    async def perform(self, arguments: Encoded) -> Json:
        agent, home = require_step().origin.name, require_areas("A subagent")
        return await self._start(agent, arguments, subagent=self.name, home=home)

    async def _start(self, agent: str, arguments: Encoded, **given: Any) -> Json:
        task, step = Message(role="user", content=arguments.json["task"]), require_step()
        input = AgentInput(messages=[task], depth=depth.get() + 1, **given)
        run = await step.runner.start("agent", agent, input, id=None)
        return ChildStarted(run_id=run.id, kind="agent", name=self.name).model_dump()


class AgentTool(SubagentTool):
    """The same for another agent. That uses this one's files, and keeps its own state."""

    def __init__(self, name: str, description: str = "", has_handler: bool = True) -> None:
        super().__init__(name, description or f"Gives a task to the agent '{name}'.")
        self._has_handler = has_handler

    @property
    def works_in_plan_mode(self) -> bool:
        return not self._has_handler  # No mode has a hold on a handler's own steps.

    async def perform(self, arguments: Encoded) -> Json:
        home = require_areas("A subagent")
        above = [*home.above, require_step().origin.name]
        lent = {"owner": above[0], "owner_results": home.results, "above": above}
        hosting = home.hosting and home.hosting.model_copy(update={"model": None})
        home = home.model_copy(update=lent | {"state": "", "hosting": hosting})
        return await self._start(self.name, arguments, home=home)


class WorkflowTool(_Child):
    """A tool that starts a workflow as a child run."""

    def __init__(self, workflow: Workflow[..., Any]) -> None:
        self.name = workflow.name
        self.workflow = workflow

    @property
    def spec(self) -> ToolSpec:
        flow = self.workflow
        return ToolSpec(
            name=self.name, description=flow.description, parameters=flow.signature.schema()
        )

    def check(self, arguments: Json) -> Encoded:
        signature = self.workflow.signature
        return signature.store(signature.validate(arguments), shows_all=True)

    def values_of(self, arguments: Encoded) -> dict[str, Any]:
        return dict(self.workflow.signature.restore(copy.deepcopy(arguments)))

    def revise(self, arguments: Encoded, edited: Json) -> Encoded:
        return self.workflow.signature.revise(arguments, edited)

    async def perform(self, arguments: Encoded) -> Json:
        input = arguments.json if arguments.exact is None else arguments
        run = await require_step().runner.start("workflow", self.workflow.name, input, id=None)
        return ChildStarted(run_id=run.id, kind="workflow", name=run.name).model_dump()

"""Tools that are child runs: a subagent, or a workflow."""

import copy
from typing import Any

from outlast.agents.records import AgentInput, ExecutionMode
from outlast.agents.tool_context import require_areas
from outlast.agents.tools import AnyTool
from outlast.core.codec import Encoded, Json
from outlast.core.events import ChildStarted
from outlast.core.journal import Effect
from outlast.core.messages import Message, ToolSpec
from outlast.durable.scope import require_step
from outlast.durable.workflows import Workflow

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
        self.name = name
        self._description = description

    @property
    def spec(self) -> ToolSpec:
        parameters = {"type": "object", "properties": {"task": _TASK}, "required": ["task"]}
        return ToolSpec(name=self.name, description=self._description, parameters=parameters)

    async def perform(self, arguments: Encoded) -> Json:
        step, task = require_step(), Message(role="user", content=arguments.json["task"])
        input = AgentInput(messages=[task], subagent=self.name, home=require_areas("A subagent"))
        run = await step.runner.start("agent", step.origin.name, input, id=None)
        return ChildStarted(run_id=run.id, kind="agent", name=self.name).model_dump()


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

"""The workflow code of an agent step that an outside client executes.

Each request of the client arrives as the value of a hook, and the reply leaves as an event. So the
claim and the receipts are variables of the workflow code, and a replay restores them.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from outlast.agents.output_schema import OutputSchema
from outlast.agents.run_context import AgentDependencies
from outlast.blueprints.agent_step import tools_for
from outlast.blueprints.topology import AgentStep
from outlast.blueprints.visits import Visit
from outlast.core.codec import Codec, Encoded, Json, Record, dumps
from outlast.core.errors import OutlastError
from outlast.core.events import StateChanged
from outlast.durable.commands import OpenWait
from outlast.durable.instance import WorkflowInstance

TOPIC, TASK, REPLY = "blueprint.task", "task", "task_reply"
IDLE = 600.0
"""Seconds without a request after which a claim is lost."""


class TaskRequest(Record):
    """A client's request to claim a task, call a tool or submit the output. A stored format."""

    id: str
    task: int
    action: Literal["claim", "call", "submit"]
    claim: str
    call_id: str = ""
    tool: str = ""
    value: Any = None
    """The tool's arguments, or the output."""


_REQUEST = Codec[TaskRequest](TaskRequest, "The request")


def token_of(run_id: str) -> str:
    return f"task:{run_id[-190:]}"


@dataclass
class ClientStepRun:
    """Serves a client's requests during one visit to an agent step."""

    instance: WorkflowInstance
    step: AgentStep
    visit: Visit
    dependencies: AgentDependencies
    _claim: str | None = None
    _last_request_at: datetime | None = None
    """When the client with the claim last sent a request. Other clients do not renew the claim."""
    _receipts: dict[str, tuple[Json, Json]] = field(default_factory=dict)
    _output: Json = None

    async def run(self) -> Json:
        """Serve requests until the client submits a valid output, and return that output."""
        tools = tools_for(self.instance, self.step, self.visit, self.dependencies)
        self._tools = {tool.name: tool for tool in tools}
        self.instance.emit(StateChanged(key=TASK, value=self.visit.number))
        while self._output is None:
            if (request := await self._next()) is None:
                self._claim = None
                continue
            try:
                reply = {"result": await self._serve(request)}
            except OutlastError as error:
                reply = {"error": {"code": error.code, "message": error.message}}
            if request.claim == self._claim:
                self._last_request_at = self.instance.now
            self.instance.emit(StateChanged(key=REPLY, value={"id": request.id, **reply}))
        self.instance.emit(StateChanged(key=TASK, value=None))
        return self._output

    async def _next(self) -> TaskRequest | None:
        silent_for = (
            self.instance.now - (self._last_request_at or self.instance.now)
        ).total_seconds()
        closed = await self.instance.issue(
            OpenWait(
                kind="hook",
                name="task",
                title=f"Waiting for {'its' if self._claim else 'a'} client to do {self.visit.name}",
                topic=TOPIC,
                token=token_of(self.instance.origin.run_id),
                payload={"step": self.visit.name, "is_claimed": self._claim is not None},
                timeout=max(IDLE - silent_for, 0.001) if self._claim else None,
                check=lambda offered: Encoded(_REQUEST.encode(offered.json)),
            )
        )
        return None if closed["status"] == "expired" else _REQUEST.decode(closed["answer"])

    async def _serve(self, request: TaskRequest) -> Json:
        if request.task != self.visit.number:
            raise OutlastError("task_not_found", "That task has been done.")
        if request.action == "claim" and self._claim is None:
            self._claim = request.claim
        if request.claim != self._claim:
            why = (
                "Another client holds the task."
                if self._claim
                else "The claim has expired. Claim again."
            )
            raise OutlastError("task_claimed", why)
        if request.action == "call":
            return await self._receipt(request)
        if request.action == "claim":
            return self._described()
        shape = OutputSchema(self.step.output.model_json_schema(), self.step.output)
        if (verdict := shape.judge(dumps(request.value))).fault:
            raise OutlastError("value_invalid", verdict.fault)
        self._output = verdict.output
        return {"outcome": verdict.output["outcome"]}

    async def _receipt(self, request: TaskRequest) -> Json:
        if earlier := self._receipts.get(request.call_id):
            if earlier[0] != [request.tool, request.value]:
                raise OutlastError(
                    "idempotency_conflict", "That call id was used for another call."
                )
            return earlier[1]
        if (tool := self._tools.get(request.tool)) is None:
            raise OutlastError(
                "request_invalid", f"The task's tools are: {', '.join(self._tools)}."
            )
        arguments = tool.check(request.value)
        try:
            receipt = {"is_error": False, "result": await tool.perform(arguments)}
        except Exception as error:
            receipt = {"is_error": True, "result": f"{type(error).__name__}: {error}"}
        self._receipts[request.call_id] = [request.tool, request.value], receipt
        return receipt

    def _described(self) -> Json:
        tools = [
            {"name": t.name, "description": t.spec.description, "input_schema": t.spec.parameters}
            | {"output_schema": t.tool.output_schema}
            for t in self._tools.values()
        ]
        return {
            "claim": self._claim,
            "step": self.visit.name,
            "instructions": self.step.instructions,
            "intent": self.visit.intent,
            "state": self.visit.state,
            "tools": tools,
            "outcomes": [*self.step.routes],
            "output_schema": self.step.output.model_json_schema(),
        }

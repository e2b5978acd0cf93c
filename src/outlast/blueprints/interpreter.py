"""The workflow function that runs every blueprint."""

import functools
import itertools
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from outlast.agents.conversation import Conversation
from outlast.agents.run_context import AgentDependencies
from outlast.blueprints.access import State
from outlast.blueprints.agent_step import run_agent_step
from outlast.blueprints.client_step import ClientStepRun
from outlast.blueprints.code_step import CodeStepRun
from outlast.blueprints.topology import Blueprint, CodeStep, End, Execution, Routes, Stage
from outlast.blueprints.visits import Visit
from outlast.core.codec import Encoded, Json
from outlast.core.errors import OutlastError
from outlast.core.runs import Concurrency, RunKind
from outlast.core.threads import invoke
from outlast.durable.commands import RunStep
from outlast.durable.instance import require_workflow
from outlast.durable.policy import RunPolicy


@dataclass(frozen=True)
class BlueprintProgram:
    """Adapts a `Blueprint` to the engine's interface for programs."""

    blueprint: Blueprint
    dependencies: AgentDependencies
    kind: RunKind = "workflow"

    @property
    def policy(self) -> RunPolicy:
        return self.blueprint.policy

    @property
    def name(self) -> str:
        return self.blueprint.name

    @property
    def concurrency(self) -> Concurrency:
        return self.blueprint.concurrency

    @property
    def stamp(self) -> Mapping[str, str | None]:
        return {}

    def validate(self, input: object) -> Encoded:
        return self.blueprint.validate(input)

    def prepare(self, input: Encoded) -> Callable[[], Awaitable[Json]]:
        given = self.blueprint.signature.restore(input)
        return lambda: _Interpreter(self, given["intent"], given["execution"]).run()


class _Interpreter:
    def __init__(self, program: BlueprintProgram, intent: str, execution: Execution) -> None:
        self._blueprint, self._dependencies = program.blueprint, program.dependencies
        self._intent, self._execution = intent, execution
        self._instance = require_workflow("A blueprint")
        self._conversation, self._visits = Conversation(self._instance, None), itertools.count(1)

    async def run(self) -> Json:
        target: str | End = self._blueprint.entry
        while not isinstance(target, End):
            stage = self._blueprint.stages[target]
            outcome, state = await self._stage(stage)
            target = _route(f"stage '{stage.name}'", stage.routes, outcome)
        return {"outcome": target.outcome, "stage": stage.name, "state": state}

    async def _stage(self, stage: Stage[Any]) -> tuple[str, Json]:
        enter = functools.partial(self._initial_state, stage)
        state = await self._instance.issue(
            RunStep(name=f"enter {stage.name}", perform=enter, retry_any_error=False)
        )
        target: str | End = stage.entry
        while not isinstance(target, End):
            visit = Visit(stage, target, next(self._visits), self._intent, state)
            outcome, state = await self._step(visit), visit.state
            target = _route(f"step '{visit.name}'", stage.by_name[target].routes, outcome)
        return target.outcome, state

    async def _step(self, visit: Visit) -> str:
        if visit.number > (limit := self._blueprint.max_steps):
            problem = f"The run has taken {limit:,} steps, and '{visit.name}' would be next."
            raise OutlastError("blueprint_loop_limit", f"{problem} Raise max_steps, and retry it.")
        visit.show()
        if isinstance(step := visit.stage.by_name[visit.step], CodeStep):
            return await CodeStepRun(self._instance, step, visit).run()
        if self._execution == "client":
            return str(
                (await ClientStepRun(self._instance, step, visit, self._dependencies).run())[
                    "outcome"
                ]
            )
        return str(
            (
                await run_agent_step(
                    self._instance, step, visit, self._dependencies, self._conversation
                )
            )["outcome"]
        )

    async def _initial_state(self, stage: Stage[Any]) -> Json:
        state = State(stage.state, None, lambda: None)
        if (
            value := await invoke(stage.init, self._instance.origin.run_id, self._intent)
        ) is not None:
            state.create(value)
        return state._stored


def _route(source: str, routes: Routes, outcome: str) -> str | End:
    if outcome not in routes:
        problem = f"The {source} ended with the outcome {outcome!r:.200}, which has no route."
        raise OutlastError("outcome_unrouted", f"{problem} Its routes are: {', '.join(routes)}.")
    return routes[outcome]

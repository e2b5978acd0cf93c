"""The parts of a blueprint that an author declares. Mistakes in its structure are refused here."""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel

from outlast.agents.skills import Skill, skill_tools
from outlast.agents.tools import AnyTool, Tool
from outlast.blueprints.access import Access, SavedWait
from outlast.core.budgets import Limits
from outlast.core.errors import UsageError
from outlast.core.ids import checked_name
from outlast.core.runs import DEFAULT_QUEUE, OnChange
from outlast.durable.workflows import Workflow
from outlast.models.interface import ModelChoice

S = TypeVar("S", bound=BaseModel)

MAX_STEPS = 10_000

Execution = Literal["host", "client"]


@dataclass(frozen=True)
class End:
    """In a step's routes, this ends the stage. In a stage's routes, it ends the run."""

    outcome: str = "done"
    """The outcome with which the stage or the run ends."""


Routes = Mapping[str, str | End]


@dataclass(frozen=True)
class CodeStep:
    """A step of a stage that runs your own code. The code may do I/O.

    Args:
        code: An `async def code(intent, access)` that returns an outcome, as a string.
        routes: Maps each outcome to the name of the next step, or to `End(...)`.
        recover: An `async def recover(saved, access)` that continues after a wait if the original
            call is no longer in memory, for example after a restart.
        effect: With `idempotent`, the code starts again after a crash. With `once`, a crash in the
            middle of the code fails the run.
    """

    name: str
    code: Callable[[str, Access[Any]], Awaitable[str]]
    _: KW_ONLY
    routes: Routes
    recover: Callable[[SavedWait, Access[Any]], Awaitable[str]] | None = None
    effect: Literal["once", "idempotent"] = "once"

    def __post_init__(self) -> None:
        if not all(map(inspect.iscoroutinefunction, (self.code, self.recover or self.code))):
            raise UsageError(
                f"The code of the step '{self.name}' must be defined with `async def`."
            )
        if self.effect not in ("once", "idempotent"):
            raise UsageError(f"The effect of the step '{self.name}' must be once or idempotent.")


@dataclass(frozen=True)
class AgentStep:
    """A step of a stage in which a model works on the run's intent and the stage's state.

    Args:
        instructions: The model's system prompt.
        output: A Pydantic model that the answer must match. Its field `outcome`, which may be a
            computed field, is the step's outcome.
        routes: Maps each outcome to the name of the next step, or to `End(...)`.
        model: The model to call, given as for an `Agent`.
        tools: Functions with `@tool`. A tool changes the state through a `ToolAccess` parameter.
        skills: The skills that the model may load.
    """

    name: str
    _: KW_ONLY
    instructions: str
    output: type[BaseModel]
    routes: Routes
    model: ModelChoice = "default"
    tools: Sequence[AnyTool] = ()
    skills: Sequence[Skill] = ()

    def __post_init__(self) -> None:
        label = f"The step '{self.name}'"
        is_model = isinstance(self.output, type) and issubclass(self.output, BaseModel)
        if not is_model or not _has_outcome(self.output):
            raise UsageError(
                f"{label} needs as its output a Pydantic model with an `outcome` that has no alias."
            )
        toolsets = (each if isinstance(each, list) else [each] for each in self.tools)
        object.__setattr__(self, "tools", [tool for toolset in toolsets for tool in toolset])
        for tool in self.tools:
            if not isinstance(tool, AnyTool) or tool.way != "step":
                raise UsageError(f"{label} lists {tool!r:.80} as a tool. Put @tool above it.")
            if tool.is_late:
                raise UsageError(
                    f"{label} cannot have '{tool.name}'. Call the connection in a @tool of yours."
                )
            if isinstance(tool, Tool):
                tool.signature.check()
                if Access.__provide__ in tool.signature.provided.values():
                    raise UsageError(
                        f"The tool '{tool.name}' asks for Access, and may have ToolAccess."
                    )
        _require_distinct(f"{label} has two tools", (tool.name for tool in self.all_tools))
        _require_distinct(f"{label} has two skills", (skill.name for skill in self.skills))

    @property
    def all_tools(self) -> list[AnyTool]:
        """The step's tools, and `load_skill` if it has skills."""
        return [*self.tools, *skill_tools(self.skills)]


AnyStep = CodeStep | AgentStep


@dataclass(frozen=True)
class Stage(Generic[S]):
    """A group of steps that share one state.

    Args:
        state: The Pydantic model of the state.
        init: A sync or async `init(run_id, intent)`, called each time a run enters the stage. It
            returns the initial state, or None for no state.
        entry: The name of the first step.
        routes: Maps each outcome of the stage to the name of the next stage, or to `End(...)`. A
            step sets that outcome by routing to `End(outcome)`.
    """

    name: str
    _: KW_ONLY
    state: type[S]
    init: Callable[[str, str], S | Awaitable[S | None] | None]
    entry: str
    steps: Sequence[AnyStep]
    routes: Routes
    by_name: dict[str, AnyStep] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        label = f"The stage '{self.name}'"
        if not (isinstance(self.state, type) and issubclass(self.state, BaseModel)):
            raise UsageError(f"{label} needs a Pydantic model's class as its state.")
        if not all(isinstance(step, CodeStep | AgentStep) for step in self.steps):
            raise UsageError(f"{label} takes a list of CodeStep and AgentStep as its steps.")
        _require_whole(label, "step", self.entry, self.steps)
        object.__setattr__(self, "by_name", {step.name: step for step in self.steps})


class Blueprint(Workflow[..., Any]):
    """A workflow that is declared as stages of steps, which are routed by their outcomes.

    Start it like any workflow, with an `intent`: a text that says what the run should do. With
    `execution="client"`, the run leaves its agent steps to an MCP client.

    Args:
        entry: The name of the first stage.
        exclusive: Whether it may run only while no other workflow is running.
        max_steps: How many steps one run may take, which bounds its loops.
        limits: The budget that all its agent steps share.
        queue: As for a workflow.
        on_change: As for a workflow.

    Example:
        ```python
        class Note(BaseModel):
            text: str

        async def keep(intent: str, access: Access[Note]) -> str:
            await access.storage.commit([AppendRecord(access.state.value)])
            return "kept"

        save = Stage(
            "save",
            state=Note,
            init=lambda run_id, intent: Note(text=intent),
            entry="keep",
            steps=[CodeStep("keep", keep, routes={"kept": End("saved")})],
            routes={"saved": End()},
        )
        blueprint = Blueprint(name="note", entry="save", stages=[save])
        ```
    """

    def __init__(
        self,
        *,
        name: str,
        entry: str,
        stages: Sequence[Stage[Any]],
        exclusive: bool = False,
        description: str = "",
        max_steps: int = 200,
        limits: Limits | None = None,
        queue: str = DEFAULT_QUEUE,
        on_change: OnChange | None = None,
    ) -> None:
        async def start(intent: str, execution: Execution = "host") -> dict[str, Any]:
            raise UsageError(f"A blueprint is a run of its own. Use `await {name}.start(intent)`.")

        super().__init__(
            start,
            name=name,
            concurrency="exclusive" if exclusive else "concurrent",
            cron=None,
            timezone="UTC",
            queue=queue,
            on_change=on_change,
        )
        if not all(isinstance(stage, Stage) for stage in stages) or not 0 < max_steps <= MAX_STEPS:
            raise UsageError(
                f"A blueprint takes a list of Stage, and max_steps up to {MAX_STEPS:,}."
            )
        _require_whole(f"The blueprint '{name}'", "stage", entry, stages)
        self.entry, self.stages = entry, {stage.name: stage for stage in stages}
        self.description, self.max_steps, self.limits = description, max_steps, limits or Limits()

    @property
    def codes(self) -> dict[str, CodeStep]:
        """The code steps, by `stage.step`."""
        return {name: step for name, step in self._steps.items() if isinstance(step, CodeStep)}

    @property
    def agent_specs(self) -> dict[str, AgentStep]:
        """The agent steps, by `stage.step`."""
        return {name: step for name, step in self._steps.items() if isinstance(step, AgentStep)}

    @property
    def _steps(self) -> dict[str, AnyStep]:
        return {f"{stage.name}.{s.name}": s for stage in self.stages.values() for s in stage.steps}


def _has_outcome(output: type[BaseModel]) -> bool:
    if plain := output.model_fields.get("outcome"):
        return plain.serialization_alias in (None, "outcome")
    computed = output.model_computed_fields.get("outcome")
    return computed is not None and computed.alias in (None, "outcome")


def _require_whole(
    label: str, kind: str, entry: str, nodes: Sequence[AnyStep | Stage[Any]]
) -> None:
    names = [checked_name(f"a {kind}", node.name) for node in nodes]
    _require_distinct(f"{label} has two {kind}s", names)
    targets = {"its entry": entry}
    for node in nodes:
        ends = {o: t for o, t in node.routes.items() if not isinstance(t, End)}
        targets |= {f"the outcome {o!r} of '{node.name}'": t for o, t in ends.items()}
    for source, target in targets.items():
        if target not in names:
            raise UsageError(f"{label} has no {kind} {target!r}, to which {source} leads.")


def _require_distinct(problem: str, names: Iterable[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"{problem} named '{twice[0]}'.")

"""One visit of a run to a step: where it is, and the stage's state as the journal has it."""

from dataclasses import dataclass
from typing import Any

from outlast.blueprints.access import Signal, State, ToolAccess
from outlast.blueprints.storage import StorageReader
from outlast.blueprints.topology import Stage
from outlast.core.codec import Json
from outlast.core.events import StateChanged
from outlast.durable.instance import require_workflow
from outlast.durable.scope import require_step
from outlast.projects.folder import ProjectFolder
from outlast.services.scope import step_platform

PLACE = "blueprint"
"""The key of the events that say where a run is."""


@dataclass
class Visit:
    """One pass of a run through a step. A loop in the routes visits a step several times."""

    stage: Stage[Any]
    step: str
    number: int
    """The position among all visits of the run, starting at 1."""
    intent: str
    state: Json

    @property
    def name(self) -> str:
        return f"{self.stage.name}.{self.step}"

    def keep(self, state: Json) -> None:
        """Adopt the state that a step returned. Call this in workflow code."""
        if state != self.state:
            self.state = state
            self.show()

    def show(self) -> None:
        place = {"stage": self.stage.name, "step": self.step, "state": self.state}
        require_workflow("A blueprint").emit(StateChanged(key=PLACE, value=place))

    def access(self, state: Json) -> ToolAccess[Any]:
        """Create a new access with its own copy of the state. Call this inside a step."""
        step, signal = require_step(), Signal()
        platform, blueprint, guard = step_platform(), step.origin.name, signal._guard
        entry = platform.toml.blueprints.get(blueprint)
        granted = None if entry is None else entry.project
        return ToolAccess(
            State(self.stage.state, state, guard),
            StorageReader(platform.store, blueprint, self.stage.name, guard, step.origin.partition),
            signal,
            None if granted is None else ProjectFolder(platform.root / granted, guard),
        )

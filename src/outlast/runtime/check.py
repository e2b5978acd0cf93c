"""Asking, before a deploy, what the code on disk would do to the runs that are under way."""

import functools
from datetime import UTC, datetime
from pathlib import Path

from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.core.journal import History
from outlast.core.runs import RunKind
from outlast.durable.divergence import Diverged
from outlast.durable.replay import replay
from outlast.engine import logs
from outlast.runtime.bindings import Bindings
from outlast.runtime.programs import programs_of
from outlast.runtime.settings import Settings
from outlast.runtime.workspace import Workspace
from outlast.store import journal, runs, schedules, schema
from outlast.store.database import Database


class Stranded(Record):
    run_id: str
    kind: RunKind
    name: str
    message: str


class Report(Record):
    replayed: int
    blocked: list[Stranded]
    warnings: list[str]


class Rehearsal:
    """A workspace's code with no worker behind it. Nothing is executed and nothing is written."""

    def __init__(self, root: Path) -> None:
        logs.install()
        self._settings = Settings.of(root)
        self._workspace = Workspace.load(root)
        self._database = Database(self._settings.database)
        bindings = Bindings(root, stand_in=False)
        self._models = functools.partial(bindings.resolve, self._settings, self._workspace.project)
        self._programs = programs_of(self._workspace, self._models, self._database)

    async def replay(self, history: History) -> list[str]:
        """The names of the steps and waits that would come next. Raises Diverged."""
        kind, name = history.origin.kind, history.origin.name
        if (program := self._programs.get((kind, name))) is None:
            raise Diverged.program_removed(kind, name)
        return [command.name for command in await replay(program, history)]

    async def check(self) -> Report:
        read, warnings = self._database.read, self._unbound_models()
        has_file = self._settings.database_url or self._settings.database_file.exists()
        if not has_file or await read(schema.version) is None:
            return Report(replayed=0, blocked=[], warnings=warnings)
        blocked, run_ids = [], await read(runs.unfinished_ids)
        for run_id in run_ids:
            history = await read(journal.history, run_id, datetime.now(UTC))
            try:
                await self.replay(history)
            except Diverged as divergence:
                which = history.origin.model_dump(include={"run_id", "kind", "name"})
                blocked.append(Stranded(**which, message=divergence.message))
        warnings += [
            f"The schedule '{s.name}' starts '{s.workflow}', which the workspace does not have."
            for s in await read(schedules.every)
            if not s.declared and s.workflow not in self._workspace.workflows
        ]
        return Report(replayed=len(run_ids), blocked=blocked, warnings=warnings)

    async def close(self) -> None:
        await self._database.close()

    def _unbound_models(self) -> list[str]:
        warnings = []
        for agent in self._workspace.agents.values():
            try:
                self._models(agent.model)
            except OutlastError as error:
                warnings.append(f"The agent '{agent.name}' has no model. {error.message}")
        return warnings

"""A runtime in an editor's process. It executes only the runs of one project folder."""

import dataclasses
from pathlib import Path

from outlast.core.errors import OutlastError
from outlast.editor.sessions import EditorSessions, HostParts
from outlast.editor.storage_options import StorageOptions
from outlast.engine.context import EngineOptions
from outlast.runtime.runtime import Runtime


class HostRuntime(Runtime):
    def __init__(self, directory: Path, folder: Path, storage: StorageOptions) -> None:
        super().__init__(directory, env=storage.env)
        self.folder, self.storage = folder.resolve(), storage

    def editor_sessions(
        self, agent: str | None, model: str | None, provider: str | None
    ) -> EditorSessions:
        parts = HostParts(
            self.engine,
            self.platform,
            self.runs,
            self.waits,
            self.sessions,
            self.folder,
            self.storage,
        )
        return EditorSessions(parts, self.chat.program(self._agent(agent)), model, provider)

    def _agent(self, name: str | None) -> str:
        if name is None and len(agents := self.workspace.agents) != 1:
            problem = (
                f"Choose an agent with --name. {self.directory} has: {', '.join(agents) or 'none'}."
            )
            raise OutlastError("agent_not_found", problem)
        return name or next(iter(self.workspace.agents))

    def _options(self) -> EngineOptions:
        return dataclasses.replace(super()._options(), folder=str(self.folder), queues=None)

"""`Runtime`: the one place where a workspace, a database and a worker are wired together."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from outlast.agents.models import Model
from outlast.core.clock import Clock
from outlast.core.errors import OutlastError, UsageError
from outlast.core.ids import checked_run_id
from outlast.core.links import Links
from outlast.core.messages import Message
from outlast.core.runs import Run
from outlast.durable.host import open_hosts
from outlast.durable.workflows import Workflow
from outlast.engine.engine import Engine
from outlast.engine.site import Options, Site
from outlast.runtime.bindings import Bindings
from outlast.runtime.chat import Chat, ChatRequest
from outlast.runtime.manifest import Manifest
from outlast.runtime.programs import programs_of
from outlast.runtime.runs import Runs
from outlast.runtime.schedules import Schedules, declare
from outlast.runtime.settings import Settings
from outlast.runtime.waits import Waits
from outlast.runtime.workspace import Workspace
from outlast.store import schema
from outlast.store.database import Database


class Runtime:
    """A workspace at work, for as long as `async with` lasts. Unfinished runs go on next time.

    Args:
        directory: The workspace.
        env: Configuration variables that beat the environment and `.env`.
        dev: Replay each run before it parks, and use the manual stand-in if no model is set up.
    """

    runs: Runs
    waits: Waits
    schedules: Schedules
    chat: Chat
    """For the wires. It is not part of the public API."""

    def __init__(
        self,
        directory: str | os.PathLike[str] = ".",
        *,
        env: Mapping[str, str] | None = None,
        dev: bool = False,
    ) -> None:
        self.directory = Path(directory).expanduser().resolve()
        self._env = dict(env or {})
        self._dev = dev
        self._clock = Clock()
        self._bindings = Bindings(self.directory, stand_in=dev)
        self._exits: contextlib.AsyncExitStack | None = None

    async def __aenter__(self) -> Self:
        if self._exits:
            raise UsageError("This runtime has been opened before. Make another.")
        self._workspace = Workspace.load(self.directory)
        self._settings = settings = Settings.of(self.directory, **self._env)
        async with contextlib.AsyncExitStack() as exits:
            _make_data_folder(settings.data_dir)
            database = Database(settings.database, patience=max(settings.lease / 2, 2))
            exits.push_async_callback(database.close)
            exits.push_async_callback(self._bindings.close)
            await database.write(schema.migrate)
            site = Site(database, self._clock, settings.data_dir / "workers", self._options())
            self._engine = engine = Engine(site, Links(settings.url, settings.key))
            self.runs, self.waits, self.schedules = Runs(engine), Waits(engine), Schedules(engine)
            self.chat = Chat(engine)
            await self._deploy()
            exits.push_async_callback(engine.worker.stop)
            await engine.worker.start()
            open_hosts.append(engine)
            exits.callback(open_hosts.remove, engine)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *error: object) -> None:
        if self._exits:
            await self._exits.aclose()

    async def start(
        self,
        workflow: str | Workflow[..., Any],
        input: Mapping[str, object] | None = None,
        *,
        id: str | None = None,
    ) -> Run:
        """Start a workflow with arguments by name. The same `id` and input give the same run."""
        name = workflow if isinstance(workflow, str) else workflow.name
        run_id = None if id is None else checked_run_id(id)
        return await self._engine.start("workflow", name, {} if input is None else input, id=run_id)

    async def send(self, agent: str, text: str, *, session: str | None = None) -> Run:
        """Start an agent on a message. Messages of one session are handled in order."""
        message = Message(role="user", content=text)
        return await self.chat.send(ChatRequest(agent=agent, messages=[message], session=session))

    def describe_models(self) -> dict[str, str]:
        """For each agent, the model that stands behind it, or why none does."""
        described = {}
        for name, agent in self._workspace.agents.items():
            try:
                described[name] = str(self._model(agent.model))
            except OutlastError as error:
                described[name] = f"no model. {error.message}"
        return described

    def manifest(self) -> Manifest:
        return Manifest.of(self._workspace)

    async def reload(self) -> None:
        """Load the workspace again. If it is broken, this raises and the old code goes on."""
        settings = Settings.of(self.directory, **self._env)
        self._workspace = Workspace.load(self.directory, fresh=True)
        self._settings = settings
        await self._deploy()

    async def _deploy(self) -> None:
        database = self._engine.site.database
        await self._engine.deploy(programs_of(self._workspace, self._model, database))
        await declare(self._engine, self._workspace.workflows.values())

    def _model(self, binding: str) -> Model:
        return self._bindings.resolve(self._settings, self._workspace.project, binding)

    def _options(self) -> Options:
        named = {field.name for field in dataclasses.fields(Options)}
        return Options(rehearse=self._dev, **self._settings.model_dump(include=named))


def _make_data_folder(folder: Path) -> None:
    try:
        if not folder.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        problem = (
            f"The data folder {folder} cannot be made ({error.strerror}). Set OUTLAST_DATA_DIR."
        )
        raise OutlastError("configuration_invalid", problem) from None

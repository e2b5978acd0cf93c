"""The sessions that an editor controls in this process."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator, Callable, Collection
from datetime import datetime
from pathlib import Path
from urllib.parse import quote, urlsplit

from outlast.agents.program import AgentProgram
from outlast.agents.records import AgentInput, Hosting, RunAreas
from outlast.chat.session_view import SessionView
from outlast.core import key_prefixes
from outlast.core.codec import Json
from outlast.core.credentials import CODE
from outlast.core.errors import OutlastError
from outlast.core.events import Event
from outlast.core.files import File, sent_files
from outlast.core.host_protocol.commands import PermissionMode, Send
from outlast.core.ids import derived_id, digest, new_id
from outlast.core.messages import Message
from outlast.core.runs import Run, Wait
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.editor import store as editor_sessions
from outlast.editor.storage_options import StorageOptions
from outlast.editor.store import EditorSession
from outlast.engine.engine import Engine
from outlast.engine.run_operations import Runs
from outlast.engine.store import admission, concurrency, runs, stop_conditions, waits
from outlast.engine.store.admission import NewRun
from outlast.engine.wait_operations import Waits
from outlast.models.config import OPENROUTER
from outlast.projects.checkpoints import Checkpoints
from outlast.projects.permissions import PermissionModes
from outlast.services.platform import Platform
from outlast.sessions import exports
from outlast.sessions.operations import Sessions
from outlast.sessions.session import SessionData

MAX_GRANTS = 1_000
MAX_QUEUED = 100
MAX_ID = 160


@dataclasses.dataclass(frozen=True)
class HostParts:
    """What a host's runtime gives its sessions."""

    engine: Engine
    platform: Platform
    runs: Runs
    waits: Waits
    sessions: Sessions
    folder: Path
    storage: StorageOptions


class EditorSessions:
    """One agent's sessions, in one project folder."""

    def __init__(
        self, runtime: HostParts, program: AgentProgram, model: str | None, provider: str | None
    ) -> None:
        self.runtime, self.program, self.agent = runtime, program, program.name
        self.store, self.now = runtime.platform.store, runtime.platform.clock.now
        environment, toml = runtime.platform.environment, runtime.platform.toml
        known = dict.fromkeys(["default", *toml.models])
        if isinstance(usual := self.program.agent.model, str):
            known[usual] = None
        if model is not None and model not in known:
            problem = f"{model!r:.100} is no model of this workspace. It has: {', '.join(known)}."
            raise OutlastError("model_not_configured", problem)
        self.binding = model
        bound = runtime.platform.models.config().binding(model or self.program.agent.model_name)
        self.model = bound.model or "none"
        url = bound.base_url or environment.provider_url or OPENROUTER
        self.provider = bound.provider or urlsplit(url).hostname
        if provider not in (None, self.provider):
            problem = f"That model's provider is {self.provider}, and not {provider!r:.100}."
            raise OutlastError("model_not_configured", problem)
        self._mirrors = runtime.storage.mirrors(environment.data_dir)
        if database := runtime.storage.database:
            ours = [Path(f"{database}{end}") for end in ("", "-wal", "-shm")]
            Checkpoints(environment.data_dir, runtime.folder).spare([*ours, self._mirrors])

    async def find(self, id: str) -> "HostedSession | None":
        """Find a session, even if it began on another protocol or is only in a mirror file."""
        if not (0 < len(id) <= MAX_ID and id.isprintable()):
            problem = f"A session's id is one line of up to {MAX_ID} characters."
            raise OutlastError("request_invalid", problem)
        session = HostedSession(self, id)
        if await self.store.read(editor_sessions.find, self.agent, id):
            return session
        if await self.store.read(SessionData.named(self.agent, id).messages.head):
            await session.change()
        elif (file := self.mirror_of(id)) and file.is_file():
            await self.runtime.sessions.import_(file.read_bytes(), agent=self.agent, to=id)
        else:
            return None
        return session

    async def get(self, id: str) -> "HostedSession":
        if session := await self.find(id):
            return session
        problem = f"The agent '{self.agent}' has no session {id!r}."
        raise OutlastError("session_not_found", f"{problem} See `outlast sessions list`.")

    async def start(
        self, id: str | None, title: str | None = None, source: "HostedSession | None" = None
    ) -> "HostedSession":
        """Create a session. It gets a copy of the messages of `source`, but never its grants."""
        if await self.find(id := id or new_id("chat")):
            raise OutlastError("session_exists", f"There is a session {id!r} already.")
        if source and await source.messages():
            await self.runtime.sessions.fork(self.agent, source.id, to=id)
        session = HostedSession(self, id)
        await session.change(title=title, forked_from=source and source.id)
        await session.mirror()
        return session

    async def recent(self, with_archived: bool, limit: int) -> list[EditorSession]:
        return await self.store.read(editor_sessions.search, self.agent, with_archived, limit)

    def mirror_of(self, id: str) -> Path | None:
        name = quote(id, safe="")
        file = self._mirrors / self.agent / f"{name if len(name) < 200 else digest(id)}.jsonl"
        return file if self.runtime.storage.mirrored else None


class HostedSession:
    """One editor session: sends its messages, follows its runs and answers their waits."""

    def __init__(self, owner: EditorSessions, id: str) -> None:
        self.id, self._owner, self._agent, self._store = id, owner, owner.agent, owner.store
        self._engine, self._concurrency_key = (
            owner.runtime.engine,
            concurrency.session_key(owner.agent, id),
        )
        self._thread = SessionView(self._engine, owner.agent, id, CODE)
        self._is_leaving = False

    def leave(self) -> None:
        """Stop following the runs that only sleep or wait for a hook."""
        self._is_leaving = True
        self._engine.context.watcher.notify_all()

    async def record(self) -> EditorSession:
        return await self._store.read(editor_sessions.get, self._agent, self.id)

    async def change(self, **fields: object) -> EditorSession:
        return await self._change(lambda _: fields)

    async def resume(self, mode: PermissionMode | None) -> list[Run]:
        """Open the session here, and return its unfinished runs, which this process continues."""
        found = await self.unfinished()
        if away := next(
            (run for run in found if run.folder != str(self._owner.runtime.folder)), None
        ):
            where = (
                f"Resume it in {away.folder}"
                if away.folder
                else "A server executes it, so attach to it"
            )
            problem = f"The session's run {away.id} has not ended. {where}, or cancel that run."
            raise OutlastError("run_state_conflict", problem)
        await self.change(is_archived=False)
        self.open(mode)
        return found

    def open(self, mode: PermissionMode | None) -> None:
        """Let this process execute the session's runs."""
        if mode:
            self._owner.runtime.platform.resource(PermissionModes).set(self._agent, self.id, mode)
        self._engine.context.pinned_keys.add(self._concurrency_key)
        self._engine.context.announce()

    async def messages(self) -> list[Message]:
        return await self._thread.messages()

    async def unfinished(self) -> list[Run]:
        return await self._store.read(runs.unfinished_with_key, self._concurrency_key)

    async def send(self, said: Send, *, key: str | None = None, alone: bool = False) -> Run:
        """Queue a message. With `alone`, raise if the session has an unfinished run."""
        given = [File.from_base64(file.name, file.data) for file in said.files]
        files = await asyncio.to_thread(sent_files, given) if given else []
        message = Message(role="user", content=said.text, images=said.images, files=files)
        input = AgentInput(messages=[message], steer=said.steer)
        return await self._start(input, key, 1 if alone else MAX_QUEUED)

    async def compact(self) -> Run:
        return await self._start(AgentInput(messages=[], only_compact=True), None, MAX_QUEUED)

    async def mirror(self) -> None:
        """Update the mirror file. A failure is only logged, because the database has everything."""
        try:
            # Use a write transaction, so that two hosts take turns.
            if file := self._owner.mirror_of(self.id):
                await self._store.write(exports.mirror, self._agent, self.id, file)
        except (OSError, OutlastError) as error:
            logging.getLogger("outlast").warning("The session is not mirrored: %s", error)

    # The methods that `Relay` calls.

    def events(self, run_id: str) -> AsyncIterator[Event]:
        def over(tx: Tx, run_id: str, now: datetime) -> bool:
            if self._is_leaving and not waits.holding_up(tx, run_id):
                return stop_conditions.held_long(tx, run_id, now)
            return stop_conditions.stopped(tx, run_id, now)

        return self._engine.follow(run_id, 0, over)

    async def is_open(self, wait: Wait) -> bool:
        return (await self._store.read(waits.get, wait.id)).status == "pending"

    async def answer(self, wait: Wait, answer: Json, by: str) -> None:
        await self._owner.runtime.waits.answer(wait.id, answer, by=by)

    async def dismiss(self, wait: Wait) -> None:
        await self._thread.dismiss(wait)

    async def interrupt(self) -> None:
        for run in (await self.unfinished())[:1]:
            with contextlib.suppress(OutlastError):  # It has just ended.
                await self._engine.cancel(run.id)

    async def grants(self) -> Collection[str]:
        return (await self.record()).grants

    async def grant(self, digest: str) -> None:
        await self._change(lambda record: {"grants": [*record.grants, digest][-MAX_GRANTS:]})

    async def _change(self, changes: Callable[[EditorSession], dict[str, object]]) -> EditorSession:
        return await self._store.write(
            editor_sessions.change, self._agent, self.id, self._owner.now(), changes
        )

    async def _start(self, given: AgentInput, key: str | None, room: int) -> Run:
        owner, area = self._owner, key_prefixes.of_session(self.id)
        id = new_id("run") if key is None else derived_id("run", "host", self._concurrency_key, key)
        folder, saved = str(owner.runtime.folder), derived_id("ckpt", id)
        hosting = Hosting(folder=folder, session=self.id, model=owner.binding, checkpoint=saved)
        given = given.model_copy(update={"home": RunAreas(files=area, state=area, hosting=hosting)})
        new = NewRun(
            id=id,
            kind="agent",
            name=self._agent,
            input=owner.program.validate(given).json,
            request=digest(given.messages),
            session_id=self.id,
            concurrency_key=self._concurrency_key,
            folder=folder,
            pinned_to=self._concurrency_key,
            priority="chat",
        )
        files = [file for message in given.messages for file in message.files]
        stored = SessionData.named(self._agent, self.id).files
        async with stored.uploading(owner.runtime.platform, files) as upload:

            def admit(tx: Tx) -> Run:
                upload.keep(tx, files)
                return self._admit(tx, new, room, owner.now())

            run = await self._store.write(admit)
        self.open(None)
        return run

    def _admit(self, tx: Tx, new: NewRun, room: int, now: datetime) -> Run:
        lock(tx, [self._concurrency_key])
        if earlier := runs.repeated(tx, new.id, new.request):
            return earlier
        ahead = runs.unfinished_with_key(tx, self._concurrency_key)
        if len(ahead) >= room or (ahead and ahead[0].status == "blocked"):
            problem = (
                f"The session's run {ahead[0].id} is {ahead[0].status}. Wait, or interrupt it."
            )
            raise OutlastError("run_state_conflict", problem)
        editor_sessions.touch(tx, self._agent, self.id, now)
        return admission.admit(tx, new, now)

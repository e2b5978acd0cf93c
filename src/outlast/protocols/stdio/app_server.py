"""`outlast serve --app-server`: many sessions, over JSON-RPC. A thread is a session here."""

import asyncio
import itertools
from collections.abc import Iterator
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StrictBool
from pydantic.alias_generators import to_camel

from outlast.core.codec import Json, dumps
from outlast.core.contract import release
from outlast.core.errors import OutlastError
from outlast.core.host_protocol import rpc
from outlast.core.host_protocol.commands import PermissionMode, Send, SentFile
from outlast.core.host_protocol.rpc import RpcError
from outlast.core.messages import Message
from outlast.core.runs import Run
from outlast.editor.sessions import EditorSessions, HostedSession
from outlast.editor.store import EditorSession
from outlast.protocols.stdio.rpc import RpcServer
from outlast.protocols.stdio.turns import EditorTurn, pieces, turn_of

VERSION = 1
FEATURES = ("thread_turn_item", "structured_approval", "bounded_transport")
MAX_PAGE_BYTES = 48_000
MAX_KEYS = 10_000

Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:/-]*$", max_length=160)]


class Params(BaseModel):
    """The parameters of all JSON-RPC methods. Each method reads only those that it needs."""

    model_config = ConfigDict(alias_generator=to_camel)

    protocol_version: int = VERSION
    minimum_protocol_version: int = VERSION
    features: list[str] | None = None
    idempotency_key: str | None = Field(None, min_length=1, max_length=256)
    thread_id: Id | None = None
    new_thread_id: Id | None = None
    turn_id: Id | None = None
    title: str | None = Field(None, max_length=256)
    permission_mode: PermissionMode | None = None
    input: str | list[dict[str, Json]] = ""
    steer: StrictBool = False
    after_event_seq: int = Field(0, ge=0)
    limit: int = Field(100, ge=1, le=10_000)
    include_archived: bool = False


class AppServer:
    """Handles the JSON-RPC methods for threads and turns."""

    def __init__(self, sessions: EditorSessions, peer: RpcServer) -> None:
        self._sessions, self._peer, self._is_initialized = sessions, peer, False
        self._turns: dict[str, tuple[EditorTurn, HostedSession]] = {}
        self._tasks = asyncio.TaskGroup()
        self._results: dict[tuple[str, str], tuple[Params, Json]] = {}
        self._methods = {
            "initialize": self._initialize,
            "thread/start": self._start,
            "thread/fork": self._fork,
            "thread/archive": self._archive,
            "thread/read": self._read,
            "thread/resume": self._resume,
            "thread/list": self._list,
            "turn/start": self._start_turn,
            "turn/interrupt": self._interrupt,
        }

    async def serve(self) -> None:
        async with self._tasks:
            await self._peer.serve(self._handle)
            for turn, session in list(self._turns.values()):
                session.leave()
                await turn.relay.abandon("stdin-closed")

    async def _handle(self, method: str, given: Json) -> Json:
        if method not in self._methods:
            raise RpcError(rpc.NO_METHOD, f"There is no method {method!r:.100}.")
        if not self._is_initialized and method != "initialize":
            raise RpcError(rpc.NOT_INITIALIZED, "Call initialize first.")
        params = Params.model_validate(given)
        if params.idempotency_key is None:
            return await self._methods[method](params)
        if (key := (method, params.idempotency_key)) not in self._results:
            self._results[key] = params, await self._methods[method](params)
            if len(self._results) > MAX_KEYS:
                del self._results[next(iter(self._results))]
        if self._results[key][0] != params:
            raise RpcError(rpc.CONFLICT, "That idempotencyKey was used for another request.")
        return self._results[key][1]

    async def _initialize(self, params: Params) -> Json:
        if self._is_initialized:
            raise RpcError(rpc.CONFLICT, "The connection is initialized already.")
        if not params.minimum_protocol_version <= VERSION <= params.protocol_version:
            raise RpcError(rpc.PARAMS, f"This server speaks version {VERSION} of the protocol.")
        self._is_initialized = True
        return {
            "server": {"name": "outlast", "version": release()},
            "protocolVersion": VERSION,
            "features": [f for f in FEATURES if params.features is None or f in params.features],
        }

    async def _start(self, params: Params) -> Json:
        session = await self._sessions.start(params.thread_id, params.title)
        session.open(params.permission_mode)
        return await self._updated(await session.record())

    async def _fork(self, params: Params) -> Json:
        source = await self._session(params)
        session = await self._sessions.start(params.new_thread_id, params.title, source)
        session.open(params.permission_mode)
        return await self._updated(await session.record())

    async def _archive(self, params: Params) -> Json:
        if await (session := await self._session(params)).unfinished():
            raise RpcError(rpc.CONFLICT, "The thread has an active turn. Interrupt that first.")
        return await self._updated(await session.change(is_archived=True))

    async def _read(self, params: Params) -> Json:
        session = await self._session(params)
        after, every = params.after_event_seq, [*_events(await session.messages())]
        page = _page(every[after : after + params.limit])
        thread = await self._thread(await session.record())
        return {"thread": thread, "events": page, "hasMore": after + len(page) < len(every)}

    async def _resume(self, params: Params) -> Json:
        session = await self._session(params)
        for run in await session.resume(params.permission_mode):
            self._follow(session, run)
        return await self._read(params)

    async def _list(self, params: Params) -> Json:
        found = await self._sessions.recent(params.include_archived, min(params.limit, 500))
        return {"threads": _page([await self._thread(record) for record in found])}

    async def _start_turn(self, params: Params) -> Json:
        session = await self._session(params)
        if (await session.record()).is_archived:
            raise RpcError(rpc.CONFLICT, "The thread is archived. Resume it first.")
        said = _said(params.input, params.steer)
        run = await session.send(said, key=params.idempotency_key, alone=not params.steer)
        if not run.finished:
            self._follow(session, run)
        return {"turn": turn_of(run)}

    async def _interrupt(self, params: Params) -> Json:
        session, runs = await self._session(params), self._sessions.runtime.runs
        if (run := await runs.get(params.turn_id or "")).session_id != session.id:
            raise RpcError(rpc.NOT_FOUND, "The thread has no such turn.")
        if not run.finished:
            await runs.cancel(run.id)
        return {"turn": turn_of(await runs.get(run.id)), "interrupted": not run.finished}

    def _follow(self, session: HostedSession, run: Run) -> None:
        async def follow() -> None:
            result = await turn.follow()
            await session.mirror()
            del self._turns[run.id]
            if (ended := await self._sessions.runtime.runs.get(run.id)).status != "waiting":
                turn.conclude(ended, result)
                await self._updated(await session.change())

        if run.id not in self._turns:
            self._turns[run.id] = (turn := EditorTurn(self._peer, session, run)), session
            self._tasks.create_task(follow())

    async def _session(self, params: Params) -> HostedSession:
        if params.thread_id is None:
            raise RpcError(rpc.PARAMS, "threadId is missing.")
        return await self._sessions.get(params.thread_id)

    async def _updated(self, record: EditorSession) -> Json:
        self._peer.notify("thread/updated", told := {"thread": await self._thread(record)})
        return told

    async def _thread(self, record: EditorSession) -> Json:
        is_active = await HostedSession(self._sessions, record.session).unfinished()
        thread = {
            "id": record.session,
            "status": "archived" if record.is_archived else "active" if is_active else "idle",
            "title": record.title,
            "parentThreadId": record.forked_from,
            "createdAt": record.created_at,
            "updatedAt": record.updated_at,
            "revision": record.revision,
        }
        return {name: value for name, value in thread.items() if value is not None}


def _said(input: str | list[dict[str, Json]], steer: bool) -> Send:
    texts, images, files = [], [], []
    for part in [{"type": "text", "text": input}] if isinstance(input, str) else input:
        match part:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
            case {"type": "image", "url": str(url)}:
                images.append(url)
            case {"type": "file", "name": str(name), "data": str(data)}:
                files.append(SentFile(name=name, data=data))
            case _:
                kinds = "a text, an image with a url, or a file with a name and data"
                raise OutlastError("request_invalid", f"A part of the input is {kinds}.")
    return Send(text="\n".join(texts), images=images, files=files, steer=steer)


def _events(messages: list[Message]) -> Iterator[Json]:
    """Convert messages to events. A long message becomes several events with the same `itemId`."""
    kinds = {"user": "user_message", "assistant": "assistant_message", "tool": "tool"}
    parts = ((message, piece) for message in messages for piece in pieces(message.text))
    for seq, (message, piece) in enumerate(parts, 1):
        yield {"seq": seq, "itemId": message.id, "kind": kinds[message.role], "content": piece}


def _page(items: list[Json]) -> list[Json]:
    sizes = itertools.accumulate(len(dumps(item)) + 1 for item in items)
    return [item for item, size in zip(items, sizes, strict=True) if size <= MAX_PAGE_BYTES]

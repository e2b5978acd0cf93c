"""`AppServerClient`: many sessions in one child process."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, Self

from outlast.core.codec import Json
from outlast.core.contract import release
from outlast.core.errors import OutlastError, UsageError
from outlast.core.host_protocol.commands import PermissionMode
from outlast.core.host_protocol.rpc import NO_METHOD, OVERLOADED, RpcCall, RpcError, RpcPeer
from outlast.host.child import Child, StrPath, absolute, options, spawn
from outlast.host.session_client import Verdict, answer_of, called, decision_of, log

Object = dict[str, Any]


class AppServerError(RpcError):
    """The server refused a request. `code` is JSON-RPC's number for the cause."""


class AppServerClient:
    """A client for many sessions of one agent, all in one child process.

    It starts the server on first use. In this protocol, a thread is a session and a turn is a run.
    Each request method returns the JSON-RPC result, or raises `AppServerError`. The callbacks may
    be sync or async.

    Args:
        agent: The agent's name. It is needed if the workspace has several agents.
        workspace: The folder with the agent's code. The default is `cwd`.
        cwd: The project folder, in which `project_tools()` work.
        cli_path: The `outlast` command. The default is the Outlast of this Python interpreter.
        env: Extra environment variables for the child process.
        storage_backend: With `jsonl`, each session is also mirrored to a JSON Lines file.
        state_directory: A folder for a separate session database, instead of the workspace's.
        state_path: The file of such a database. Give this or `state_directory`, not both.
        max_pending: The most requests in flight. Any further request is refused at once.
        on_approval: Takes a request, and returns a boolean or an `ApprovalDecision`. Without it,
            every approval is declined.
        on_question: Takes a request, and returns the answer, or None to decline.
        on_notification: Takes the method and the params of each notification.
    """

    def __init__(
        self,
        *,
        agent: str | None = None,
        workspace: StrPath | None = None,
        cwd: StrPath | None = None,
        cli_path: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        storage_backend: Literal["sqlite", "jsonl"] = "sqlite",
        state_directory: StrPath | None = None,
        state_path: StrPath | None = None,
        max_pending: int = 128,
        on_approval: Callable[[Object], Verdict | Awaitable[Verdict]] | None = None,
        on_question: Callable[[Object], Any] | None = None,
        on_notification: Callable[[str, Object], object] | None = None,
    ) -> None:
        if state_directory and state_path:
            raise UsageError("Give state_directory or state_path, not both.")
        self._arguments = options(
            app_server=True,
            name=agent,
            app_server_store=storage_backend,
            app_server_state_dir=absolute(state_directory),
            app_server_state_path=absolute(state_path),
        )
        self._arguments[:0] = ["serve", str(absolute(workspace) or ".")]
        self._cli_path, self._cwd, self._env = cli_path, cwd, dict(env or {})
        self._on_approval, self._on_question = on_approval, on_question
        self._on_notification, self._max_pending = on_notification, max_pending
        self._peer, self._in_flight = RpcPeer(self._send, itertools.count(1)), 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._starting: asyncio.Task[None] | None = None
        self._child: Child | None = None
        self._error: OutlastError | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Stop the server, and wait for it to exit."""
        if self._starting:
            await asyncio.wait([self._starting])
        if self._child:
            await self._child.close()
            await self._reading

    async def thread_start(
        self,
        thread_id: str | None = None,
        *,
        title: str | None = None,
        permission_mode: PermissionMode | None = None,
        idempotency_key: str | None = None,
    ) -> Object:
        """Create a session.

        Args:
            thread_id: The id of the new session. The default is a generated id.
            permission_mode: Which project tools may run without approval.
            idempotency_key: A repeated request with the same key gets the earlier result.
        """
        more = {"permissionMode": permission_mode, "idempotencyKey": idempotency_key}
        return await self._request("thread/start", threadId=thread_id, title=title, **more)

    async def thread_fork(
        self, thread_id: str, *, new_thread_id: str | None = None, title: str | None = None
    ) -> Object:
        """Create a session with a copy of another session's messages, but not its grants."""
        return await self._request(
            "thread/fork", threadId=thread_id, newThreadId=new_thread_id, title=title
        )

    async def thread_archive(self, thread_id: str) -> Object:
        """Archive a session, so that `thread_list` leaves it out by default."""
        return await self._request("thread/archive", threadId=thread_id)

    async def thread_read(self, thread_id: str, *, after: int = 0, limit: int = 100) -> Object:
        """Read a session, and up to `limit` of its events with a `seq` greater than `after`."""
        return await self._request(
            "thread/read", threadId=thread_id, afterEventSeq=after, limit=limit
        )

    async def thread_resume(
        self,
        thread_id: str,
        *,
        permission_mode: PermissionMode | None = None,
        after: int = 0,
        limit: int = 100,
    ) -> Object:
        """Read a session as `thread_read` does, unarchive it, and continue its unfinished run."""
        page = {"afterEventSeq": after, "limit": limit}
        return await self._request(
            "thread/resume", threadId=thread_id, permissionMode=permission_mode, **page
        )

    async def thread_list(self, *, include_archived: bool = False, limit: int = 100) -> Object:
        """List the sessions, the most recently active first."""
        return await self._request("thread/list", includeArchived=include_archived, limit=limit)

    async def turn_start(
        self, thread_id: str, input: str, *, idempotency_key: str | None = None
    ) -> Object:
        """Send a message, and return at once. Progress arrives at `on_notification`.

        Args:
            input: The text of the message.
            idempotency_key: A repeated request with the same key gets the same run.
        """
        return await self._request(
            "turn/start", threadId=thread_id, input=input, idempotencyKey=idempotency_key
        )

    async def turn_interrupt(self, thread_id: str, turn_id: str) -> Object:
        """Cancel a run. The session stays usable."""
        return await self._request("turn/interrupt", threadId=thread_id, turnId=turn_id)

    async def _request(self, method: str, **params: Json) -> Object:
        if self._in_flight >= self._max_pending:
            raise AppServerError(OVERLOADED, f"{self._max_pending} requests are pending already.")
        self._in_flight += 1
        try:
            self._starting = self._starting or asyncio.create_task(self._start())
            await asyncio.shield(self._starting)
            return await self._call(method, {k: v for k, v in params.items() if v is not None})
        finally:
            self._in_flight -= 1

    async def _start(self) -> None:
        self._child = Child(await spawn(self._cli_path, self._arguments, self._cwd, self._env))
        self._reading = asyncio.create_task(self._read(self._child))
        client = {"name": "outlast.host", "version": release()}
        await self._call(
            "initialize", {"protocolVersion": 1, "minimumProtocolVersion": 1, "client": client}
        )

    async def _call(self, method: str, params: Object) -> Object:
        if self._error:
            raise self._error
        try:
            return dict(await self._peer.request(method, params))
        except RpcError as refusal:
            raise AppServerError(refusal.code, refusal.message) from None

    def _send(self, message: Json) -> None:
        assert self._child
        self._child.write_nowait(message)

    async def _read(self, child: Child) -> None:
        try:
            async for message in child.read():
                with contextlib.suppress(RpcError):
                    self._receive(message)
        except OutlastError as error:
            self._error = error
            self._peer.fail_requests(error)
            for task in self._tasks:
                task.cancel()

    def _receive(self, message: Json) -> None:
        # An unreadable line could be the reply to any request.
        if isinstance(message, OutlastError):
            self._peer.fail_requests(message)
        elif call := self._peer.receive(message):
            work = self._notice(call.method, call.params) if call.id is None else self._serve(call)
            self._tasks.add(task := asyncio.create_task(work))
            task.add_done_callback(self._tasks.discard)

    async def _notice(self, method: str, params: Object) -> None:
        try:
            await called(self._on_notification or (lambda *_: None), method, params)
        except Exception:
            log.exception("The listener of notifications failed.")

    async def _serve(self, call: RpcCall) -> None:
        if call.method == "approval/decide":
            decide = self._on_approval or (lambda _: False)
            decision = await decision_of(decide, call.params["request"])
            self._peer.reply(call.id, decision.model_dump(exclude_none=True))
        elif call.method == "question/answer":
            answer = await answer_of(self._on_question or (lambda _: None), call.params["request"])
            self._peer.reply(call.id, {"answer": answer})
        else:
            self._peer.refuse(call.id, RpcError(NO_METHOD, f"No {call.method} here."))

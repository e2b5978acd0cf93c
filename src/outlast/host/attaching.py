"""`attach`: joining a session on a running server, over its HTTP API."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Collection
from typing import Self

from outlast.client.api import AsyncApi, path_segment
from outlast.core.codec import Json
from outlast.core.contract import DEFAULT_PORT
from outlast.core.errors import OutlastError, UsageError
from outlast.core.events import EVENTS, Event, Notice, RunEnded
from outlast.core.host_protocol import commands
from outlast.core.host_protocol.events import Result
from outlast.core.host_protocol.relay import Relay
from outlast.core.runs import Run, Wait
from outlast.host.session_client import OnApproval, OnQuestion, SessionClient

DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
POLL = 0.5
MAX_OUTAGE = 120
"""How many times in a row to try a server that does not answer, `POLL` seconds apart."""


def attach(
    session_id: str,
    *,
    agent: str | None = None,
    url: str | None = None,
    api_key: str | None = None,
    after: str | None = None,
    on_approval: OnApproval | None = None,
    on_question: OnQuestion | None = None,
    on_elicitation: OnQuestion | None = None,
) -> "AttachedSession":
    """Join a session on a running server. Use the result with `async with`.

    Leaving the block does not stop any run, and leaves open requests unanswered.

    Args:
        agent: The agent's name. It is needed if several agents have a session with this id.
        url: The server's URL. The default is `OUTLAST_URL`, or else the default local port.
        api_key: An operator key. The default is `OUTLAST_API_KEY`.
        after: The `trace_id` of the last result that you saw. The events of every later run are
            sent again. Without it, you get the unfinished runs, or else the latest run.
        on_approval: Takes a request, and returns a boolean or an `ApprovalDecision`. Without it,
            call `respond_approval`.
        on_question: Takes a request, and returns the answer. Without it, call `answer_question`.
        on_elicitation: Like `on_question`, for an MCP server's request for input.

    Example:
        ```python
        async with attach("ticket-42", agent="support") as session:
            await session.send("Where is my order?")
            print((await session.next_result()).result)
        ```
    """
    client = AsyncApi(
        url or os.environ.get("OUTLAST_URL") or DEFAULT_URL,
        api_key or os.environ.get("OUTLAST_API_KEY"),
    )
    remote = _RemoteSession(client, session_id, agent)
    return AttachedSession(remote, after, on_approval, on_question, on_elicitation)


class AttachedSession(SessionClient):
    """A session on a running server, as `attach` returns it."""

    def __init__(
        self,
        remote: "_RemoteSession",
        after: str | None,
        on_approval: OnApproval | None,
        on_question: OnQuestion | None,
        on_elicitation: OnQuestion | None,
    ) -> None:
        super().__init__(on_approval, on_question, on_elicitation)
        self.session_id, self._remote, self._after = remote.id, remote, after
        self._relay = Relay(remote, self._receive)
        self._earlier: set[str | None] = set()
        """The runs that had ended before attaching, unless `after` asked for them."""
        self._has_sent = False

    async def __aenter__(self) -> Self:
        runs = await self._remote.find()
        ids = [run.id for run in runs]
        first = next((n for n, run in enumerate(runs) if not run.finished), len(runs) - 1)
        if self._after:
            first = ids.index(self._after) + 1 if self._after in ids else 0
        else:
            self._earlier = {run.id for run in runs if run.finished}
        self._following = asyncio.create_task(self._follow({*ids[:first]}))
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.detach()

    async def next_result(self) -> Result:
        """Wait for the next result. After `send`, skip results from before attaching."""
        while (result := await super().next_result()).trace_id in self._earlier and self._has_sent:
            pass
        return result

    async def detach(self) -> None:
        """Stop following the session. Its runs continue on the server."""
        self._is_closing = True
        self._following.cancel()
        await asyncio.wait([self._following])
        self._end(OutlastError("usage_error", "The session is detached."))

    async def _command(self, command: commands.Command) -> None:
        match command:
            case commands.Send():
                self._has_sent = True
                await self._remote.send(command)
            case commands.Approve():
                await self._relay.decide(command)
            case commands.Answer():
                await self._relay.answer(command)
            case _:
                await self._remote.interrupt()

    async def _follow(self, seen: set[str]) -> None:
        try:
            while True:
                for run in [run for run in await self._remote.runs() if run.id not in seen]:
                    seen.add(run.id)
                    self._receive(await self._relay.follow(run.id))
                await asyncio.sleep(POLL)
        except OutlastError as error:
            self._end(error)


class _RemoteSession:
    """The session operations that `Relay` needs, implemented over the HTTP API."""

    def __init__(self, client: AsyncApi, id: str, agent: str | None) -> None:
        self._client, self.id, self._agent = client, id, agent
        self._grants: set[str] = set()

    async def find(self) -> list[Run]:
        runs = await self.runs(tries=1)
        if not (agents := sorted({run.name for run in runs})):
            raise OutlastError("session_not_found", f"No run is of a session {self.id!r:.200}.")
        if agents[1:]:
            raise UsageError(f"{' and '.join(agents)} each have such a session. Give agent=.")
        self._agent = agents[0]
        return runs

    async def runs(self, tries: int = MAX_OUTAGE) -> list[Run]:
        """Return the session's latest 100 runs, the oldest first."""
        query = {"session_id": self.id, "kind": "agent", "children": "false", "limit": "100"}
        query |= {"name": self._agent} if self._agent else {}
        page = await self._call("GET", "/api/runs", params=query, tries=tries)
        return [Run.model_validate(run) for run in reversed(page["data"])]

    async def send(self, message: commands.Send) -> None:
        if message.images:
            raise UsageError("An attached session takes no images.")
        body = {"session": self.id, "message": message.text}
        body |= message.model_dump(include={"files", "steer"})
        await self._call("POST", f"/api/agents/{self._agent}/runs", body=body)

    async def events(self, run_id: str) -> AsyncIterator[Event]:
        """Yield a run's events. This reconnects at the last event, so a restart loses nothing."""
        path, seq = f"/api/runs/{path_segment(run_id)}", 0
        while True:
            with contextlib.suppress(OutlastError):
                stream = self._client.events(f"{path}/events", after=seq)
                async with contextlib.aclosing(stream):
                    async for event in (e async for data in stream for e in _if_known(data)):
                        seq = event.seq
                        yield event
                        if isinstance(event, RunEnded):
                            return
                        is_block = isinstance(event, Notice) and event.code == "run_blocked"
                        if is_block and await self._is_stuck(path):
                            return
            if await self._is_stuck(path):
                return
            await asyncio.sleep(POLL)

    async def _is_stuck(self, path: str) -> bool:
        run = await self._call("GET", path, tries=MAX_OUTAGE)
        return run["status"] == "blocked" and run["wake_at"] is None

    async def is_open(self, wait: Wait) -> bool:
        found = await self._call("GET", f"/api/waits/{wait.id}", tries=MAX_OUTAGE)
        return bool(found["status"] == "pending")

    async def answer(self, wait: Wait, answer: Json, by: str) -> None:
        await self._call("POST", f"/api/waits/{wait.id}/answer", body=answer)

    async def dismiss(self, wait: Wait) -> None:
        raise OutlastError("answer_invalid", "The question needs an answer, and stays open.")

    async def interrupt(self) -> None:
        for run in [run for run in await self.runs() if not run.finished][:1]:
            await self._call("POST", f"/api/runs/{path_segment(run.id)}/cancel")

    async def grants(self) -> Collection[str]:
        return self._grants

    async def grant(self, digest: str) -> None:
        self._grants.add(digest)

    async def _call(self, method: str, path: str, *, tries: int = 1, **options: Json) -> Json:
        while True:
            try:
                return await self._client.call(method, path, **options)
            except OutlastError as error:
                if not error.transient or not (tries := tries - 1):
                    raise
            await asyncio.sleep(POLL)


def _if_known(data: Json) -> list[Event]:
    """A newer runtime may have types of events that this release does not know."""
    try:
        return EVENTS.validate_python([data])
    except ValueError:
        return []

"""The client's one implementation. Each request is safe to send again."""

import asyncio
import base64
import contextlib
import copy
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from typing import Self, Unpack

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from outlast.client.api import AsyncApi, RequestOptions, path_segment
from outlast.client.retrying import Backoff
from outlast.core.codec import Json, Record
from outlast.core.durations import Duration, seconds_or_none
from outlast.core.errors import OutlastError
from outlast.core.events import EVENTS, Event, RunEnded
from outlast.core.feedback import Rating
from outlast.core.files import File
from outlast.core.messages import Message
from outlast.core.pages import Page
from outlast.core.runs import Priority, Run, RunStatus, Wait

_LONG_POLL = 25


class SessionInfo(Record):
    """A conversation with one agent. In a list of them, `messages` and `state` are empty."""

    agent: str
    id: str
    title: str = ""
    updated_at: datetime
    user: str | None = None
    tenant: str | None = None
    messages: list[Message] = []
    state: dict[str, Json] = {}


class AsyncClient:
    """An async client of an Outlast server. It keeps no connection, so it needs no closing.

    Every method raises `OutlastError`, with the server's code.

    Args:
        url: Where the server is, such as `https://outlast.example.com`.
        key: An API key, or a person's token. `outlast dev` needs none.
        retries: How often a request is sent again if the server is away or busy. The default
            keeps trying for about half a minute.

    Example:
        ```python
        client = AsyncClient("http://127.0.0.1:4242")
        handle = await client.start("refund", {"order_id": "A1", "amount": 5})
        print(await handle.result(timeout="10m"))
        ```
    """

    def __init__(self, url: str, key: str | None = None, *, retries: int = 8) -> None:
        self._url, self._key, self._retries = url, key, retries
        self._api = AsyncApi(url, key)

    def on_behalf_of(
        self, user: str, tenant: str | None = None, *, roles: Sequence[str] = ()
    ) -> Self:
        """Return a client that acts as this person, and reaches only their data."""
        named = {"x-outlast-on-behalf-of": user, "x-outlast-tenant": tenant}
        named["x-outlast-roles"] = ",".join(roles) or None
        headers = {name: value for name, value in named.items() if value is not None}
        other = copy.copy(self)
        other._api = AsyncApi(self._url, self._key, headers=headers)
        return other

    async def start(
        self,
        workflow: str,
        input: object = None,
        *,
        id: str | None = None,
        priority: Priority | None = None,
    ) -> "AsyncHandle":
        """Start a workflow.

        Args:
            input: Its arguments by name, as a dict or a Pydantic model.
            id: The run's id. A second start with the same id and input gives the same run.
        """
        started = await self._call(
            "POST",
            f"workflows/{path_segment(workflow)}/start",
            body=to_jsonable_python(input),
            params={"id": id, "priority": priority},
            headers=_keyed(None) if id is None else {},
        )
        return self.handle(started["run_id"])

    async def send(
        self,
        agent: str,
        message: str,
        *,
        session: str | None = None,
        files: Sequence[File] = (),
        steer: bool = False,
        idempotency_key: str | None = None,
    ) -> "AsyncHandle":
        """Send an agent a message. The handle's result is its answer.

        Args:
            session: The conversation to continue or to begin. Without one, nothing is remembered.
            steer: Give the message to the run that is at work in the session, if there is one.
            idempotency_key: A second message with the same key gives the same run.
        """
        sent = [{"name": f.name, "data": base64.b64encode(f.data).decode()} for f in files]
        body = {"message": message, "session": session, "files": sent, "steer": steer}
        path = f"agents/{path_segment(agent)}/runs"
        started = await self._call("POST", path, body=body, headers=_keyed(idempotency_key))
        return self.handle(started["run_id"])

    def handle(self, run_id: str) -> "AsyncHandle":
        """Return the handle of a run that has been started before."""
        return AsyncHandle(self, run_id)

    async def runs(
        self,
        *,
        name: str | None = None,
        status: RunStatus | None = None,
        session: str | None = None,
        cursor: str | None = None,
    ) -> Page[Run]:
        """Return one page of runs, the newest first."""
        params = {"name": name, "status": status, "session_id": session, "cursor": cursor}
        return Page[Run].model_validate(await self._call("GET", "runs", params=params))

    async def resume_hook(
        self, token: str, value: object = None, *, idempotency_key: str | None = None
    ) -> None:
        """Send a value to a hook. If no run is waiting for it yet, the server keeps it."""
        path, body = f"hooks/{path_segment(token)}/resume", to_jsonable_python(value)
        await self._call("POST", path, body=body, headers=_keyed(idempotency_key))

    async def waits(
        self, *, run_id: str | None = None, topic: str | None = None, cursor: str | None = None
    ) -> Page[Wait]:
        """Return one page of the open waits, the newest first. `run_id` includes its children."""
        params = {"status": "pending", "run_id": run_id, "topic": topic, "cursor": cursor}
        return Page[Wait].model_validate(await self._call("GET", "waits", params=params))

    async def answer(self, wait_id: str, answer: object) -> Wait:
        """Answer a wait of any kind. Raises `wait_closed` if somebody else was first."""
        path, body = f"waits/{path_segment(wait_id)}", to_jsonable_python(answer)

        async def already(error: OutlastError) -> Json:
            wait = await self._call("GET", path) if error.code == "wait_closed" else None
            return wait if wait and _includes(wait["answer"], body) else None

        return Wait.model_validate(await self._call("POST", f"{path}/answer", already, body=body))

    async def approve(
        self, wait_id: str, *, payload: object = None, reason: str | None = None
    ) -> Wait:
        """Approve an approval, with an edited `payload` if one is given."""
        given = {"approved": True, "payload": payload, "reason": reason}
        return await self.answer(wait_id, {k: v for k, v in given.items() if v is not None})

    async def reject(self, wait_id: str, *, reason: str | None = None) -> Wait:
        """Reject an approval."""
        return await self.answer(wait_id, {"approved": False, "reason": reason})

    async def sessions(
        self, *, agent: str | None = None, cursor: str | None = None
    ) -> Page[SessionInfo]:
        """Return one page of sessions, the most recently active first."""
        found = await self._call("GET", "sessions", params={"agent": agent, "cursor": cursor})
        return Page[SessionInfo].model_validate(found)

    async def session(self, agent: str, id: str) -> SessionInfo:
        """Return a session with its messages and its state."""
        return SessionInfo.model_validate(await self._call("GET", _session_path(agent, id)))

    async def delete_session(self, agent: str, id: str) -> None:
        """Delete a session with its files, its state and its runs."""

        async def already(error: OutlastError) -> Json:
            return error.code == "session_not_found"

        await self._call("DELETE", _session_path(agent, id), already)

    async def _call(
        self,
        method: str,
        path: str,
        already: Callable[[OutlastError], Awaitable[Json]] | None = None,
        **options: Unpack[RequestOptions],
    ) -> Json:
        """`already` gives the result if an error only shows that an earlier attempt has arrived."""
        backoff = Backoff(self._retries)
        while True:
            try:
                return await self._api.call(method, f"/api/{path}", **options)
            except OutlastError as error:
                if already and backoff.failures and (result := await already(error)):
                    return result
                await backoff.after(error)


class AsyncHandle:
    """A run on a server. Keep its `id`, from which `client.handle` makes another."""

    def __init__(self, client: AsyncClient, id: str) -> None:
        self.id = id
        self._client, self._path = client, f"runs/{path_segment(id)}"

    async def get(self) -> Run:
        """Return the run as it is now."""
        return Run.model_validate(await self._client._call("GET", self._path))

    async def result(self, timeout: Duration | None = None) -> Json:
        """Wait for the run's output.

        Raises `OutlastError` if the run fails, is blocked or is cancelled. After `timeout` it
        raises `TimeoutError`, and the run goes on.
        """
        async with asyncio.timeout(seconds_or_none(timeout)):
            while True:
                found = await self._client._call("GET", self._path, params={"wait": _LONG_POLL})
                run = Run.model_validate(found)
                if run.finished or (run.status == "blocked" and run.wake_at is None):
                    return run.result()

    async def events(self, after: int = 0) -> AsyncGenerator[Event]:
        """Yield the run's events after a `seq` until it ends. A broken stream is resumed."""
        backoff, is_last_look = Backoff(self._client._retries), False
        while True:
            path, last, began_after = f"/api/{self._path}/events", None, after
            stream = self._client._api.events(path, after=after, follow=not is_last_look)
            try:
                async with contextlib.aclosing(stream):
                    async for given in stream:
                        after, backoff.failures = given["seq"], 0
                        if last := _known(given):
                            yield last
            except OutlastError as error:
                await backoff.after(error)
                if error.code == "runtime_unreachable":  # A quiet stream's breaks must not add up.
                    await self.get()
                    backoff.failures = 1
                continue
            if isinstance(last, RunEnded) or (is_last_look and after == began_after):
                return
            if not (is_last_look := (await self.get()).finished):
                await asyncio.sleep(0.5)  # The server is stopping.

    async def cancel(self) -> Run:
        """Ask the run and its children to stop. Their workflow code may clean up first."""
        return Run.model_validate(await self._client._call("POST", f"{self._path}/cancel"))

    async def waits(self) -> list[Wait]:
        """Return the latest open waits of the run and its children."""
        return (await self._client.waits(run_id=self.id)).data

    async def give_feedback(self, rating: Rating, comment: str | None = None) -> Run:
        """Say whether the run was good. This replaces the same person's earlier feedback."""
        body = {"rating": rating, "comment": comment}
        return Run(**await self._client._call("POST", f"{self._path}/feedback", body=body))


def _keyed(key: str | None) -> Mapping[str, str]:
    return {"idempotency-key": key or str(uuid.uuid4())}


def _session_path(agent: str, id: str) -> str:
    return f"sessions/{path_segment(agent)}/{path_segment(id)}"


def _includes(stored: Json, sent: Json) -> bool:
    """The server fills in what an answer leaves out."""
    if isinstance(stored, dict) and isinstance(sent, dict):
        return all(v is None or _includes(stored.get(k), v) for k, v in sent.items())
    return bool(stored == sent)


def _known(event: Json) -> Event | None:
    """A newer server may send a type that this client lacks."""
    try:
        return EVENTS.validate_python([event])[0]
    except ValidationError as error:
        if error.errors()[0]["type"] != "union_tag_invalid":
            raise
        return None

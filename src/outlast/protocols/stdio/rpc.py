"""Serving JSON-RPC over stdio. Requests are handled in order, and errors get JSON-RPC codes."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Callable

from pydantic import ValidationError

from outlast.core.codec import Json
from outlast.core.error_codes import CATALOGUE
from outlast.core.errors import OutlastError, explain
from outlast.core.host_protocol.rpc import (
    CONFLICT,
    INTERNAL,
    NOT_FOUND,
    OVERLOADED,
    PARAMS,
    PARSE,
    RpcCall,
    RpcError,
    RpcPeer,
)
from outlast.protocols.stdio.pipes import Pipes

_BY_STATUS = {400: PARAMS, 404: NOT_FOUND, 409: CONFLICT, 413: PARAMS, 422: PARAMS, 429: OVERLOADED}

Handler = Callable[[str, Json], Awaitable[Json]]


class RpcServer(RpcPeer):
    def __init__(self, pipes: Pipes, capacity: int) -> None:
        """At most `capacity` requests may wait for their turn."""
        super().__init__(pipes.write, (f"server-{n}" for n in itertools.count(1)))
        self._pipes, self._capacity = pipes, capacity
        self._requests: asyncio.Queue[RpcCall | None] = asyncio.Queue()

    async def ask(self, method: str, params: Json) -> Json:
        """Send a request. Return the client's result, or None if the client returns an error."""
        with contextlib.suppress(RpcError):
            return await self.request(method, params)
        return None

    async def serve(self, handle: Handler) -> None:
        """Serve until stdin is closed and every request has been answered."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._work(handle))
            async for message in self._pipes.read():
                try:
                    self._queue(message)
                except RpcError as error:
                    self.refuse(message.get("id") if isinstance(message, dict) else None, error)
            self._requests.put_nowait(None)

    def _queue(self, message: Json) -> None:
        if isinstance(message, OutlastError):
            raise RpcError(PARSE, message.message)
        if (call := self.receive(message)) and call.id is not None:
            if self._requests.qsize() >= self._capacity:
                raise RpcError(OVERLOADED, "Too many requests are waiting.")
            self._requests.put_nowait(call)

    async def _work(self, handle: Handler) -> None:
        while call := await self._requests.get():
            try:
                self.reply(call.id, await handle(call.method, call.params))
            except RpcError as error:
                self.refuse(call.id, error)
            except ValidationError as error:
                self.refuse(call.id, RpcError(PARAMS, explain(error)))
            except OutlastError as error:
                code = _BY_STATUS.get(CATALOGUE[error.code].status, INTERNAL)
                self.refuse(call.id, RpcError(code, error.message), data={"code": error.code})
            except Exception:
                logging.getLogger("outlast").exception("The request %r failed.", call.id)
                self.refuse(call.id, RpcError(INTERNAL, "The server failed. Its stderr says why."))

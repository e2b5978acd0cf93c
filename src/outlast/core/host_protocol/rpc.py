"""One end of a JSON-RPC 2.0 connection. The caller reads and writes the lines: no I/O is here."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from outlast.core.codec import Json

PARSE, INVALID, NO_METHOD, PARAMS, INTERNAL = -32700, -32600, -32601, -32602, -32603
OVERLOADED, NOT_INITIALIZED, NOT_FOUND, CONFLICT = -32001, -32002, -32004, -32009

RequestId = str | int


class RpcError(Exception):
    """A request was refused. `code` is JSON-RPC's number for the cause."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message


@dataclass(frozen=True)
class RpcCall:
    """A request from the other end or, without an id, a notification."""

    id: RequestId | None
    method: str
    params: Json


class RpcPeer:
    def __init__(self, send: Callable[[Json], None], ids: Iterator[RequestId]) -> None:
        self._write, self._ids = send, ids
        self._replies: dict[RequestId, asyncio.Future[Json]] = {}

    async def request(self, method: str, params: Json) -> Json:
        """Send a request and return its result. Raises RpcError if the other end refuses."""
        id = next(self._ids)
        self._replies[id] = reply = asyncio.get_running_loop().create_future()
        try:
            self._send(id=id, method=method, params=params)
            return await reply
        finally:
            del self._replies[id]

    def notify(self, method: str, params: Json) -> None:
        self._send(method=method, params=params)

    def reply(self, id: RequestId | None, result: Json) -> None:
        self._send(id=id, result=result)

    def refuse(self, id: object, error: RpcError, **more: Json) -> None:
        known = id if isinstance(id, RequestId) else "unknown"  # A null id stops some clients.
        self._send(id=known, error={"code": error.code, "message": error.message[:2_000], **more})

    def receive(self, message: Json) -> RpcCall | None:
        """Return a call, or hand a reply to its request. Raises RpcError for anything else."""
        match message:
            case {"jsonrpc": "2.0", "method": str(method)} if "id" not in message:
                return RpcCall(None, method, message.get("params") or {})
            case {"jsonrpc": "2.0", "id": str() | int() as id, "method": str(method)}:
                return RpcCall(id, method, message.get("params") or {})
            case {"jsonrpc": "2.0", "id": str() | int() as id} if "method" not in message:
                if (reply := self._replies.get(id)) and not reply.done():
                    _settle(reply, message)
                return None
        raise RpcError(INVALID, "The line is no JSON-RPC 2.0 message.")

    def fail_requests(self, error: Exception) -> None:
        """End every request that is waiting for its reply."""
        for reply in self._replies.values():
            if not reply.done():
                reply.set_exception(error)

    def _send(self, **fields: Json) -> None:
        self._write({"jsonrpc": "2.0", **fields})


def _settle(reply: "asyncio.Future[Json]", message: dict[str, Json]) -> None:
    match message.get("error"):
        case {"code": int(code), "message": str(text)}:
            reply.set_exception(RpcError(code, text))
        case _:
            reply.set_result(message.get("result"))

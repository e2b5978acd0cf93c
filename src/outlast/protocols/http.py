"""JSON bodies and server-sent events, for every route."""

import asyncio
import contextlib
import math
from collections.abc import AsyncGenerator, Awaitable, Mapping
from typing import TypeVar

from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Scope

from outlast.core.codec import MAX_VALUE_BYTES, Json, depth_of, dumps_strict, loads
from outlast.core.credentials import Credential
from outlast.core.error_codes import CATALOGUE
from outlast.core.errors import OutlastError
from outlast.core.unknown_keys import explain_with_hints
from outlast.runtime.runtime import Runtime
from outlast.services.environment import Environment

M = TypeVar("M", bound=BaseModel)

T = TypeVar("T")

KEEP_ALIVE = 10.0
MAX_CONTAINERS = 1_000_000


class JsonResponse(Response):
    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return dumps_strict(content).encode()


def route(scope: Scope) -> str:
    """The path within this app, wherever it is mounted."""
    return str(scope["path"]).removeprefix(scope.get("root_path", ""))


def environment_of(request: Request) -> Environment:
    runtime: Runtime = request.app.state.runtime
    return runtime.platform.environment


def credential_of(request: Request) -> Credential:
    credential: Credential = request.state.credential
    return credential


def failure(
    error: OutlastError, body: object, headers: Mapping[str, str] | None = None
) -> Response:
    response = JsonResponse(body, CATALOGUE[error.code].status, headers)
    if error.retry_after is not None:
        response.headers["retry-after"] = str(math.ceil(error.retry_after))
    if error.code == "unauthorized":
        response.headers["www-authenticate"] = "Bearer"
    return response


async def json_body(request: Request, *, if_empty: Json = None, is_value: bool = False) -> Json:
    """Parse the body. `is_value` says that it is stored as one value, such as a run's input.

    The limits are checked on the bytes, because parsing stalls every other request.
    """
    raw = await request.body()
    if is_value and len(raw) > MAX_VALUE_BYTES:
        raise OutlastError(
            "value_too_large",
            f"The request's body is over {MAX_VALUE_BYTES // 2**20} MiB. Store it, and pass its "
            "key.",
        )
    if len(raw) > MAX_CONTAINERS and raw.count(b"[") + raw.count(b"{") > MAX_CONTAINERS:
        problem = f"The request's body has over {MAX_CONTAINERS:,} arrays and objects."
        raise OutlastError("value_too_large", problem)
    try:
        body = loads(raw) if raw.strip() else if_empty
    except RecursionError:
        raise OutlastError("value_too_large", "The request's body nests too deeply.") from None
    except ValueError as error:
        raise OutlastError("request_invalid", f"The request's body is not JSON: {error}.") from None
    if depth_of(body) > (limit := environment_of(request).max_depth):
        raise OutlastError(
            "value_too_large", f"The request's body nests deeper than {limit} levels."
        )
    return body


async def parsed_body(request: Request, model: type[M]) -> M:
    body = await json_body(request)
    return parsed({} if body is None else body, model)


def parsed(body: Json, model: type[M]) -> M:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        problem = f"The request is invalid: {explain_with_hints(error, model)}"
        raise OutlastError("request_invalid", problem) from None


def frame(data: object, *, event: str | None = None, id: int | None = None) -> bytes:
    """Encode one server-sent event. Data that is not a string is sent as JSON."""
    text = data if isinstance(data, str) else dumps_strict(data)
    return format_sse_event(data_str=text, event=event, id=None if id is None else str(id))


def event_stream(
    frames: AsyncGenerator[bytes], headers: Mapping[str, str] | None = None
) -> Response:
    unbuffered = {"cache-control": "no-cache", "x-accel-buffering": "no", **(headers or {})}
    return EventSourceResponse(_kept_alive(frames), headers=unbuffered)


async def _kept_alive(frames: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    queue: asyncio.Queue[bytes | None] = asyncio.Queue(maxsize=100)

    async def pump() -> None:
        async with contextlib.aclosing(frames):
            async for text in frames:
                await queue.put(text)
        await queue.put(None)

    pumping = asyncio.create_task(pump())
    try:
        while True:
            try:
                async with asyncio.timeout(KEEP_ALIVE):
                    batch = [await queue.get()]
            except TimeoutError:
                if pumping.done():
                    pumping.result()
                batch = [KEEPALIVE_COMMENT]
            batch += [queue.get_nowait() for _ in range(queue.qsize())]  # Send all in one write.
            yield b"".join(filter(None, batch))
            if batch[-1] is None:
                return
    finally:
        pumping.cancel()


async def unless_disconnected(request: Request, work: Awaitable[T]) -> T:
    """Await work for a client whose request has been read, but give up if the client hangs up."""

    async def hang_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, waiting = asyncio.ensure_future(work), asyncio.create_task(hang_up())
    try:
        await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiting.cancel()
        working.cancel()
    if not working.done():
        raise ClientDisconnect
    return working.result()

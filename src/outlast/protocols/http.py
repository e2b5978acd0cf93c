"""JSON bodies and server-sent events, for every route."""

import asyncio
import contextlib
import math
from collections.abc import AsyncGenerator, Mapping
from typing import TypeVar

from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event
from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from outlast.core.callers import Credential
from outlast.core.codec import Json, depth_of, dumps_strict, loads
from outlast.core.error_codes import CATALOGUE
from outlast.core.errors import OutlastError, explain
from outlast.runtime.runtime import Runtime
from outlast.services.environment import Environment

M = TypeVar("M", bound=BaseModel)

KEEP_ALIVE = 10.0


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


def caller_of(request: Request) -> Credential:
    caller: Credential = request.state.caller
    return caller


def failure(
    error: OutlastError, body: object, headers: Mapping[str, str] | None = None
) -> Response:
    response = JsonResponse(body, CATALOGUE[error.code].status, headers)
    if error.retry_after is not None:
        response.headers["retry-after"] = str(math.ceil(error.retry_after))
    if error.code == "unauthorized":
        response.headers["www-authenticate"] = "Bearer"
    return response


async def json_body(request: Request, *, if_empty: Json = None) -> Json:
    raw = await request.body()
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
        raise OutlastError("request_invalid", f"The request is invalid: {explain(error)}") from None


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

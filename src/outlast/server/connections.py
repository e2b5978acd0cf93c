"""The operator API for connections, and the broker's proxy."""

import base64
from typing import Any

import httpx2
from fastapi import APIRouter, Request, Response
from pydantic import Field

from outlast.connect.broker import Broker
from outlast.connect.grants import PROXY, Grant
from outlast.connect.validation import NewConnection
from outlast.core.connections import ConnectionInfo, Operation
from outlast.core.pages import Page
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Strict, takes

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]
_INERT = {"content-security-policy": "sandbox", "x-content-type-options": "nosniff"}


class OperationCall(Strict):
    operation: str
    arguments: dict[str, Any] = {}
    url: str | None = None
    """A further page of a read, under the connection's base URL."""
    idempotency_key: str | None = Field(None, pattern=r"^[!-~]{1,255}$")


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(tags=["connections"])
    _add_operator(routes, runtime)

    async def broker() -> Broker:
        await runtime.platform.enter("connect.broker")
        return runtime.platform.resource(Broker)

    @routes.post("/api/connections/{id}/call", openapi_extra=takes(OperationCall))
    async def call(id: str, request: Request) -> Response:
        """Call an operation. `result` is the provider's JSON or text, or base64 if `is_base64`."""
        asked = await parsed_body(request, OperationCall)
        reply = await (await broker()).call(
            id, asked.operation, asked.arguments, asked.idempotency_key, asked.url
        )
        is_base64 = isinstance(reply.body, bytes)
        shown = base64.b64encode(reply.body).decode() if is_base64 else reply.body
        about = {"headers": reply.headers, "next_url": reply.next_url}
        return JsonResponse({"result": shown, "is_base64": is_base64, **about})

    @routes.post("/api/connections/{id}/grant", response_model=Grant)
    async def grant(id: str) -> Response:
        return JsonResponse(await (await broker()).grant(id))

    @routes.api_route(PROXY + "/{id}", methods=_METHODS, include_in_schema=False)
    @routes.api_route(PROXY + "/{id}/{path:path}", methods=_METHODS, include_in_schema=False)
    async def proxy(id: str, request: Request) -> Response:
        token = request.headers.get("authorization", "").partition(" ")[2]
        installed = await (await broker()).admit(id, token)
        query = request.scope["query_string"]
        target = request.scope["raw_path"] + (b"?" + query if query else b"")
        url = httpx2.URL(runtime.platform.links.base_url).copy_with(raw_path=target)
        asked = httpx2.Request(
            request.method, url, headers=request.headers.raw, content=await request.body()
        )
        answer = await runtime.platform.resource(Broker).forward(installed, asked)
        headers = {
            k: v for k, v in answer.headers.items() if k not in ("date", "server") and v.isascii()
        }
        return Response(answer.content, answer.status_code, headers | _INERT)

    return routes


def _add_operator(routes: APIRouter, runtime: Runtime) -> None:
    one = "/api/connections/{id}"

    @routes.get("/api/connections", response_model=Page[ConnectionInfo])
    async def list_connections() -> Response:
        return JsonResponse(Page(data=await runtime.connections.list()))

    @routes.put(one, response_model=ConnectionInfo, openapi_extra=takes(NewConnection))
    async def add_connection(id: str, request: Request) -> Response:
        new = await parsed_body(request, NewConnection)
        return JsonResponse(await runtime.connections.add(id, **dict(new)))

    @routes.get(one, response_model=ConnectionInfo)
    async def get_connection(id: str) -> Response:
        return JsonResponse(await runtime.connections.get(id))

    @routes.get(f"{one}/operations", response_model=Page[Operation])
    async def list_operations(id: str) -> Response:
        return JsonResponse(Page(data=[*(await runtime.connections.operations(id)).values()]))

    @routes.post(f"{one}/test")
    async def test_connection(id: str) -> dict[str, str]:
        return {"message": await runtime.connections.test(id)}

    @routes.delete(one, status_code=204)
    async def remove_connection(id: str) -> None:
        await runtime.connections.remove(id)

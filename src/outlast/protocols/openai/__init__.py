"""The OpenAI protocol: an agent is a model, and a chat completion or a response is a run."""

from fastapi import APIRouter, Request, Response

from outlast.core.codec import Json
from outlast.protocols.chat import (
    Exchange,
    chat_body,
    chat_request,
    listed_agents,
    require_agent,
)
from outlast.protocols.http import JsonResponse
from outlast.protocols.openai import responses
from outlast.protocols.openai.request import CompletionRequest
from outlast.protocols.openai.response import chunks, completion, error_response
from outlast.runtime.runtime import Runtime

__all__ = ["PREFIX", "error_response", "router"]

PREFIX = "/openai/v1"


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix=PREFIX, include_in_schema=False)

    @routes.get("/models")
    async def list_models(request: Request) -> Response:
        return JsonResponse(
            {"object": "list", "data": list(map(_model, listed_agents(runtime, request)))}
        )

    @routes.get("/models/{name}")
    async def get_model(name: str, request: Request) -> Response:
        return JsonResponse(_model(require_agent(runtime, request, name)))

    @routes.post("/chat/completions")
    async def complete(request: Request) -> Response:
        body = await chat_body(request, CompletionRequest)
        chat = chat_request(request, body.model, body.conversation(), body.asks())
        exchange = await Exchange.begin(runtime, request, chat, body.bounds, live=bool(body.stream))
        if body.stream:
            return exchange.streamed(chunks(exchange, with_usage=body.wants_usage))
        return await exchange.whole(completion, error_response)

    responses.add_routes(routes, runtime)
    return routes


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "outlast"}

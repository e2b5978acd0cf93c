"""The Anthropic protocol: an agent is a model, and a message is a run."""

import functools

from fastapi import APIRouter, Request, Response

from outlast.chat import side_requests
from outlast.core.codec import Json
from outlast.protocols.anthropic.request import MessagesRequest
from outlast.protocols.anthropic.response import error_response, events, message
from outlast.protocols.chat import (
    Exchange,
    chat_body,
    chat_request,
    listed_agents,
    require_agent,
)
from outlast.protocols.http import JsonResponse
from outlast.runtime.runtime import Runtime

__all__ = ["PREFIX", "error_response", "router"]

PREFIX = "/anthropic/v1"


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix=PREFIX, include_in_schema=False)

    @routes.get("/models")
    async def list_models(request: Request) -> Response:
        names = listed_agents(runtime, request)
        ends = {"first_id": names[0] if names else None, "last_id": names[-1] if names else None}
        return JsonResponse({"data": list(map(_model, names)), "has_more": False, **ends})

    @routes.get("/models/{name}")
    async def get_model(name: str, request: Request) -> Response:
        return JsonResponse(_model(require_agent(runtime, request, name)))

    @routes.post("/messages")
    async def create_message(request: Request) -> Response:
        body = await chat_body(request, MessagesRequest)
        chat = chat_request(request, body.model, body.conversation(), body.asks())
        exchange = await Exchange.begin(runtime, request, chat, body.bounds, live=bool(body.stream))
        if body.stream:
            return exchange.streamed(events(exchange, thinking=body.wants_thinking))
        spelled = functools.partial(message, thinking=body.wants_thinking)
        return await exchange.whole(spelled, error_response)

    @routes.post("/messages/count_tokens")
    async def count_tokens(request: Request) -> Response:
        body = await chat_body(request, MessagesRequest)
        program = runtime.chat.program(require_agent(runtime, request, body.model))
        chat = chat_request(request, body.model, body.conversation(), body.asks())
        return JsonResponse({"input_tokens": await side_requests.count_tokens(program, chat)})

    return routes


def _model(name: str) -> Json:
    shared = {"type": "model", "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"}
    return {"id": name, "display_name": name, **shared}

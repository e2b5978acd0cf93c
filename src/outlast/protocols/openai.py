"""The OpenAI wire: an agent is a model, and a chat completion is a run."""

from collections.abc import AsyncGenerator
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, BeforeValidator, Field, StrictBool

from outlast.agents.program import MAX_MESSAGES
from outlast.core.catalogue import CATALOGUE
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.messages import Message, Tokens, ToolCall
from outlast.core.runs import Run
from outlast.protocols.http import JsonResponse, event_stream, frame, parsed_body
from outlast.runtime.chat import ChatRequest, Ending, Piece
from outlast.runtime.runtime import Runtime

PREFIX = "/openai/v1"
MAX_HOLD = 3_600

_FINISH = {"length": "length", "filtered": "content_filter"}


def _flattened(content: Json) -> Json:
    if not isinstance(content, list):
        return "" if content is None else content
    texts = []
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind not in ("text", "refusal") or not isinstance(part.get(kind), str):
            raise ValueError(f"only parts of the type 'text' are understood, not {kind!r:.50}")
        texts.append(part[kind])
    return "\n".join(texts)


class _Function(BaseModel):
    name: str
    arguments: str = ""


class _ToolCall(BaseModel):
    id: str
    function: _Function


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_flattened)] = ""
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None


class _StreamOptions(BaseModel):
    include_usage: StrictBool | None = None


class _Body(BaseModel):
    model: str
    messages: list[_Message] = Field(min_length=1, max_length=MAX_MESSAGES)
    stream: StrictBool | None = None
    stream_options: _StreamOptions | None = None


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix=PREFIX, include_in_schema=False)

    def models() -> dict[str, Json]:
        shared = {"object": "model", "created": 0, "owned_by": "outlast"}
        return {agent.name: {"id": agent.name, **shared} for agent in runtime.manifest().agents}

    def unknown(name: str) -> OutlastError:
        known = ", ".join(models()) or "none"
        return OutlastError("agent_not_found", f"There is no agent {name[:200]!r}. Known: {known}.")

    @routes.get("/models")
    async def list_models() -> Response:
        return JsonResponse({"object": "list", "data": list(models().values())})

    @routes.get("/models/{name}")
    async def get_model(name: str) -> Response:
        if name not in models():
            raise unknown(name)
        return JsonResponse(models()[name])

    @routes.post("/chat/completions")
    async def complete(request: Request) -> Response:
        body, hold = await parsed_body(request, _Body), _hold(request)
        try:
            run = await runtime.chat.send(_chat_request(request, body))
        except OutlastError as error:
            raise (unknown(body.model) if error.code == "agent_not_found" else error) from None
        headers = {"x-outlast-run": run.id}
        reply = runtime.chat.reply(run.id, live=bool(body.stream), hold=hold)
        if body.stream:
            with_usage = bool(body.stream_options and body.stream_options.include_usage)
            return event_stream(_chunks(run, reply, with_usage), headers)
        try:
            return JsonResponse(await _completion(run, reply), headers=headers)
        except OutlastError as error:
            response = error_response(error)
            response.headers.update({**headers, "x-should-retry": "false"})
            return response

    return routes


def error_response(error: OutlastError) -> Response:
    headers = {} if error.transient else {"x-should-retry": "false"}
    return JsonResponse(_error(error), CATALOGUE[error.code].status, headers)


def _error(error: OutlastError) -> Json:
    kind = "server_error" if CATALOGUE[error.code].status >= 500 else "invalid_request_error"
    return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}


def _chat_request(request: Request, body: _Body) -> ChatRequest:
    header = request.headers.get
    system = [m.content for m in body.messages if m.role in ("system", "developer")]
    messages = [
        Message(
            role=m.role,
            content=m.content,
            tool_calls=[ToolCall(id=c.id, **c.function.model_dump()) for c in m.tool_calls or []],
            tool_call_id=m.tool_call_id,
        )
        for m in body.messages
        if m.role == "user" or m.role == "assistant" or m.role == "tool"
    ]
    return ChatRequest(
        agent=body.model,
        messages=messages,
        system="\n\n".join(system),
        session=header("x-outlast-session") or header("x-openwebui-chat-id") or None,
        idempotency_key=header("idempotency-key") or None,
        is_retry=header("x-stainless-retry-count", "0") != "0",
    )


def _hold(request: Request) -> float:
    given = request.headers.get("x-outlast-hold", "0")
    try:
        if 0 <= (hold := float(given)) <= MAX_HOLD:
            return hold
    except ValueError:
        pass
    problem = f"x-outlast-hold must be from 0 to {MAX_HOLD} seconds, not {given[:50]!r}."
    raise OutlastError("request_invalid", problem)


async def _completion(run: Run, reply: AsyncGenerator[Piece | Ending]) -> Json:
    *pieces, ending = [part async for part in reply]
    assert isinstance(ending, Ending)
    text = "".join(piece.text for piece in pieces if isinstance(piece, Piece))
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": text, "refusal": None},
        "logprobs": None,
        "finish_reason": _FINISH.get(ending.completion, "stop"),
    }
    return _envelope(run, "chat.completion", [choice]) | {"usage": _usage(ending.tokens)}


async def _chunks(
    run: Run, reply: AsyncGenerator[Piece | Ending], with_usage: bool
) -> AsyncGenerator[str]:
    def chunk(delta: Json, finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return frame(_envelope(run, "chat.completion.chunk", [choice]))

    yield chunk({"role": "assistant", "content": ""})
    try:
        async for part in reply:
            if isinstance(part, Piece):
                yield chunk({"reasoning_content" if part.is_reasoning else "content": part.text})
                continue
            yield chunk({}, _FINISH.get(part.completion, "stop"))
            if with_usage:
                usage = {"usage": _usage(part.tokens)}
                yield frame(_envelope(run, "chat.completion.chunk", []) | usage)
    except OutlastError as error:
        yield frame(_error(error))
    else:
        yield frame("[DONE]")


def _envelope(run: Run, kind: str, choices: list[Json]) -> dict[str, Json]:
    return {
        "id": f"chatcmpl-{run.id}",
        "object": kind,
        "created": int(run.created_at.timestamp()),
        "model": run.name,
        "choices": choices,
    }


def _usage(tokens: Tokens) -> Json:
    return {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
    }

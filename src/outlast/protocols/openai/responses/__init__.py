"""OpenAI's Responses API: a response is a run's reply, from the start or from an answer."""

import asyncio
import contextlib
import dataclasses
import functools

from fastapi import APIRouter, Request, Response

from outlast.agents.records import AgentInput
from outlast.chat import replies
from outlast.chat.admission import AcceptedRun, ChatRequest
from outlast.core.errors import OutlastError
from outlast.core.runs import Run
from outlast.protocols.chat import Exchange, chat_body, chat_request
from outlast.protocols.http import JsonResponse, credential_of
from outlast.protocols.openai.response import error_response
from outlast.protocols.openai.responses.ids import ResponseId
from outlast.protocols.openai.responses.request import ResponseRequest
from outlast.protocols.openai.responses.response import ResponseWriter
from outlast.protocols.text_bounds import TextBounds
from outlast.runtime.runtime import Runtime

CANCELLING = 5.0
"""For how many seconds a request to cancel waits for its run to end."""


def add_routes(routes: APIRouter, runtime: Runtime) -> None:
    @routes.post("/responses")
    async def create(request: Request) -> Response:
        body = await chat_body(request, ResponseRequest)
        chat, is_background = await _chat_request(runtime, request, body), bool(body.background)
        # A stream that can be resumed must be the same each time, so it has only whole turns.
        live, hold = bool(body.stream) and not is_background, _hold(is_background)
        bounds = TextBounds(None if is_background else body.max_output_tokens, ())
        exchange = await Exchange.begin(runtime, request, chat, bounds, live=live, hold=hold)
        echoed = body.model_dump(include={"metadata", "previous_response_id", "max_output_tokens"})
        writer = ResponseWriter(exchange, chat.asks, is_background=is_background, **echoed)
        if body.stream:
            return exchange.streamed(writer.frames())
        if is_background:
            return JsonResponse(writer.response("queued"), headers=exchange.headers)
        return await exchange.whole(writer.whole, error_response)

    @routes.get("/responses/{id}")
    async def retrieve(
        id: str, request: Request, stream: bool = False, starting_after: int = -1
    ) -> Response:
        named = ResponseId.parse(id)
        if not stream:
            return await _as_it_is(runtime, request, named)
        if not named.is_background:
            raise OutlastError("request_invalid", "Only a background response streams again.")
        exchange, writer = _again(runtime, request, named, await _own(runtime, request, named))
        return exchange.streamed(writer.frames(starting_after))

    @routes.post("/responses/{id}/cancel")
    async def cancel(id: str, request: Request) -> Response:
        run = await _own(runtime, request, named := ResponseId.parse(id))
        credential_of(request).require_may_cancel(run)
        if not run.finished:
            await runtime.runs.cancel(run.id)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(CANCELLING):
                    await runtime.runs._stopped(run.id)
        return await _as_it_is(runtime, request, named)


def _hold(is_background: bool) -> float:
    return replies.FOR_EVER if is_background else 0


async def _own(runtime: Runtime, request: Request, id: ResponseId) -> Run:
    run = await runtime.authenticator.own_run(credential_of(request), id.run_id)
    if run.kind != "agent" or run.parent_id:
        raise OutlastError("run_not_found", f"There is no response {id.spelled()}.")
    return await runtime.runs.get(run.id)


async def _chat_request(runtime: Runtime, request: Request, body: ResponseRequest) -> ChatRequest:
    chat = chat_request(request, body.model, body.messages(), body.asks())
    if body.conversation:
        chat = dataclasses.replace(chat, session=chat.credential.session_id(body.conversation))
    for run_id in {item.run_id for item in body.input} - {None}:
        found = await runtime.authenticator.own_run(chat.credential, run_id or "")
        _require_of_agent(found, body.model)
    if body.previous_response_id is None:
        return chat
    run = await _own(runtime, request, named := ResponseId.parse(body.previous_response_id))
    _require_of_agent(run, body.model)
    if chat.session not in (None, run.session_id):
        raise OutlastError("request_invalid", "The previous response is of another session.")
    inherited = AgentInput.model_validate(run.input).system * chat.credential.trust.system_text
    asks = chat.asks.model_copy(update={"system": chat.asks.system or inherited})
    return dataclasses.replace(
        chat, previous=run.id, previous_after=named.after, session=run.session_id, asks=asks
    )


def _require_of_agent(run: Run, agent: str) -> None:
    if (run.kind, run.name) != ("agent", agent):
        problem = f"An earlier response is that of '{run.name}', so '{agent}' cannot go on from it."
        raise OutlastError("request_invalid", problem)


def _again(
    runtime: Runtime, request: Request, id: ResponseId, run: Run
) -> tuple[Exchange, ResponseWriter]:
    accepted, hold = AcceptedRun(run, id.after), _hold(id.is_background)
    parts = replies.reply(runtime.engine, accepted, credential_of(request), live=False, hold=hold)
    exchange, asks = Exchange.of(runtime, request, accepted, parts), AgentInput(**run.input)
    return exchange, ResponseWriter(exchange, asks, is_background=id.is_background)


async def _as_it_is(runtime: Runtime, request: Request, id: ResponseId) -> Response:
    await _own(runtime, request, id)
    credential, hold = credential_of(request), _hold(id.is_background)
    is_over = functools.partial(replies.is_over, credential=credential, hold=hold)
    has_reply = await runtime.chat.has_reply(id.run_id, is_over)
    exchange, writer = _again(runtime, request, id, run := await runtime.runs.get(id.run_id))

    def failed(error: OutlastError) -> Response:
        if run.status == "cancelled":
            return JsonResponse(writer.response("cancelled"))
        shown = {"code": error.code, "message": error.message}
        is_final = run.status == "failed"
        return (
            JsonResponse(writer.response("failed", error=shown))
            if is_final
            else error_response(error)
        )

    if has_reply and run.status != "blocked":  # A deploy mends a blocked run.
        return await exchange.whole(writer.whole, failed)
    status = "in_progress" if run.started_at else "queued"
    return JsonResponse(writer.response(status), headers=exchange.headers)

"""The UI message stream of Vercel's AI SDK: a chat is a session, and `useChat` is its client."""

from fastapi import APIRouter, Request, Response

from outlast.chat.admission import AcceptedRun
from outlast.chat.session_view import SessionView
from outlast.protocols.ai_sdk.parts import ui_messages
from outlast.protocols.ai_sdk.request import REPLY, ChatBody
from outlast.protocols.ai_sdk.response import Reply
from outlast.protocols.chat import RUN_HEADER, chat_body, require_agent
from outlast.protocols.http import JsonResponse, credential_of, event_stream
from outlast.runtime.runtime import Runtime

PREFIX = "/ai-sdk/v1"


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix=f"{PREFIX}/agents", include_in_schema=False)

    def session_of(request: Request, name: str, chat: str) -> SessionView:
        credential, agent = credential_of(request), require_agent(runtime, request, name)
        return SessionView(runtime.engine, agent, credential.session_id(chat), credential)

    @routes.post("/{name}")
    async def send(name: str, request: Request) -> Response:
        body = await chat_body(request, ChatBody)
        session = session_of(request, name, body.id)
        chat = body.chat_request(session)
        await _decide(session, body)
        return _streamed(_reply_to(body, session, await runtime.chat.send(chat)))

    @routes.get("/{name}/{chat:path}/stream")
    async def resume(name: str, chat: str, request: Request) -> Response:
        """The reply that is under way, from its beginning."""
        session = session_of(request, name, chat)
        if not (under_way := (await session.runs_under_way())[:1]):
            return Response(status_code=204)
        stored, added = await session.with_inputs_of(under_way)
        before = [message for message in stored if message.id not in added]
        at = max((n for n, message in enumerate(before) if message.role == "user"), default=-1)
        id = REPLY + (before[at].shown_id if at >= 0 else "first")
        return _streamed(Reply(session, under_way[0], id, earlier=before[at + 1 :]))

    @routes.get("/{name}/{chat:path}/messages")
    async def messages(name: str, chat: str, request: Request) -> Response:
        session = session_of(request, name, chat)
        unfinished = [run for run in await session.runs_under_way() if not run.finished]
        return JsonResponse(ui_messages((await session.with_inputs_of(unfinished))[0]))

    return routes


async def _decide(session: SessionView, body: ChatBody) -> None:
    """A wait that has closed since keeps its answer."""
    given = {part.approval.id: part.approval for part in body.decided if part.approval}
    pending = [wait for wait in await session.waits() if wait.id in given] if given else []
    for wait in pending:
        await session.require_may_answer(wait)
    for wait, approval in ((wait, given[wait.id]) for wait in pending):
        names = ("approved", "reason") if wait.kind == "approval" else ("confirmed", "feedback")
        await session.answer(wait, {names[0]: approval.approved, names[1]: approval.reason})


def _reply_to(body: ChatBody, session: SessionView, accepted: AcceptedRun) -> Reply:
    last, run = body.messages[-1], accepted.run
    if last.role != "assistant":
        return Reply(session, run, REPLY + last.id, 0 if accepted.is_reattached else accepted.after)
    seq = last.noted("seq")
    after = seq if last.noted("runId") == run.id and isinstance(seq, int) else 0
    decided = [part for part in body.decided if part in last.parts]
    return Reply(session, run, last.id, after, is_continued=True, decided=decided)


def _streamed(reply: Reply) -> Response:
    headers = {RUN_HEADER: reply.run.id, "x-vercel-ai-ui-message-stream": "v1"}
    return event_stream(reply.frames(), headers)

"""The AG-UI protocol: a thread is a session, and an interrupt is a wait."""

from fastapi import APIRouter, Request, Response

from outlast.chat.session_view import SessionView
from outlast.core.errors import OutlastError
from outlast.protocols.chat import RUN_HEADER, chat_body, require_agent
from outlast.protocols.http import credential_of, event_stream
from outlast.protocols.http import parsed_body as parsed_body
from outlast.runtime.runtime import Runtime

PREFIX = "/agui/v1"


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix=PREFIX, include_in_schema=False)

    @routes.post("/agents/{name}")
    async def run_agent(name: str, request: Request) -> Response:
        # Import on first use, because the protocol's models are slow to build.
        from outlast.protocols.agui import interrupts, response
        from outlast.protocols.agui.request import RunInput, chat_request

        require_agent(runtime, request, name)
        given = await chat_body(request, RunInput)
        credential = credential_of(request)
        thread = SessionView(
            runtime.engine, name, credential.session_id(given.thread_id), credential
        )
        chat = chat_request(thread, given)
        await interrupts.resume(thread, given.resume or [])
        try:
            accepted = await runtime.chat.send(chat)
        except OutlastError as error:
            if error.code != "run_not_found":
                raise
            return event_stream(response.only_snapshots(thread, given))
        return event_stream(response.frames(thread, given, accepted), {RUN_HEADER: accepted.run.id})

    return routes

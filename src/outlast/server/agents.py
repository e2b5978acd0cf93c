"""The operator API for handlers: sending a message, and reading facts and analytics."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import AwareDatetime

from outlast.core.facts import Fact
from outlast.core.messages import Input
from outlast.core.pages import Page
from outlast.protocols.chatting import require_agent
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.runtime.chat import ChatRequest
from outlast.runtime.runtime import Runtime
from outlast.runtime.sessions import Imported
from outlast.server.bodies import Calling, Strict, served, takes
from outlast.server.runs import Accepted, accepted
from outlast.store.analytics import EventKind, Interval, Tally
from outlast.store.paging import PAGE


class NewMessage(Strict):
    session: str | None = None
    message: str | Input


class TallyQuery(Strict):
    by: str | None = None
    sum: str | None = None
    interval: Interval | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    agent: str | None = None


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["agents"])

    @routes.post(
        "/agents/{name}/runs",
        status_code=202,
        response_model=Accepted,
        openapi_extra=takes(NewMessage),
    )
    async def send_message(
        name: str,
        request: Request,
        caller: Calling,
        idempotency_key: Annotated[str | None, Header()] = None,
    ) -> Response:
        agent, new = require_agent(runtime, request, name), await parsed_body(request, NewMessage)
        said = Input(text=new.message) if isinstance(new.message, str) else new.message
        asked = ChatRequest(
            agent=agent,
            messages=[said.message],
            caller=caller,
            session=None if new.session is None else caller.prefix + new.session,
            idempotency_key=idempotency_key,
        )
        return accepted((await runtime.chat.send(asked)).run)

    @routes.get("/agents/{name}/facts", response_model=Page[Fact])
    async def list_facts(
        name: str,
        session: str,
        cursor: Annotated[int, Query(ge=0, lt=2**30)] = 0,
        limit: int = PAGE,
    ) -> Response:
        return JsonResponse(await runtime.sessions.facts(name, session, cursor=cursor, limit=limit))

    @routes.get("/agents/{name}/export", responses={200: {"content": {"application/jsonl": {}}}})
    async def export_session(name: str, session: str) -> Response:
        """A session's messages, facts and state."""
        return Response(
            await runtime.sessions.export(name, session), media_type="application/jsonl"
        )

    @routes.post("/imports", status_code=201, response_model=Imported)
    async def import_session(
        request: Request, agent: str | None = None, to: str | None = None
    ) -> Response:
        """The body is an export. By default it keeps its agent and its name."""
        return JsonResponse(
            await runtime.sessions.import_(await request.body(), agent=agent, to=to), 201
        )

    @routes.get("/analytics", response_model=Page[EventKind])
    async def list_events() -> Response:
        return served(await runtime.client.analytics.list_events())

    @routes.get("/analytics/{name}", response_model=Page[Tally])
    async def query_events(name: str, query: Annotated[TallyQuery, Query()]) -> Response:
        return served(await runtime.client.analytics.query(name, **dict(query)))

    return routes

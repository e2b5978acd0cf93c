"""The operator API: sessions."""

from fastapi import APIRouter, Request, Response

from outlast.core.runs import Page
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.runtime.runtime import Runtime
from outlast.runtime.sessions import Conversation
from outlast.server.bodies import Strict, takes
from outlast.store.paging import PAGE
from outlast.store.sessions import Session


class SessionFork(Strict):
    at: str | None = None
    """The last message to copy. By default the latest."""
    to: str | None = None
    """The new session's name."""


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api/sessions", tags=["sessions"])

    @routes.get("", response_model=Page[Session])
    async def list_sessions(
        agent: str | None = None, cursor: str | None = None, limit: int = PAGE
    ) -> Response:
        """Sessions, the most recently active first."""
        return JsonResponse(await runtime.sessions.list(agent=agent, cursor=cursor, limit=limit))

    @routes.get("/{agent}/{id:path}", response_model=Conversation)
    async def get_session(agent: str, id: str, at: str | None = None) -> Response:
        """Its state and its current branch, or the branch that ends in the message `at`."""
        return JsonResponse(await runtime.sessions.get(agent, id, at=at))

    @routes.post(
        "/{agent}/{id:path}/fork",
        status_code=201,
        response_model=Session,
        openapi_extra=takes(SessionFork),
    )
    async def fork_session(agent: str, id: str, request: Request) -> Response:
        """Copy a branch, the files and the state to a new session."""
        options = dict(await parsed_body(request, SessionFork))
        return JsonResponse(await runtime.sessions.fork(agent, id, **options), 201)

    @routes.delete("/{agent}/{id:path}", response_model=Session)
    async def delete_session(agent: str, id: str) -> Response:
        """Delete it with its files, its state and its runs."""
        return JsonResponse(await runtime.sessions.delete(agent, id))

    return routes

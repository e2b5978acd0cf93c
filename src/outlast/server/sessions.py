"""The operator API: sessions."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import StrictBool

from outlast.core.credentials import Credential
from outlast.core.errors import OutlastError
from outlast.core.facts import Fact
from outlast.core.ids import new_id
from outlast.core.pages import Page
from outlast.db.paging import PAGE
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Calling, Strict, takes
from outlast.server.objects import downloaded
from outlast.services.objects.store import StoredObject
from outlast.sessions.exchanges import Exchange
from outlast.sessions.operations import Imported, SessionDetail
from outlast.sessions.store import Session


class SessionFork(Strict):
    at: str | None = None
    """The last message to copy. By default the latest."""
    to: str | None = None
    """The new session's name."""
    skip_changed_files: StrictBool = False
    """Skip the files that were overwritten after `at`, instead of refusing the fork."""


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["sessions"])

    @routes.get("/sessions", response_model=Page[Session])
    async def list_sessions(
        credential: Calling,
        agent: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Response:
        """Sessions, the most recently active first."""
        person = credential.caller
        page = await runtime.sessions.list(
            agent=agent,
            agents=credential.agents if person else None,
            user=user or (person.user if person else None),
            tenant=tenant,
            prefix=credential.prefix,
            cursor=cursor,
            limit=limit,
        )
        return JsonResponse(
            page.model_copy(update={"data": [_for(credential, s) for s in page.data]})
        )

    @routes.get("/sessions/{agent}/{id:path}", response_model=SessionDetail)
    async def get_session(
        credential: Calling, agent: str, id: str, at: str | None = None
    ) -> Response:
        """Return a session's state and current branch, or the branch that ends at message `at`."""
        found = await runtime.sessions.get(agent, _stored(credential, agent, id), at=at)
        messages = [*map(credential.reading, found.messages)]
        exchanges = [
            each if credential.staff else _without_details(each) for each in found.exchanges
        ]
        shown = found.model_copy(update={"messages": messages, "exchanges": exchanges})
        return JsonResponse(_for(credential, shown))

    @routes.post(
        "/sessions/{agent}/{id:path}/fork",
        status_code=201,
        response_model=Session,
        openapi_extra=takes(SessionFork),
    )
    async def fork_session(credential: Calling, agent: str, id: str, request: Request) -> Response:
        """Copy a branch, the files and the state to a new session."""
        asked = await parsed_body(request, SessionFork)
        to = credential.session_id(asked.to or new_id("chat"))
        forked = await runtime.sessions.fork(
            agent,
            _stored(credential, agent, id),
            at=asked.at,
            to=to,
            skip_changed_files=asked.skip_changed_files,
        )
        return JsonResponse(_for(credential, forked), 201)

    @routes.delete("/sessions/{agent}/{id:path}", response_model=Session)
    async def delete_session(credential: Calling, agent: str, id: str) -> Response:
        """Delete a session with its files, its state and its runs."""
        return JsonResponse(
            _for(credential, await runtime.sessions.delete(agent, _stored(credential, agent, id)))
        )

    # A session's name may end in anything, so the next routes take it in the query.
    @routes.get("/agents/{name}/facts", response_model=Page[Fact])
    async def list_facts(
        name: str,
        session: str,
        cursor: Annotated[int, Query(ge=0, lt=2**30)] = 0,
        limit: int = PAGE,
    ) -> Response:
        return JsonResponse(await runtime.sessions.facts(name, session, cursor=cursor, limit=limit))

    @routes.get("/agents/{name}/files", response_model=Page[StoredObject])
    async def list_files(credential: Calling, name: str, session: str) -> Response:
        """A session's files. Each `key` is a path."""
        asked = _stored(credential, name, session), credential.trust.raw_results
        return JsonResponse(Page(data=[*await runtime.sessions._files(name, *asked)]))

    @routes.get("/agents/{name}/files/{path:path}")
    async def get_file(credential: Calling, name: str, path: str, session: str) -> Response:
        asked = _stored(credential, name, session), path, credential.trust.raw_results
        return downloaded(await runtime.sessions._open_file(name, *asked))

    @routes.get("/agents/{name}/export", responses={200: {"content": {"application/jsonl": {}}}})
    async def export_session(name: str, session: str) -> Response:
        """A session's messages, facts and state."""
        return Response(
            await runtime.sessions.export(name, session), media_type="application/jsonl"
        )

    @routes.post("/sessions/import", status_code=201, response_model=Imported)
    async def import_session(
        request: Request, agent: str | None = None, to: str | None = None
    ) -> Response:
        """Import the exported session in the request body. By default it keeps agent and name."""
        return JsonResponse(
            await runtime.sessions.import_(await request.body(), agent=agent, to=to), 201
        )

    return routes


def _stored(credential: Credential, agent: str, name: str) -> str:
    """A person reaches only the agents that they may use, also in sessions that are theirs."""
    if credential.caller and agent not in (credential.agents or ()):
        raise OutlastError("agent_not_found", f"There is no agent {agent!r:.200}.")
    return credential.prefix + name


def _without_details(exchange: Exchange) -> Exchange:
    return exchange.model_copy(update={"error": exchange.error and exchange.error.for_client})


def _for(credential: Credential, session: Session) -> Session:
    return session.model_copy(update={"id": session.id.removeprefix(credential.prefix)})

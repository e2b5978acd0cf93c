"""The search box: an id leads straight to its page, and other words to a list."""

from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import RedirectResponse

from outlast.core.errors import OutlastError
from outlast.studio.menu import GROUPS
from outlast.studio.request_context import RequestContext, Visiting
from outlast.studio.routing import section

SHOWN = 10

routes = section()


@routes.get("/search")
async def search(visit: Visiting, q: Annotated[str, Query(max_length=200)] = "") -> Response:
    runtime, text = visit.runtime, q.strip()
    if not text:
        return RedirectResponse(visit.url("runs"), 303)
    if run_id := await _run_named(visit, text):
        return RedirectResponse(visit.url("runs", run_id), 303)
    found = (await runtime.sessions.list(search=text, limit=SHOWN)).data
    sessions = [session for session in found if session.agent in visit.agents]
    if len(sessions) == 1 and sessions[0].id == text:
        chat = visit.url("playground", "agents", sessions[0].agent, session=text)
        return RedirectResponse(chat, 303)
    places = [
        *(("Page", page, visit.url(page)) for pages in GROUPS.values() for page in pages),
        *(("Agent", name, visit.url("agents", name)) for name in visit.agents),
        *(("Workflow", name, visit.url("runs", name=name)) for name in visit.workflows),
    ]
    return await visit.page(
        "search.html",
        q=text,
        places=[place for place in places if text.casefold() in place[1].casefold()],
        sessions=sessions,
        runs=await runtime.runs.list(search=text, internal=False, limit=SHOWN),
    )


async def _run_named(visit: RequestContext, id: str) -> str | None:
    try:
        if id.startswith("wait_"):
            return (await visit.runtime.waits.get(id)).run_id
        return (await visit.runtime.runs.get(id)).id
    except OutlastError as error:
        if error.code not in ("run_not_found", "wait_not_found"):
            raise
        return None

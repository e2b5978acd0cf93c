"""The first page: what needs a person, what has run, and where clients connect."""

from datetime import timedelta

from fastapi import Response

from outlast.core.runs import FOR_PEOPLE
from outlast.studio.request_context import Visiting, section

DAYS = 14
SHOWN = 5

routes = section()


@routes.get("/")
async def overview(visit: Visiting) -> Response:
    runtime, when = visit.runtime, visit.when
    since = when.now - timedelta(days=DAYS)
    return await visit.page(
        "overview.html",
        waits=await runtime.waits.list(status="pending", kinds=FOR_PEOPLE, limit=SHOWN),
        blocked=await runtime.runs.list(status="blocked", internal=False, limit=SHOWN),
        failed=await runtime.runs.list(
            status="failed", since=since, children=False, internal=False, limit=SHOWN
        ),
        has_worker=await runtime.monitor.has_worker(),
        days=[] if visit.is_refresh else await runtime.daily_usage(DAYS, when.zone),
        base=str(visit.request.base_url.replace(path=visit.url())),
    )

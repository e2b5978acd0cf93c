"""The first page: what needs a person, what is failing or slow, and what it costs."""

from fastapi import Response

from outlast.models.daily_usage import bounds, by_program
from outlast.studio.request_context import Visiting
from outlast.studio.routing import section

DAYS = 14
SHOWN = 4

routes = section()


@routes.get("/")
@routes.get("/overview")
async def overview(visit: Visiting) -> Response:
    runtime, zone = visit.runtime, visit.when.zone
    days, programs = [], []
    if not visit.is_refresh:  # These read every run of two weeks, so a page asks only once.
        days = await runtime.daily_usage(DAYS, zone)
        since, internal = bounds(days[0].date, zone)[0], runtime.workspace.internal
        programs = await runtime.platform.store.read(by_program, since, internal)
    return await visit.page(
        "overview.html",
        items=await runtime.inbox.list(limit=SHOWN),
        has_worker=await runtime.monitor.has_worker(),
        delays=await runtime.monitor.delays(),
        days=days,
        programs=programs,
        base=str(visit.request.base_url.replace(path=visit.url(), query="")),
    )

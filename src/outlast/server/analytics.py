"""The operator API: analytics events."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime

from outlast.core.pages import Page
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Strict, served
from outlast.services.analytics.store import AnalyticsRow, EventKind, Interval


class TallyQuery(Strict):
    """The query parameters that filter, group and sum analytics events."""

    by: str | None = None
    sum: str | None = None
    interval: Interval | None = None
    timezone: str = "UTC"
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    agent: str | None = None


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["analytics"])

    @routes.get("/analytics", response_model=Page[EventKind])
    async def list_events() -> Response:
        return served(await runtime.client.analytics.list_events())

    @routes.get("/analytics/{name}", response_model=Page[AnalyticsRow])
    async def query_events(name: str, query: Annotated[TallyQuery, Query()]) -> Response:
        return served(await runtime.client.analytics.query(name, **dict(query)))

    return routes

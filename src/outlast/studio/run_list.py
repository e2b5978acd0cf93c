"""The list of runs."""

from datetime import date, timedelta
from typing import Annotated, Literal, get_args

from fastapi import Query, Response
from pydantic import BaseModel, Field

from outlast.core.feedback import Rating
from outlast.core.runs import RunOrder, RunStatus
from outlast.models.daily_usage import bounds
from outlast.studio.request_context import Visiting
from outlast.studio.routing import section

routes = section()


class Filters(BaseModel):
    search: str = ""
    status: RunStatus | Literal["", "retrying"] = ""
    name: str = ""
    user: str = ""
    tenant: str = ""
    days: Literal["", "1", "7", "14", "30"] = ""
    """Today and the days before it, in the workspace's time zone."""
    day: Annotated[date, Field(gt=date(1970, 1, 1), lt=date(9999, 1, 1))] | None = None
    level: Literal["", "top", "all"] = ""
    """By default children are listed only among blocked and failed runs, which may hide there."""
    feedback: Rating | Literal[""] = ""
    order: RunOrder = "newest"
    cursor: str | None = None


@routes.get("/runs")
async def list_runs(visit: Visiting, filters: Annotated[Filters, Query()]) -> Response:
    zone, is_trouble = (
        visit.when.zone,
        filters.status in ("failed", "blocked") and not filters.level,
    )
    since, until = bounds(filters.day, zone) if filters.day else (None, None)
    if filters.days and not since:
        today = visit.when.now.astimezone(zone).date()
        since = bounds(today - timedelta(days=int(filters.days) - 1), zone)[0]
    page = await visit.runtime.runs.list(
        search=filters.search,
        status=filters.status or None,
        name=filters.name or None,
        user=filters.user or None,
        tenant=filters.tenant or None,
        feedback=filters.feedback or None,
        since=since,
        until=until,
        children=is_trouble or filters.level == "all",
        internal=is_trouble,
        order=filters.order,
        cursor=filters.cursor,
    )
    return await visit.page(
        "runs.html",
        page=page,
        filters=filters,
        is_filtered=filters != Filters(level=filters.level),
        statuses=[*get_args(RunStatus), "retrying"],
    )

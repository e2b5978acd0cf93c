"""The events that code emits: counts and sums, by day and by a field."""

from datetime import timedelta
from typing import Annotated

from fastapi import Query, Response

from outlast.models.daily_usage import bounds
from outlast.studio.request_context import Visiting
from outlast.studio.routing import section

routes = section()


@routes.get("/analytics")
async def show(
    visit: Visiting,
    event: str = "",
    by: str = "",
    sum: str = "",
    days: Annotated[int, Query(ge=1, le=366)] = 30,
) -> Response:
    analytics, zone = visit.runtime.client.analytics, visit.when.zone
    kinds = {kind.name: kind for kind in (await analytics.list_events()).unwrap()}
    name = event if event in kinds else next(iter(kinds), "")
    today = visit.when.now.astimezone(zone).date()
    dates = [today - timedelta(days=n) for n in reversed(range(days))]
    first = bounds(dates[0], zone)[0]
    daily = await analytics.query(name, sum=sum, since=first, interval="day", timezone=str(zone))
    totals = {r.at.date(): (r.sum or 0) if sum else r.count for r in daily.unwrap() if r.at}
    return await visit.page(
        "analytics.html",
        kinds=kinds,
        name=name,
        by=by,
        summed=sum,
        days=days,
        totals=[(date, totals.get(date, 0)) for date in dates],
        groups=(await analytics.query(name, by=by, sum=sum, since=first)).unwrap() if by else [],
    )

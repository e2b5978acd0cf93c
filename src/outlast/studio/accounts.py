"""Usage, and the page of a person or a tenant."""

from datetime import timedelta
from typing import Literal

from fastapi import Response
from pydantic import ValidationError

from outlast.core.budgets import Allowance, Limits, Period
from outlast.core.callers import Partition
from outlast.core.errors import OutlastError, explain, faults_in
from outlast.models.daily_usage import bounds
from outlast.models.metering import Dimension
from outlast.studio.request_context import Visiting
from outlast.studio.routing import section

routes = section()

SHOWN = 10
MAX_ROWS = 500


@routes.get("/usage")
async def usage(
    visit: Visiting,
    by: Dimension = "tenant",
    days: Literal["", "1", "7", "30", "90"] = "30",
    tenant: str = "",
    user: str = "",
) -> Response:
    zone, today = visit.when.zone, visit.when.now.astimezone(visit.when.zone).date()
    since = bounds(today - timedelta(days=int(days) - 1), zone)[0] if days else None
    rows = await visit.runtime.users.usage(
        by, tenant=tenant or None, user=user or None, since=since
    )
    filters = {"by": by, "days": days, "tenant": tenant, "user": user}
    return await visit.page("usage.html", rows=rows, most=MAX_ROWS, **filters)


@routes.get("/accounts")
async def account(
    visit: Visiting, tenant: str = "", user: str = "", cursor: str | None = None
) -> Response:
    runtime = visit.runtime
    if (whom := Partition.of(tenant or None, user or None)) is None:
        recent = await runtime.users.usage("user", since=visit.when.now - timedelta(days=30))
        return await visit.page("accounts.html", people=[r for r in recent if r.key][:MAX_ROWS])
    holdings = await runtime.users.holdings(whom.user, tenant=whom.tenant)
    runs = await runtime.runs.list(user=whom.user, tenant=whom.tenant, children=False, limit=SHOWN)
    sessions = await runtime.sessions.list(user=whom.user, tenant=whom.tenant, limit=SHOWN)
    used = await runtime.users.usage("user", user=whom.user, tenant=whom.tenant)
    notes = user and await runtime.users.memories(user, tenant=whom.tenant, cursor=cursor)
    return await visit.page(
        "account.html",
        tenant=whom.tenant,
        user=whom.user,
        holdings={name: count for name, count in holdings if count},
        # A filter with no tenant also finds the people of that id who have one.
        runs=[run for run in runs.data if run.tenant == whom.tenant],
        sessions=[session for session in sessions.data if session.tenant == whom.tenant],
        used=[row for row in used if row.tenant == whom.tenant],
        notes=notes,
        budgets=await runtime.users.limits(whom.user, tenant=whom.tenant),
    )


@routes.post("/accounts/limit")
async def set_limit(visit: Visiting, tenant: str = "", user: str = "") -> Response:
    form = await visit.form()
    given = {name: form[name] for name in Allowance.model_fields if form.get(name, "").strip()}
    try:
        limits = Limits(**dict(Allowance.model_validate(given))) if given else None
    except ValidationError as error:
        raise OutlastError(
            "request_invalid", explain(error), faults=dict(faults_in(error))
        ) from None
    per: Period = "month" if form.get("per") == "month" else "day"
    await visit.runtime.users.set_limits(
        user or None, tenant=tenant or None, per=per, limits=limits
    )
    return visit.done("Saved.")


@routes.post("/accounts/forget")
async def forget(visit: Visiting, user: str, id: str, tenant: str = "") -> Response:
    await visit.runtime.users.forget(user, id, tenant=tenant or None)
    return visit.done("Forgotten.")


@routes.post("/accounts/erase")
async def erase(visit: Visiting, tenant: str = "", user: str = "") -> Response:
    whom = Partition(tenant or None, user or None)
    visit.confirm(f"Cancel the runs of {whom}, and delete all their data? This cannot be undone.")
    run = await visit.runtime.users.start_erasing(whom.user, tenant=whom.tenant)
    return visit.done("The erasure has begun.", to=visit.url("runs", run.id))

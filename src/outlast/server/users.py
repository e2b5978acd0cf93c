"""The operator API: usage, people's memory, and exporting and erasing a person or a tenant."""

import asyncio
import contextlib
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime, BaseModel

from outlast.core.budgets import Allowance, Limits, Period
from outlast.core.callers import Partition
from outlast.core.credentials import Credential
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.db.paging import PAGE
from outlast.memory.store import Note
from outlast.models.metering import Dimension, UsageRow
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Calling, Strict, Whose, takes
from outlast.users.operations import BudgetUse, Erasure

PATIENCE = 90
"""Seconds for which a request waits for an erasure to end."""

_LINES: dict[int | str, dict[str, Any]] = {200: {"content": {"application/jsonl": {}}}}


class UsageFilters(BaseModel):
    by: Dimension = "tenant"
    tenant: str | None = None
    user: str | None = None
    agent: str | None = None
    model: str | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None


class TenantErasure(Strict):
    """A misspelt parameter is refused, or a dry run would be a real one."""

    dry_run: bool = False


class UserErasure(TenantErasure):
    tenant: str | None = None


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["users"])
    _add_memory(routes, runtime)
    _add_erasing(routes, runtime)

    @routes.get("/usage", response_model=Page[UsageRow])
    async def usage(filters: Annotated[UsageFilters, Query()]) -> Response:
        """The tokens and the cost of model calls, added up."""
        return JsonResponse(Page(data=await runtime.users.usage(**dict(filters))))

    @routes.get("/limits", response_model=Page[BudgetUse])
    async def list_limits(tenant: str | None = None, user: str | None = None) -> Response:
        """The budgets that a person or a tenant spends from now."""
        return JsonResponse(Page(data=await runtime.users.limits(user, tenant=tenant)))

    @routes.put("/limits/{per}", response_model=Page[BudgetUse], openapi_extra=takes(Allowance))
    async def set_limits(
        per: Period, request: Request, tenant: str | None = None, user: str | None = None
    ) -> Response:
        """Give a person or a tenant a budget of their own. With neither field there is no limit."""
        limits = Limits(**dict(await parsed_body(request, Allowance)))
        found = await runtime.users.set_limits(user, tenant=tenant, per=per, limits=limits)
        return JsonResponse(Page(data=found))

    @routes.delete("/limits/{per}", response_model=Page[BudgetUse])
    async def unset_limits(
        per: Period, tenant: str | None = None, user: str | None = None
    ) -> Response:
        """Go back to the budget in `outlast.toml`."""
        found = await runtime.users.set_limits(user, tenant=tenant, per=per, limits=None)
        return JsonResponse(Page(data=found))

    def exported(user: str | None, tenant: str | None) -> Response:
        lines = runtime.users.export(user, tenant=tenant)
        saved_as = {"content-disposition": 'attachment; filename="export.jsonl"'}
        return StreamingResponse(lines, media_type="application/jsonl", headers=saved_as)

    @routes.get("/users/{user:path}/export", responses=_LINES)
    async def export_user(user: str, tenant: str | None = None) -> Response:
        """All that is held of a person, as JSON lines."""
        return exported(user, tenant)

    @routes.get("/tenants/{tenant:path}/export", responses=_LINES)
    async def export_tenant(tenant: str) -> Response:
        return exported(None, tenant)

    return routes


def _add_erasing(routes: APIRouter, runtime: Runtime) -> None:
    async def erased(user: str | None, tenant: str | None, dry_run: bool) -> Response:
        if dry_run:
            holdings = await runtime.users.holdings(user, tenant=tenant)
            return JsonResponse(Erasure(**dict(holdings), status="dry run"))
        run = await runtime.users.start_erasing(user, tenant=tenant)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                return JsonResponse(await runtime.users.erasure(run.id))
        return JsonResponse(Erasure(status="running", run_id=run.id), 202)

    @routes.delete("/users/{user:path}", response_model=Erasure)
    async def erase_user(user: str, asked: Annotated[UserErasure, Query()]) -> Response:
        """Erase a person. If that takes long, the answer is 202, and the run in it goes on."""
        return await erased(user, asked.tenant, asked.dry_run)

    @routes.delete("/tenants/{tenant:path}", response_model=Erasure)
    async def erase_tenant(tenant: str, asked: Annotated[TenantErasure, Query()]) -> Response:
        """Erase a tenant, with all its people."""
        return await erased(None, tenant, asked.dry_run)


def _add_memory(routes: APIRouter, runtime: Runtime) -> None:
    @routes.get("/memories", response_model=Page[Note])
    async def list_memories(
        credential: Calling, whose: Whose, cursor: str | None = None, limit: int = PAGE
    ) -> Response:
        """What agents remember about a person, the newest first. Staff name the person."""
        user, tenant = _person(credential, whose)
        agents = credential.agents if credential.caller else None
        return JsonResponse(
            await runtime.users.memories(
                user, tenant=tenant, agents=agents, cursor=cursor, limit=limit
            )
        )

    @routes.delete("/memories/{id}", response_model=Note)
    async def forget(id: str, credential: Calling, whose: Whose) -> Response:
        user, tenant = _person(credential, whose)
        agents = credential.agents if credential.caller else None
        return JsonResponse(await runtime.users.forget(user, id, tenant=tenant, agents=agents))


def _person(credential: Credential, named: Partition | None) -> tuple[str, str | None]:
    if credential.caller and named not in (None, credential.partition):
        raise OutlastError("forbidden", "Only staff may name another person.")
    if (person := credential.partition or named) is None or person.user is None:
        raise OutlastError(
            "request_invalid", "Name the person with user, and tenant if they have one."
        )
    return person.user, person.tenant

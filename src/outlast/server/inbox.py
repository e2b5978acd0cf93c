"""The operator API: what needs a person."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from outlast.core.inbox import InboxItem, InboxKind
from outlast.core.pages import Page
from outlast.db.paging import PAGE
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Strict, takes


class InboxFilters(BaseModel):
    kind: list[InboxKind] = []
    name: str | None = None
    cursor: str | None = None
    limit: int = PAGE


class Dismissal(Strict):
    name: str | None = None
    """Only the runs of this agent or workflow."""


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["inbox"])

    @routes.get("/inbox", response_model=Page[InboxItem])
    async def list_inbox(filters: Annotated[InboxFilters, Query()]) -> Response:
        """Open waits, unknown outcomes, and blocked and failed runs, the newest first."""
        others = filters.model_dump(exclude={"kind"})
        return JsonResponse(await runtime.inbox.list(kinds=filters.kind, **others))

    @routes.post("/runs/{run_id}/dismiss", status_code=204)
    async def dismiss_run(run_id: str, request: Request) -> None:
        """Take a failed run out of the inbox."""
        await parsed_body(request, Strict)
        await runtime.inbox.dismiss(run_id)

    @routes.post("/inbox/dismiss", openapi_extra=takes(Dismissal))
    async def dismiss_runs(request: Request) -> dict[str, int]:
        """Take all failed runs out of the inbox."""
        name = (await parsed_body(request, Dismissal)).name
        return {"runs": await runtime.inbox.dismiss_all(name=name)}

    return routes

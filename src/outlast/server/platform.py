"""The operator API: the contract, models, requests for approval, and the author's migrations."""

from typing import Annotated

from fastapi import APIRouter, Header, Request, Response

from outlast.core.codec import Json
from outlast.core.contract import Contract
from outlast.core.pages import Page
from outlast.db.paging import PAGE
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Strict, served, takes
from outlast.services.app_database.migrations import Migrations, MigrationStatus
from outlast.services.approvals.approval import Approval
from outlast.services.environment import Seconds


class NewApproval(Strict):
    topic: str = "approval"
    title: str | None = None
    payload: Json = None
    timeout: Seconds | None = None
    on_decide: str | None = None


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["platform"])
    _add_approvals(routes, runtime)

    async def migrations() -> Migrations:
        await runtime.platform.enter("database.direct")
        return Migrations(runtime.workspace.root, runtime.platform.environment)

    @routes.get("/contract", response_model=Contract)
    async def contract() -> Response:
        """The protocol's version, and what this runtime serves."""
        return JsonResponse(runtime.platform.contract())

    @routes.get("/ai/models")
    async def provider_models() -> Response:
        """List the configured provider's models."""
        return served(await runtime.client.ai.models.list())

    @routes.get("/database", response_model=MigrationStatus)
    async def migration_status() -> Response:
        return JsonResponse(await (await migrations()).status())

    @routes.post("/database/upgrade")
    async def upgrade_database() -> dict[str, list[str]]:
        """Apply the pending migrations of your own tables. A SQLite file is copied first."""
        await (own := await migrations()).copy_sqlite()
        return {"applied": await own.upgrade()}

    return routes


def _add_approvals(routes: APIRouter, runtime: Runtime) -> None:
    @routes.post(
        "/approvals", status_code=201, response_model=Approval, openapi_extra=takes(NewApproval)
    )
    async def request_approval(
        request: Request, idempotency_key: Annotated[str | None, Header()] = None
    ) -> Response:
        """Put an approval request in the inbox. Answer it like any other wait."""
        new = dict(await parsed_body(request, NewApproval))
        return served(
            await runtime.client.approval.request(**new, idempotency_key=idempotency_key), 201
        )

    @routes.get("/approvals", response_model=Page[Approval])
    async def list_approvals(
        pending: bool | None = None,
        topic: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Response:
        inbox = runtime.client.approval
        return served(await inbox.list(pending=pending, topic=topic, cursor=cursor, limit=limit))

    @routes.get("/approvals/{id}", response_model=Approval)
    async def get_approval(id: str) -> Response:
        return served(await runtime.client.approval.get(id))

    @routes.post("/approvals/{id}/cancel", response_model=Approval)
    async def cancel_approval(id: str) -> Response:
        return served(await runtime.client.approval.cancel(id))

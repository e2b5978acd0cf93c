"""The operator API: keys, the audit log and workers."""

from fastapi import APIRouter, Request, Response
from pydantic import Field, StrictBool

from outlast.auth.keys import Key, KeyScope, NewKey
from outlast.core.pages import Page
from outlast.db.audit import AuditEntry
from outlast.db.paging import PAGE
from outlast.engine.store.stats import WorkerInfo
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Strict, takes
from outlast.services.environment import Seconds


class KeyRequest(Strict):
    name: str
    scope: KeyScope
    agents: list[str] = Field(default=[], max_length=1_000)
    workflows: list[str] = Field(default=[], max_length=1_000)
    roles: list[str] = []
    may_approve: StrictBool = False
    on_behalf: StrictBool = False
    expires_in: Seconds | None = None


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["oversight"])

    @routes.get("/keys", response_model=Page[Key])
    async def list_keys() -> Response:
        return JsonResponse(Page(data=await runtime.keys.list()))

    @routes.post("/keys", status_code=201, response_model=NewKey, openapi_extra=takes(KeyRequest))
    async def create_key(request: Request) -> Response:
        """Create a key. This response is the only place where the key is shown."""
        return JsonResponse(
            await runtime.keys.create(**dict(await parsed_body(request, KeyRequest))), 201
        )

    @routes.delete("/keys/{name:path}", response_model=Key)
    async def revoke_key(name: str) -> Response:
        return JsonResponse(await runtime.keys.revoke(name))

    @routes.post("/keys/{name:path}/release", response_model=Key)
    async def release_key(name: str) -> Response:
        """Enable a key that was put on hold by a restore."""
        return JsonResponse(await runtime.keys.release(name))

    @routes.get("/audit", response_model=Page[AuditEntry])
    async def audit(
        actor: str | None = None,
        action: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Response:
        """Who did what, the newest first."""
        return JsonResponse(
            await runtime.monitor.audit(actor=actor, action=action, cursor=cursor, limit=limit)
        )

    @routes.get("/workers", response_model=Page[WorkerInfo])
    async def list_workers() -> Response:
        return JsonResponse(Page(data=await runtime.monitor.workers()))

    return routes

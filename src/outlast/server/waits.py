"""The operator API: waits, hooks and notifications."""

from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import BaseModel

from outlast.core.codec import Record
from outlast.core.credentials import Credential
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.core.runs import Wait, WaitKind, WaitStatus
from outlast.db.paging import PAGE
from outlast.engine import wait_resolver
from outlast.engine.wait_resolver import HookStatus
from outlast.notify.operations import Delivery
from outlast.protocols.http import JsonResponse, json_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Calling, takes
from outlast.sessions.files import files_of


class WaitFilters(BaseModel):
    status: WaitStatus | Literal["closed"] | None = None
    kind: list[WaitKind] = []
    run_id: str | None = None
    topic: str | None = None
    token: str | None = None
    tenant: str | None = None
    cursor: str | None = None
    limit: int = PAGE


class HookReceipt(Record):
    """What happened to a value that was sent to a hook."""

    status: HookStatus


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["waits"])

    async def own_wait(credential: Credential, wait_id: str) -> Wait:
        return await runtime.authenticator.own_wait(credential, wait_id)

    @routes.get("/waits", response_model=Page[Wait])
    async def list_waits(filters: Annotated[WaitFilters, Query()], credential: Calling) -> Response:
        """Waits, the newest first. `run_id` includes that run's children.

        Without it, a person gets the approvals for their roles.
        """
        others = filters.model_dump(exclude={"kind"})
        if credential.caller and credential.roles and not filters.run_id:
            others["caller"] = credential.caller
        elif not credential.staff:
            if not filters.run_id:
                problem = "Give run_id. Only staff, and people with a role, may leave it out."
                raise OutlastError("forbidden", problem)
            run = await runtime.authenticator.own_run(credential, filters.run_id)
            others |= {"run_id": run.id, "audience": "caller"}
        return JsonResponse(await runtime.waits.list(kinds=filters.kind, **others))

    @routes.get("/waits/{wait_id}", response_model=Wait)
    async def get_wait(wait_id: str, credential: Calling) -> Response:
        return JsonResponse(await own_wait(credential, wait_id))

    @routes.get("/waits/{wait_id}/screenshot", responses={200: {"content": {"image/png": {}}}})
    async def get_screenshot(wait_id: str, credential: Calling) -> Response:
        """The picture of the page on which a browser's action waits for approval."""
        preview = (await own_wait(credential, wait_id)).preview
        if not (preview and preview.agent and preview.screenshot):
            raise OutlastError("storage_not_found", "That wait has no screenshot.")
        picture = await files_of(runtime.platform, preview.agent).download(preview.screenshot)
        headers = {"x-content-type-options": "nosniff"}
        return Response(picture.unwrap(), media_type="image/png", headers=headers)

    @routes.post("/waits/{wait_id}/answer", response_model=Wait, openapi_extra=takes())
    async def answer_wait(wait_id: str, request: Request, credential: Calling) -> Response:
        """The first valid answer wins. An invalid one leaves the wait open."""
        credential.require_may_answer(await own_wait(credential, wait_id))
        return JsonResponse(
            await runtime.waits.answer(
                wait_id, await json_body(request, is_value=True), by=credential
            )
        )

    @routes.get("/notifications", response_model=Page[Delivery])
    async def list_notifications(
        failed: bool = False, cursor: str | None = None, limit: int = PAGE
    ) -> Response:
        """Deliveries, the newest first. To send one again that has failed, retry its run."""
        found = await runtime.notifications.list(failed=failed, cursor=cursor, limit=limit)
        return JsonResponse(found)

    @routes.post("/hooks/{token:path}/resume", response_model=HookReceipt, openapi_extra=takes())
    async def resume_hook(
        token: str,
        request: Request,
        credential: Calling,
        tenant: str | None = None,
        expires: int = 0,
        signature: str | None = None,
        idempotency_key: Annotated[str | None, Header()] = None,
    ) -> Response:
        """Send the request body to a hook. If no run is waiting yet, the value is kept."""
        sender, reach = credential.name, credential.reach
        if signature is not None or not credential.may_signal:
            permission = ["hook", token, *([] if tenant is None else [tenant])]
            runtime.platform.verify_link(permission, expires, signature or "")
            sender, reach = "signed URL", None
        elif reach:
            own = credential.caller.tenant if credential.caller else None
            if tenant not in (None, own):
                raise OutlastError("forbidden", "Only an operator may give another tenant.")
            tenant = own
        value, key = await json_body(request, is_value=True), idempotency_key or None
        status, _ = await wait_resolver.resume_hook(
            runtime.engine.context, token, value, sender, key, tenant=tenant, reach=reach
        )
        return JsonResponse(HookReceipt(status=status))

    return routes

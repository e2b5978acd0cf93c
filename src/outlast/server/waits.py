"""The operator API: waits and hooks."""

from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import BaseModel

from outlast.core.callers import Credential
from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.core.runs import Wait, WaitKind, WaitStatus
from outlast.db.paging import PAGE
from outlast.engine import wait_resolver
from outlast.engine.wait_resolver import HookStatus
from outlast.protocols.http import JsonResponse, json_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Calling, takes


class WaitFilters(BaseModel):
    status: WaitStatus | Literal["closed"] | None = None
    kind: list[WaitKind] = []
    run_id: str | None = None
    topic: str | None = None
    token: str | None = None
    cursor: str | None = None
    limit: int = PAGE


class HookReceipt(Record):
    """What happened to a value that was sent to a hook."""

    status: HookStatus


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["waits"])

    async def own_wait(caller: Credential, wait_id: str) -> Wait:
        wait = await runtime.waits.get(wait_id)
        missing = OutlastError("wait_not_found", f"There is no wait {wait_id!r}.")
        if not caller.sees(wait):
            raise missing
        try:
            await runtime.authenticator.require_own(caller, wait.run_id)
        except OutlastError as error:
            raise (missing if error.code == "run_not_found" else error) from None
        return wait

    @routes.get("/waits", response_model=Page[Wait])
    async def list_waits(filters: Annotated[WaitFilters, Query()], caller: Calling) -> Response:
        """Waits, the newest first. `run_id` includes that run's children."""
        if not caller.is_operator and not filters.run_id:
            raise OutlastError(
                "forbidden", "A chat key lists only the waits of a run. Give run_id."
            )
        await runtime.authenticator.require_own(caller, filters.run_id or "")
        others = filters.model_dump(exclude={"kind"})
        others["audience"] = "operator" if caller.is_operator else "caller"
        return JsonResponse(await runtime.waits.list(kinds=filters.kind, **others))

    @routes.get("/waits/{wait_id}", response_model=Wait)
    async def get_wait(wait_id: str, caller: Calling) -> Response:
        return JsonResponse(await own_wait(caller, wait_id))

    @routes.post("/waits/{wait_id}/answer", response_model=Wait, openapi_extra=takes())
    async def answer_wait(wait_id: str, request: Request, caller: Calling) -> Response:
        """The first valid answer wins. An invalid one leaves the wait open."""
        caller.require_may_answer(await own_wait(caller, wait_id))
        return JsonResponse(
            await runtime.waits.answer(
                wait_id, await json_body(request, is_value=True), by=caller.name
            )
        )

    @routes.post("/hooks/{token:path}/resume", response_model=HookReceipt, openapi_extra=takes())
    async def resume_hook(
        token: str,
        request: Request,
        caller: Calling,
        expires: int = 0,
        signature: str | None = None,
        idempotency_key: Annotated[str | None, Header()] = None,
    ) -> Response:
        """Send the request body to a hook. If no run is waiting yet, the value is kept."""
        if signature is not None or not caller.is_operator:
            runtime.platform.verify_link(["hook", token], expires, signature or "")
        sender = caller.name if signature is None else "signed URL"
        value, key = await json_body(request, is_value=True), idempotency_key or None
        status, _ = await wait_resolver.resume_hook(
            runtime.engine.context, token, value, sender, key
        )
        return JsonResponse(HookReceipt(status=status))

    return routes

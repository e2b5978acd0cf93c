"""The API for releases: listing, deploying and retiring them, and pinning runs to them."""

from fastapi import APIRouter, Request, Response
from pydantic import StrictBool

from outlast.checks import deploying
from outlast.checks.deploy import Report
from outlast.checks.deploying import Deploy
from outlast.core.pages import Page
from outlast.core.runs import Run
from outlast.engine.queue_operations import BulkResult, RunFilter
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.releases.store import Release
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Strict, takes

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_ZIP: dict[str, object] = {"requestBody": {"description": "A ZIP file.", "content": _BYTES}}


class Retirement(Strict):
    undo: StrictBool = False


class Pinning(RunFilter):
    release: str | None = None
    dry_run: StrictBool = False


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["releases"])

    @routes.get("/releases", response_model=Page[Release])
    async def list_releases() -> Response:
        """The newest first."""
        return JsonResponse(Page(data=await runtime.releases.list()))

    @routes.get("/releases/{id}", response_model=Release)
    async def get_release(id: str) -> Response:
        return JsonResponse(await runtime.releases.get(id))

    @routes.get("/releases/{id}/diff", response_model=dict[str, str])
    async def diff_release(id: str) -> Response:
        """A unified diff for each file that differs from the release before."""
        return JsonResponse(await runtime.releases.diff(id))

    @routes.post("/releases/{id}/retire", response_model=Release, openapi_extra=takes(Retirement))
    async def retire_release(id: str, request: Request) -> Response:
        given = await parsed_body(request, Retirement)
        return JsonResponse(await runtime.releases.retire(id, undo=given.undo))

    @routes.post("/deploys", status_code=201, response_model=Deploy, openapi_extra=_ZIP)
    async def deploy(request: Request, force: bool = False) -> Response:
        """Check a release and make it current. It needs a key with the scope `deploy`."""
        return JsonResponse(await deploying.deploy(runtime, await request.body(), force=force), 201)

    @routes.post("/deploys/check", response_model=Report, openapi_extra=_ZIP)
    async def check_deploy(request: Request) -> Response:
        """Say what a deploy would do to the runs, and change nothing. It needs the same key."""
        return JsonResponse(await deploying.check(runtime, await request.body()))

    @routes.post("/deploys/rollback", response_model=Deploy)
    async def roll_back(force: bool = False) -> Response:
        """Go back to the release that was deployed before. It needs the same key."""
        return JsonResponse(await deploying.roll_back(runtime, force=force))

    @routes.post("/runs/{run_id}/pin", response_model=Run)
    async def pin_run(run_id: str, request: Request) -> Response:
        """Let a run that the deployed code does not fit go on under its own release."""
        await parsed_body(request, Strict)
        return JsonResponse(await runtime.releases.pin(run_id))

    @routes.post("/runs/pin", response_model=BulkResult, openapi_extra=takes(Pinning))
    async def pin_runs(request: Request) -> Response:
        """The same for the runs that match a filter. By default, for those that are blocked."""
        given = await parsed_body(request, Pinning)
        return JsonResponse(await runtime.releases.pin_many(**dict(given)))

    return routes

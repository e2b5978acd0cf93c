"""The operator API: schedules."""

from fastapi import APIRouter, Request, Response

from outlast.core.codec import Json
from outlast.core.pages import Page
from outlast.core.schedules import Schedule
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Strict, Whose, started_for, takes
from outlast.server.runs import Accepted, accepted


class NewSchedule(Strict):
    workflow: str
    cron: str
    timezone: str = "UTC"
    input: dict[str, Json] | None = None


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["schedules"])

    @routes.get("/schedules", response_model=Page[Schedule])
    async def list_schedules() -> Response:
        return JsonResponse(Page(data=await runtime.schedules.list()))

    @routes.put("/schedules/{name:path}", response_model=Schedule, openapi_extra=takes(NewSchedule))
    async def set_schedule(name: str, request: Request, whose: Whose) -> Response:
        """Add a schedule that no deploy removes, or replace the one of that name."""
        new = await parsed_body(request, NewSchedule)
        return JsonResponse(
            await runtime.schedules.set(name, **{**dict(new), **started_for(whose)})
        )

    @routes.post("/schedules/{name:path}/pause", response_model=Schedule)
    async def pause_schedule(name: str) -> Response:
        return JsonResponse(await runtime.schedules.pause(name))

    @routes.post("/schedules/{name:path}/resume", response_model=Schedule)
    async def resume_schedule(name: str) -> Response:
        return JsonResponse(await runtime.schedules.resume(name))

    @routes.post("/schedules/{name:path}/run", status_code=202, response_model=Accepted)
    async def run_schedule(name: str, request: Request) -> Response:
        """Start the schedule's workflow now."""
        await parsed_body(request, Strict)
        return accepted(await runtime.schedules.run(name))

    @routes.delete("/schedules/{name:path}", response_model=Schedule)
    async def remove_schedule(name: str) -> Response:
        return JsonResponse(await runtime.schedules.remove(name))

    return routes

"""Schedules: their ticks, pausing one, and running one now."""

from fastapi import Response

from outlast.studio.request_context import Visiting
from outlast.studio.routing import section

routes = section()


@routes.get("/schedules")
async def list_schedules(visit: Visiting) -> Response:
    internal = visit.runtime.workspace.internal
    every = await visit.runtime.schedules.list()
    shown = [schedule for schedule in every if schedule.target not in internal]
    return await visit.page("schedules.html", schedules=shown)


@routes.post("/schedules/pause")
async def pause(visit: Visiting, name: str) -> Response:
    await visit.runtime.schedules.pause(name)
    return visit.done("Paused. Its ticks are skipped until you resume it.")


@routes.post("/schedules/resume")
async def resume(visit: Visiting, name: str) -> Response:
    schedule = await visit.runtime.schedules.resume(name)
    return visit.done(f"Resumed. The next tick is at {visit.when(schedule.next_at)}.")


@routes.post("/schedules/run")
async def run_now(visit: Visiting, name: str) -> Response:
    return visit.done(to=visit.url("runs", (await visit.runtime.schedules.run(name)).id))

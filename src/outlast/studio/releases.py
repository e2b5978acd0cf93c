"""Releases: what each has changed, retiring one, and letting a run finish on its own."""

from fastapi import Response

from outlast.studio.request_context import Visiting
from outlast.studio.routing import section

routes = section()


@routes.get("/releases")
async def list_releases(visit: Visiting) -> Response:
    return await visit.page("releases.html", releases=await visit.runtime.releases.list())


@routes.get("/releases/{id}")
async def show(visit: Visiting, id: str) -> Response:
    releases = visit.runtime.releases
    return await visit.page(
        "release.html", release=await releases.get(id), diff=await releases.diff(id)
    )


@routes.post("/releases/{id}/retire")
async def retire(visit: Visiting, id: str) -> Response:
    count = (await visit.runtime.releases.get(id)).unfinished_runs
    visit.confirm(
        f"Of its {count:,} unfinished runs, those that need it will be blocked. Retire it?"
    )
    await visit.runtime.releases.retire(id)
    return visit.done("It is retired, and will not run again.")


@routes.post("/releases/{id}/restore")
async def restore(visit: Visiting, id: str) -> Response:
    visit.confirm("Its code will run again, for the runs that need it. Go on?")
    await visit.runtime.releases.retire(id, undo=True)
    return visit.done("It may run again.")


@routes.post("/runs/{run_id}/pin")
async def pin(visit: Visiting, run_id: str) -> Response:
    visit.confirm(
        "Code that has been replaced will run, against today's tables and services. Go on?"
    )
    await visit.runtime.releases.pin(run_id)
    return visit.done("The run goes on under its own release.")

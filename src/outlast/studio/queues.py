"""Each workflow's queue: pausing it, and cancelling or retrying its runs."""

from fastapi import Response

from outlast.studio.request_context import Visiting
from outlast.studio.routing import section

routes = section()


@routes.get("/queues")
async def list_queues(visit: Visiting) -> Response:
    return await visit.page("queues.html", queues=await visit.runtime.queues.list())


@routes.post("/queues/pause")
async def pause(visit: Visiting, name: str) -> Response:
    await visit.runtime.queues.pause(name)
    return visit.done(f"Paused {name}. Runs that have begun go on.")


@routes.post("/queues/resume")
async def resume(visit: Visiting, name: str) -> Response:
    await visit.runtime.queues.resume(name)
    return visit.done(f"Resumed {name}.")


@routes.post("/queues/cancel")
async def cancel(visit: Visiting, name: str) -> Response:
    queues = visit.runtime.queues
    count = (await queues.cancel(name=name, status="queued", dry_run=True)).runs
    visit.confirm(f"Cancel the {count:,} queued runs of {name}?")
    return visit.done(
        f"Cancelling {(await queues.cancel(name=name, status='queued')).runs:,} runs."
    )


@routes.post("/queues/retry")
async def retry(visit: Visiting, name: str) -> Response:
    queues = visit.runtime.queues
    if not (count := (await queues.retry(name=name, dry_run=True)).runs):
        return visit.done(f"No run of {name} has failed or is blocked.")
    visit.confirm(f"Retry the {count:,} failed and blocked runs of {name}?")
    done = await queues.retry(name=name)
    left = f" {done.refused:,} need a look first, and are in the inbox." if done.refused else ""
    return visit.done(f"Retrying {done.runs:,} runs.{left}", is_warning=bool(left))

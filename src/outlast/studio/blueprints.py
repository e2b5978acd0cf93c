"""The page with each blueprint's diagram, artifacts and records."""

from fastapi import Response

from outlast.blueprints.topology import Blueprint
from outlast.studio.diagrams import Drawing, draw
from outlast.studio.request_context import RequestContext, Visiting, section

routes = section()


def drawings(visit: RequestContext, name: str) -> list[Drawing]:
    """Draw each stage of a blueprint. The list is empty for any other workflow."""
    flow = visit.runtime.workspace.workflows.get(name)
    return [draw(stage) for stage in flow.stages.values()] if isinstance(flow, Blueprint) else []


@routes.get("/blueprints")
async def show(
    visit: Visiting, name: str = "", stage: str = "", kind: str = "", cursor: str | None = None
) -> Response:
    flows = visit.runtime.workspace.workflows
    names = [each for each in visit.workflows if isinstance(flows[each], Blueprint)]
    if not names:
        return await visit.page("blueprints.html", blueprint=None)
    name = name if name in names else names[0]
    storage = visit.runtime.storage_of(name)
    return await visit.page(
        "blueprints.html",
        names=names,
        blueprint=flows.get(name),
        drawings=drawings(visit, name),
        is_filtered=stage or kind,
        artifacts=(await storage.list_artifacts(limit=200)).data,
        records=await storage.list_records(stage=stage or None, kind=kind or None, cursor=cursor),
    )

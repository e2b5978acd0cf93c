"""The page with each blueprint's diagram, artifacts and records."""

from fastapi import Response

from outlast.blueprints.topology import Blueprint
from outlast.studio.diagrams import graph_of
from outlast.studio.request_context import Visiting
from outlast.studio.routing import section

routes = section()


@routes.get("/blueprints")
async def show(
    visit: Visiting, name: str = "", stage: str = "", kind: str = "", cursor: str | None = None
) -> Response:
    flows = visit.runtime.workspace.workflows
    found = {n: flow for n in visit.workflows if isinstance(flow := flows[n], Blueprint)}
    if not (names := [*found]):
        return await visit.page("blueprints.html", blueprint=None)
    name = name if name in names else names[0]
    storage = visit.runtime.storage_of(name, visit.partition)
    return await visit.page(
        "blueprints.html",
        names=names,
        blueprint=found[name],
        graph=graph_of(found[name]),
        is_filtered=stage or kind,
        artifacts=(await storage.list_artifacts(limit=200)).data,
        records=await storage.list_records(stage=stage or None, kind=kind or None, cursor=cursor),
    )

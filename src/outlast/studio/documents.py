"""Collections: uploading files, browsing their chunks, and trying a query."""

from fastapi import Response

from outlast.core.errors import OutlastError
from outlast.core.runs import RAG_INGEST, Run
from outlast.studio.request_context import RequestContext, Visiting
from outlast.studio.routing import section

routes = section()

HITS = 10


@routes.get("/documents")
async def browse(
    visit: Visiting, collection: str = "", q: str = "", run: str = "", cursor: str | None = None
) -> Response:
    rag = visit.owner("").rag
    collections = {each.name: each for each in (await rag.list_collections()).unwrap()}
    name = collection or next(iter(collections), "default")
    is_asked = q.strip() and name in collections
    return await visit.page(
        "documents.html",
        collections=collections,
        name=name,
        page=(await rag.list_documents(name, cursor=cursor)).unwrap(),
        q=q,
        found=await rag.retrieve(q, collection=name, top_k=HITS) if is_asked else None,
        ingest=await _ingest(visit, run) if run else None,
    )


async def _ingest(visit: RequestContext, run_id: str) -> Run:
    if (run := await visit.runtime.runs.get(run_id)).name != RAG_INGEST:
        raise OutlastError("run_not_found", f"The run {run.id} is no ingest.")
    return run


@routes.get("/documents/chunks")
async def chunks(visit: Visiting, collection: str, id: str, cursor: str | None = None) -> Response:
    page = await visit.owner("").rag.list_chunks(id, collection=collection, cursor=cursor)
    return await visit.page("chunks.html", name=collection, id=id, page=page.unwrap())


@routes.post("/documents/delete")
async def delete(visit: Visiting, collection: str, id: str) -> Response:
    (await visit.owner("").rag.delete(id, collection=collection)).unwrap()
    return visit.done(f"Deleted {id}.")


@routes.post("/documents/reembed")
async def reembed(visit: Visiting, collection: str) -> Response:
    run_id = (await visit.owner("").rag.reembed(collection)).unwrap()
    return visit.done(to=visit.url("documents", collection=collection, run=run_id))

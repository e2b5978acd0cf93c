"""The operator API for collections of documents."""

import contextlib
from collections.abc import AsyncGenerator
from typing import IO, Annotated, Any

import pydantic
from fastapi import APIRouter, Query, Request, Response
from pydantic import StrictInt

from outlast.core.documents import Chunk, Collection, Document, Hit, Ingested, Mode
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.db.paging import PAGE
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.rag.sources import SIZE
from outlast.rag.uploads import ingest_uploads
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Strict, served, takes
from outlast.server.multipart import form_parts


class Sized(Strict):
    """The size and overlap of chunks."""

    size: StrictInt = SIZE
    overlap: StrictInt | None = None


class NewDocument(Sized):
    id: str
    text: str
    metadata: dict[str, Any] | None = None


class NewIngest(Sized):
    files: list[dict[str, Any]]


class UploadOptions(Strict):
    metadata: pydantic.Json[dict[str, Any]] | None = None
    encoding: str | None = None
    size: int = SIZE
    overlap: int | None = None


_FORM = {"type": "object", "properties": {"file": {"type": "string", "format": "binary"}}}
_TAKES_FILES = {"requestBody": {"content": {"multipart/form-data": {"schema": _FORM}}}}


class Search(Strict):
    text: str
    top_k: StrictInt = 5
    filter: dict[str, Any] | None = None


class Deletion(Strict):
    filter: dict[str, Any]


class Found(Page[Hit]):
    """The hits of a search, with the search mode that was used."""

    mode: Mode
    note: str | None


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api/rag", tags=["rag"])
    _add_reading(routes, runtime)
    _add_changing(routes, runtime)
    return routes


def _add_reading(routes: APIRouter, runtime: Runtime) -> None:
    @routes.get("", response_model=Page[Collection])
    async def list_collections() -> Response:
        return served(await runtime.client.rag.list_collections())

    @routes.get("/{collection}/documents", response_model=Page[Document])
    async def list_documents(
        collection: str, cursor: str | None = None, limit: int = PAGE
    ) -> Response:
        return served(
            await runtime.client.rag.list_documents(collection, cursor=cursor, limit=limit)
        )

    @routes.get("/{collection}/documents/{id:path}", response_model=Page[Chunk])
    async def list_chunks(
        collection: str, id: str, cursor: str | None = None, limit: int = PAGE
    ) -> Response:
        rag = runtime.client.rag
        return served(await rag.list_chunks(id, collection=collection, cursor=cursor, limit=limit))

    @routes.post("/{collection}/search", response_model=Found, openapi_extra=takes(Search))
    async def search(collection: str, request: Request) -> Response:
        asked = dict(await parsed_body(request, Search))
        hits = (await runtime.client.rag.retrieve(collection=collection, **asked)).unwrap()
        return JsonResponse(Found(data=hits, mode=hits.mode, note=hits.note))


def _add_changing(routes: APIRouter, runtime: Runtime) -> None:
    @routes.post(
        "/{collection}/documents", response_model=Ingested, openapi_extra=takes(NewDocument)
    )
    async def ingest(collection: str, request: Request) -> Response:
        document = dict(await parsed_body(request, NewDocument))
        return served(await runtime.client.rag.ingest(collection=collection, **document))

    @routes.post("/{collection}/ingests", status_code=202, openapi_extra=takes(NewIngest))
    async def start_ingest(collection: str, request: Request) -> dict[str, str]:
        """Start an ingest. Each file has `id` and `storage_key`.

        A file may also have `metadata` and `encoding`.
        """
        asked = dict(await parsed_body(request, NewIngest))
        started = await runtime.client.rag.start_ingest(collection=collection, **asked)
        return {"run_id": started.unwrap()}

    @routes.post("/{collection}/files", status_code=202, openapi_extra=_TAKES_FILES)
    async def upload_files(
        collection: str, request: Request, options: Annotated[UploadOptions, Query()]
    ) -> dict[str, str]:
        """Ingest the files of a form. An `id` field sets the document id of the next file."""
        rag, storage = runtime.client.rag, runtime.client.storage
        async with contextlib.aclosing(_files_in(request)) as files:
            run_id = await ingest_uploads(
                rag, storage, files, collection=collection, **dict(options)
            )
        return {"run_id": run_id}

    @routes.post("/{collection}/reembed", status_code=202)
    async def reembed(collection: str) -> dict[str, str]:
        return {"run_id": (await runtime.client.rag.reembed(collection)).unwrap()}

    @routes.delete("/{collection}/documents/{id:path}")
    async def delete_document(collection: str, id: str) -> dict[str, int]:
        return {
            "deleted": int((await runtime.client.rag.delete(id, collection=collection)).unwrap())
        }

    @routes.post("/{collection}/delete", openapi_extra=takes(Deletion))
    async def delete_where(collection: str, request: Request) -> dict[str, int]:
        filter = (await parsed_body(request, Deletion)).filter
        deleted = await runtime.client.rag.delete_where(filter, collection=collection)
        return {"deleted": deleted.unwrap()}

    @routes.delete("/{collection}")
    async def delete_collection(collection: str) -> dict[str, int]:
        return {"deleted": (await runtime.client.rag.delete_collection(collection)).unwrap()}


async def _files_in(request: Request) -> AsyncGenerator[tuple[str, IO[bytes]]]:
    id = None
    async with contextlib.aclosing(form_parts(request)) as parts:
        async for part in parts:
            if part.filename is not None:
                yield id or part.filename, part.content
                id = None
            elif part.name == "id":
                id = part.content.read(4_000).decode(errors="replace")
            else:
                problem = f"The field {part.name!r:.100} is no file. Give options in the query."
                raise OutlastError("request_invalid", problem)

"""The operator API for collections of documents. `tenant` and `user` select whose they are."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal, TypeVar

import pydantic
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field, StrictBool, StrictInt

from outlast.core.callers import Partition
from outlast.core.codec import MAX_VALUE_BYTES
from outlast.core.documents import (
    Chunk,
    Collection,
    Document,
    Hit,
    Ingested,
    IngestReport,
    Mode,
    SourceFile,
    SyncPlan,
)
from outlast.core.errors import OutlastError, explain
from outlast.core.pages import Page
from outlast.db.paging import PAGE
from outlast.protocols.http import JsonResponse, parsed_body
from outlast.rag.batches import Batch, Upload
from outlast.rag.options import SIZE, IngestOptions
from outlast.rag.service import Rag
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Strict, Whose, owner_of, served, takes
from outlast.server.multipart import form_parts
from outlast.services.scope import PlatformSource, Scope

M = TypeVar("M", bound=pydantic.BaseModel)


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
    tenant: str | None = None
    user: str | None = None
    metadata: pydantic.Json[dict[str, Any]] | None = None
    encoding: str | None = None
    include_hidden: bool = False
    size: int = SIZE
    overlap: int | None = None
    replace: bool = False
    """Replace a document even if it was read from another file."""


class SyncOptions(Sized):
    metadata: dict[str, Any] | None = None
    encoding: str | None = None
    include_hidden: StrictBool = False
    dry_run: StrictBool = False


class BucketSync(SyncOptions):
    bucket: str


class FolderSync(SyncOptions):
    """A folder of the caller's machine. `prefix` is how the origins of its files begin."""

    prefix: str
    files: list[SourceFile]


class Planned(Strict):
    """The part of a sync's plan that goes with its files, in the form's field `plan`."""

    ticket: Annotated[int, Field(gt=0, lt=2**62)]
    gone: list[str]


_FORM = {"type": "object", "properties": {"file": {"type": "string", "format": "binary"}}}
_TAKES_FILES = {"requestBody": {"content": {"multipart/form-data": {"schema": _FORM}}}}


class Search(Strict):
    text: str
    top_k: StrictInt = 5
    filter: dict[str, Any] | None = None
    min_similarity: float | Literal["auto"] | None = None


class Deletion(Strict):
    filter: dict[str, Any]


class Found(Page[Hit]):
    """The hits of a search, with the search mode that was used."""

    mode: Mode
    note: str | None


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(prefix="/api/rag", tags=["rag"])
    _add_reading(routes, runtime)
    _add_ingesting(routes, runtime)
    _add_deleting(routes, runtime)
    return routes


def _add_reading(routes: APIRouter, runtime: Runtime) -> None:
    @routes.get("", response_model=Page[Collection])
    async def list_collections(whose: Whose) -> Response:
        return served(await _rag(runtime, whose).list_collections())

    @routes.get("/{collection}/documents", response_model=Page[Document])
    async def list_documents(
        whose: Whose,
        collection: str,
        outdated: bool = False,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Response:
        return served(
            await _rag(runtime, whose).list_documents(
                collection, outdated=outdated, cursor=cursor, limit=limit
            )
        )

    @routes.get("/{collection}/documents/{id:path}", response_model=Page[Chunk])
    async def list_chunks(
        whose: Whose, collection: str, id: str, cursor: str | None = None, limit: int = PAGE
    ) -> Response:
        rag = _rag(runtime, whose)
        return served(await rag.list_chunks(id, collection=collection, cursor=cursor, limit=limit))

    @routes.post("/{collection}/search", response_model=Found, openapi_extra=takes(Search))
    async def search(whose: Whose, collection: str, request: Request) -> Response:
        asked = dict(await parsed_body(request, Search))
        hits = (await _rag(runtime, whose).retrieve(collection=collection, **asked)).unwrap()
        return JsonResponse(Found(data=hits, mode=hits.mode, note=hits.note))


def _add_ingesting(routes: APIRouter, runtime: Runtime) -> None:
    @routes.post(
        "/{collection}/documents", response_model=Ingested, openapi_extra=takes(NewDocument)
    )
    async def ingest(whose: Whose, collection: str, request: Request) -> Response:
        document = dict(await parsed_body(request, NewDocument))
        return served(await _rag(runtime, whose).ingest(collection=collection, **document))

    @routes.post("/{collection}/ingests", status_code=202, openapi_extra=takes(NewIngest))
    async def start_ingest(whose: Whose, collection: str, request: Request) -> dict[str, str]:
        """Start an ingest. Each file has `id` and `storage_key`.

        A file may also have `metadata` and `encoding`.
        """
        asked = dict(await parsed_body(request, NewIngest))
        started = await _rag(runtime, whose).start_ingest(collection=collection, **asked)
        return {"run_id": started.unwrap()}

    @routes.post("/{collection}/files", status_code=202, openapi_extra=_TAKES_FILES)
    async def upload_files(
        collection: str, request: Request, options: Annotated[UploadOptions, Query()]
    ) -> dict[str, str]:
        """Ingest the files of a form. An `id` field sets the document id of the next file."""
        whose = Partition.of(options.tenant, options.user)
        batch, plan = _batch(runtime, whose, collection, options), dict[str, Any]()
        async with (
            contextlib.aclosing(_uploads(request, plan)) as sent,
            batch.storing(sent) as files,
        ):
            return {"run_id": await batch.start(files, may_replace=options.replace, **plan)}

    @routes.post("/{collection}/plan", response_model=SyncPlan, openapi_extra=takes(FolderSync))
    async def plan_sync(whose: Whose, collection: str, request: Request) -> Response:
        """Begin the sync of a folder. Send the files that have `changed` to `/files` next."""
        asked = await parsed_body(request, FolderSync)
        batch = _batch(runtime, whose, collection, asked)
        return JsonResponse(await batch.plan(asked.prefix, asked.files, dry_run=asked.dry_run))

    @routes.post("/{collection}/sync", response_model=IngestReport, openapi_extra=takes(BucketSync))
    async def sync_bucket(whose: Whose, collection: str, request: Request) -> Response:
        """Make the collection equal to a bucket, or to a folder in one, and reply when it is."""
        asked = dict(await parsed_body(request, BucketSync))
        return served(await _rag(runtime, whose).sync(collection=collection, **asked))

    @routes.post("/{collection}/reembed", status_code=202)
    async def reembed(whose: Whose, collection: str) -> dict[str, str]:
        return {"run_id": (await _rag(runtime, whose).reembed(collection)).unwrap()}


def _add_deleting(routes: APIRouter, runtime: Runtime) -> None:
    @routes.delete("/{collection}/documents/{id:path}")
    async def delete_document(whose: Whose, collection: str, id: str) -> dict[str, int]:
        return {
            "deleted": int((await _rag(runtime, whose).delete(id, collection=collection)).unwrap())
        }

    @routes.post("/{collection}/delete", openapi_extra=takes(Deletion))
    async def delete_where(whose: Whose, collection: str, request: Request) -> dict[str, int]:
        filter = (await parsed_body(request, Deletion)).filter
        deleted = await _rag(runtime, whose).delete_where(filter, collection=collection)
        return {"deleted": deleted.unwrap()}

    @routes.delete("/{collection}")
    async def delete_collection(whose: Whose, collection: str) -> dict[str, int]:
        return {"deleted": (await _rag(runtime, whose).delete_collection(collection)).unwrap()}


def _rag(runtime: Runtime, whose: Partition | None) -> Rag:
    return owner_of(runtime, None, whose).rag


def _batch(
    runtime: Runtime, whose: Partition | None, collection: str, given: UploadOptions | SyncOptions
) -> Batch:
    options = IngestOptions(
        **{name: getattr(given, name) for name in IngestOptions.__annotations__}
    )
    return Batch(Scope(PlatformSource({}, runtime.platform), None, whose), collection, options)


async def _uploads(request: Request, plan: dict[str, Any]) -> AsyncGenerator[Upload]:
    """A field `id` or `source` describes the next file. The field `plan` is put into `plan`."""
    id, source = None, None
    async with contextlib.aclosing(form_parts(request)) as parts:
        async for part in parts:
            if part.filename is not None:
                yield Upload(source.id if source else id or part.filename, part.content, source)
                id, source = None, None
            elif part.name == "id":
                id = part.content.read(4_000).decode(errors="replace")
            elif part.name == "source":
                source = _parsed(SourceFile, part.content.read(20_000))
            elif part.name == "plan":
                plan |= dict(_parsed(Planned, part.content.read(MAX_VALUE_BYTES)))
            else:
                problem = f"The field {part.name!r:.100} is no file. Give options in the query."
                raise OutlastError("request_invalid", problem)


def _parsed(model: type[M], text: bytes) -> M:
    try:
        return model.model_validate_json(text)
    except pydantic.ValidationError as error:
        raise OutlastError("request_invalid", f"The form is invalid: {explain(error)}") from None

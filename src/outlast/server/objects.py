"""The operator API for stored objects, and the route behind signed URLs."""

from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from outlast.core.callers import Partition
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.db import markers
from outlast.db.paging import PAGE
from outlast.protocols.http import JsonResponse
from outlast.runtime.runtime import Runtime
from outlast.server.bodies import Whose, owner_of, served
from outlast.services.objects.store import StoredObject
from outlast.services.storage import SIGNED_PATH, Bucket, Download

METADATA = "x-outlast-meta-"


class Signed(BaseModel):
    """The query parameters of a signed URL."""

    agent: str
    bucket: str
    key: str
    expires: int
    signature: str
    nonce: str | None = None


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(tags=["storage"])
    _add_operator(routes, runtime)

    def admitted(method: str, link: Signed) -> Bucket:
        permission = [method, link.agent, link.bucket, link.key, *filter(None, [link.nonce])]
        runtime.platform.verify_link(permission, link.expires, link.signature)
        whose, agent = Partition.split(link.agent)
        return owner_of(runtime, agent, whose).storage.bucket(link.bucket)

    @routes.get(SIGNED_PATH)
    async def signed_download(link: Annotated[Signed, Query()]) -> Response:
        return await _download(admitted("GET", link), link.key)

    @routes.put(SIGNED_PATH, response_model=StoredObject)
    async def signed_upload(link: Annotated[Signed, Query()], request: Request) -> Response:
        bucket, store, marker = (
            admitted("PUT", link),
            runtime.platform.store,
            f"upload {link.signature}",
        )
        if not await store.write(
            markers.claim, marker, datetime.fromtimestamp(link.expires + 1, UTC)
        ):
            raise OutlastError("signature_invalid", "The URL has been used. Ask for a new one.")
        try:
            return await _upload(bucket, link.key, request)
        except (OutlastError, ClientDisconnect):
            await store.write(markers.remove, marker)  # Nothing was stored.
            raise

    return routes


def _add_operator(routes: APIRouter, runtime: Runtime) -> None:
    one = "/api/storage/{bucket}/{key:path}"

    def opened(name: str, agent: str | None, whose: Partition | None) -> Bucket:
        return owner_of(runtime, agent, whose).storage.bucket(name)

    @routes.get("/api/storage", response_model=Page[str])
    async def list_buckets(agent: str | None = None, whose: Whose = None) -> Response:
        return served(await owner_of(runtime, agent, whose).storage.list_buckets())

    @routes.get("/api/storage/{bucket}", response_model=Page[StoredObject])
    async def list_objects(
        bucket: str,
        prefix: str = "",
        cursor: str | None = None,
        limit: int = PAGE,
        agent: str | None = None,
        whose: Whose = None,
    ) -> Response:
        return served(await opened(bucket, agent, whose).list(prefix, cursor=cursor, limit=limit))

    @routes.get(one)
    async def download_object(
        bucket: str, key: str, agent: str | None = None, whose: Whose = None
    ) -> Response:
        return await _download(opened(bucket, agent, whose), key)

    @routes.put(one, response_model=StoredObject)
    async def upload_object(
        bucket: str, key: str, request: Request, agent: str | None = None, whose: Whose = None
    ) -> Response:
        """Store the request body as an object. `x-outlast-meta-*` headers become its metadata."""
        return await _upload(opened(bucket, agent, whose), key, request)

    @routes.delete(one)
    async def remove_object(
        bucket: str, key: str, agent: str | None = None, whose: Whose = None
    ) -> dict[str, bool]:
        return {"removed": (await opened(bucket, agent, whose).remove(key)).unwrap()}

    @routes.post(one)
    async def sign_object(
        bucket: str,
        key: str,
        upload: bool = False,
        expires_in: str = "1h",
        agent: str | None = None,
        whose: Whose = None,
    ) -> Response:
        """A signed URL for downloading the object, or for uploading it."""
        bucket_key = opened(bucket, agent, whose)
        sign = bucket_key.signed_upload_url if upload else bucket_key.signed_download_url
        return JsonResponse({"url": (await sign(key, expires_in=expires_in)).unwrap()})


async def _download(bucket: Bucket, key: str) -> Response:
    return downloaded((await bucket.download_stream(key)).unwrap())


def downloaded(download: Download) -> Response:
    stored = download.object
    filename = quote(stored.key.rpartition("/")[2], safe="")
    # Anyone may have uploaded the object, so a browser must never render it as one of our pages.
    headers = {
        "content-type": stored.content_type,
        "content-length": str(stored.size),
        "content-disposition": f"attachment; filename*=UTF-8''{filename}",
        "content-security-policy": "sandbox; default-src 'none'",
        "x-content-type-options": "nosniff",
        "etag": f'"{stored.sha256}"',
    }
    for name, value in stored.metadata.items():
        headers[METADATA + quote(name, safe="", errors="replace")] = quote(value, errors="replace")
    return StreamingResponse(download, headers=headers)


async def _upload(bucket: Bucket, key: str, request: Request) -> Response:
    metadata = {
        unquote(name.removeprefix(METADATA)): unquote(value.encode("latin-1"))
        for name, value in request.headers.items()
        if name.startswith(METADATA)
    }
    kind = request.headers.get("content-type")
    return served(
        await bucket.upload_stream(key, request.stream(), content_type=kind, metadata=metadata)
    )

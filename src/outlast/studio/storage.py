"""Browsing buckets. Uploads and downloads use the API, which never serves an object as a page."""

import sys

from fastapi import Response

from outlast.core.key_prefixes import FILES
from outlast.core.pages import Page
from outlast.db.paging import PAGE
from outlast.services.objects.store import StoredObject
from outlast.services.storage import Bucket
from outlast.studio.request_context import Visiting
from outlast.studio.routing import section

routes = section()


@routes.get("/storage")
async def browse(
    visit: Visiting, agent: str = "", bucket: str = "", folder: str = "", cursor: str | None = None
) -> Response:
    storage = visit.owner(agent).storage
    buckets = (await storage.list_buckets()).unwrap()
    bucket = bucket or next(iter(buckets), "")
    page = await _folder(storage.bucket(bucket), folder, cursor) if bucket else None
    return await visit.page(
        "storage.html", owner=agent, buckets=buckets, bucket=bucket, folder=folder, page=page
    )


async def _folder(bucket: Bucket, folder: str, cursor: str | None) -> Page[StoredObject | str]:
    """List a folder's objects and the prefixes of its subfolders, skipping their contents."""
    entries: list[StoredObject | str] = []
    while found := (await bucket.list(folder, cursor=cursor, limit=1)).unwrap().data:
        if len(entries) == PAGE:
            return Page(data=entries, next_cursor=cursor)
        name, slash, _ = found[0].key.removeprefix(folder).partition("/")
        entries.append(f"{folder}{name}/" if slash else found[0])
        # Move past every key in the subfolder, and past this key whatever characters it has.
        cursor = max(found[0].key, f"{folder}{name}/{chr(sys.maxunicode)}" if slash else "")
    return Page(data=entries)


@routes.post("/storage/remove")
async def remove(visit: Visiting, bucket: str, key: str, agent: str = "") -> Response:
    (await visit.owner(agent).storage.bucket(bucket).remove(key)).unwrap()
    return visit.done(f"Removed {key}.")


@routes.get("/storage/screenshot")
async def screenshot(visit: Visiting, agent: str, key: str) -> Response:
    """Serve an object as an image, so that a browser never treats its content as anything else."""
    picture = (await visit.owner(agent).storage.bucket(FILES).download(key)).unwrap()
    return Response(picture, media_type="image/png", headers={"x-content-type-options": "nosniff"})

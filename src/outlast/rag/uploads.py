"""Ingesting files that arrive in a request: each is stored, and then one run reads them all."""

import contextlib
from collections.abc import AsyncIterable, Mapping
from pathlib import PurePosixPath
from typing import IO

from outlast.core.documents import MAX_FILES, UPLOADS, checked_document_id
from outlast.core.errors import OutlastError
from outlast.core.ids import new_id
from outlast.documents import formats
from outlast.rag import sources
from outlast.rag.indexing import checked_collection, checked_metadata
from outlast.rag.service import Rag
from outlast.services.storage import Storage


async def ingest_uploads(
    rag: Rag,
    storage: Storage,
    uploads: AsyncIterable[tuple[str, IO[bytes]]],
    *,
    collection: str,
    metadata: Mapping[str, object] | None,
    encoding: str | None,
    size: int,
    overlap: int | None,
) -> str:
    """Store the files, start an ingest run and return its id. A failure removes the files.

    Args:
        uploads: The document id and the content of each file.
    """
    checked_collection(collection)
    sources.checked_sizes(size, overlap)
    shared = {
        "metadata": checked_metadata(metadata),
        "encoding": formats.checked_encoding(encoding),
    }
    bucket, files = storage.bucket(UPLOADS), list[dict[str, object]]()
    async with contextlib.AsyncExitStack() as undo:
        async for id, content in uploads:
            if len(files) == MAX_FILES:
                raise OutlastError(
                    "request_invalid", f"One ingest takes {MAX_FILES:,} files at most."
                )
            key = new_id("upload") + PurePosixPath(checked_document_id(id)).suffix[:20].replace(
                "\\", ""
            )
            (await bucket.upload_stream(key, content)).unwrap()
            undo.push_async_callback(bucket.remove, key)
            files.append({"id": id, "storage_key": f"{UPLOADS}/{key}", **shared})
        started = await rag.start_ingest(files, collection=collection, size=size, overlap=overlap)
        run_id = started.unwrap()
        undo.pop_all()
    return run_id

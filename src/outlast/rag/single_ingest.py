"""Ingesting one document: at once if it is small, and in a run of its own if it is large."""

import asyncio
from collections.abc import Iterable

from outlast.core.codec import dumps
from outlast.core.documents import UPLOADS, Ingested, Parsed, checked_document_id
from outlast.core.errors import OutlastError
from outlast.core.ids import digest, new_id
from outlast.durable.scope import current_step
from outlast.rag import sources
from outlast.rag.batches import Batch
from outlast.rag.indexing import BATCH, Index, draft_of, occasion
from outlast.rag.ingest_run import StoredFile
from outlast.rag.sources import GivenChunk
from outlast.rag.store import requests
from outlast.rag.store.documents import DocumentDraft, Provenance
from outlast.services.storage import Bucket

LARGE = 4 * BATCH
"""An ingest with more chunks than this to embed is executed as a separate run."""


async def ingest_one(
    batch: Batch,
    id: str,
    *,
    text: str | Parsed | None,
    chunks: Iterable[GivenChunk] | None,
    storage_key: str | None,
) -> Ingested:
    platform, options, source = batch.scope.platform, batch.options, Provenance()

    def draft() -> DocumentDraft:
        if text is None:
            pieces = sources.checked_chunks(id, chunks or ())
        else:
            pieces = sources.cut(id, text, options.size, options.overlap)
        return draft_of(id, pieces, options.metadata, source)

    labels, when = {checked_document_id(id): options.metadata}, occasion(platform, batch.name, id)
    ticket = await platform.store.write(requests.begin_ingest, batch.name, labels, when)
    try:
        if storage_key is not None:
            text, source = await sources.parse_stored(batch.scope, storage_key, id, options)
        ingested = await _put(batch, await asyncio.to_thread(draft), ticket)
    except OutlastError:
        await platform.store.write(requests.withdraw, batch.name, ticket, [id])
        raise
    return ingested.model_copy(update={"warnings": getattr(text, "warnings", [])})


async def _put(batch: Batch, draft: DocumentDraft, ticket: int) -> Ingested:
    index = await Index.of(batch.scope.platform, batch.name)
    if len(draft.entries) <= LARGE or len(await index.unembedded(draft)) <= LARGE:
        return await index.put(draft, ticket)
    step = current_step()  # A retry of the step must get the same key, to find the same run.
    key = step.key_for(digest(index.name, draft.id, draft.digest)) if step else new_id("chunks")
    content = await asyncio.to_thread(dumps, [entry.chunk for entry in draft.entries])
    (await Bucket(batch.scope, UPLOADS, shared=False).upload(key, content)).unwrap()
    file = StoredFile(
        id=draft.id,
        storage_key=f"{UPLOADS}/{key}",
        metadata=draft.labels,
        described=draft.provenance.described,
        is_chunked=True,
    )
    report = await batch.run([file], ticket=ticket)
    if report.skipped:
        raise OutlastError(report.skipped[0].code, report.skipped[0].reason)
    return report.ingested[0]

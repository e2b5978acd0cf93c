"""The system workflow behind large ingests: a step for each document.

A retried step finds the vectors of its finished batches in the database, so batches need no journal
entries.
"""

import asyncio
import functools
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from outlast.core.codec import Json, Record, loads
from outlast.core.documents import (
    MAX_FILES,
    UPLOADS,
    Chunk,
    Ingested,
    IngestReport,
    Skipped,
    checked_document_id,
)
from outlast.core.errors import OutlastError
from outlast.core.events import StateChanged
from outlast.core.ids import digest
from outlast.core.runs import RAG_INGEST
from outlast.durable.commands import RunStep
from outlast.durable.instance import require_workflow
from outlast.durable.scope import require_step
from outlast.durable.workflows import workflow
from outlast.rag import sources
from outlast.rag.indexing import Index, Progress, checked_metadata, draft_of
from outlast.services.scope import AMBIENT, Scope
from outlast.services.storage import Bucket

AT_ONCE = 4
RETRIES = 10

_ITS_OWN_FAULT = ("document_", "storage_not_found", "storage_key", "request_", "value_", "secret_")


class StoredFile(Record):
    """A file in object storage that is to be ingested as one document."""

    model_config = ConfigDict(extra="forbid")

    id: str
    storage_key: str
    metadata: dict[str, Any] = {}
    encoding: str | None = None
    is_chunked: bool = False
    """Whether the file is a JSON list of chunks, which needs no parsing."""


def _distinct(files: list[StoredFile]) -> list[StoredFile]:
    if twice := [id for id, count in Counter(file.id for file in files).items() if count > 1]:
        raise ValueError(f"two files have the id {twice[0]!r:.200}")
    return files


Files = Annotated[list[StoredFile], Field(max_length=MAX_FILES), AfterValidator(_distinct)]


@workflow(name=RAG_INGEST)
async def ingest_run(
    collection: str,
    files: Files,
    size: int = sources.SIZE,
    overlap: int | None = None,
    reembed: bool = False,
    owner: str = "",
) -> IngestReport:
    """Ingest stored files, or embed a collection again."""
    instance, room, ended = require_workflow("An ingest"), asyncio.Semaphore(AT_ONCE), list[str]()
    job = _Job(Scope(AMBIENT, owner or None), collection, size, overlap)

    async def ingest(file: StoredFile) -> Ingested | Skipped:
        async with room:
            outcome = await _step("ingest", file.id, functools.partial(job.ingest, file))
        ended.append(file.id)
        instance.emit(StateChanged(key="documents", value={"done": len(ended), "of": len(files)}))
        return Skipped(**outcome) if "reason" in outcome else Ingested(**outcome)

    try:
        if reembed:
            await _step("reembed", collection, job.reembed)
        outcomes = await asyncio.gather(*map(ingest, files))
    except asyncio.CancelledError:  # A failed run keeps its uploads, for a retry.
        await _step("clear", UPLOADS, functools.partial(job.clear, files))
        raise
    await _step("clear", UPLOADS, functools.partial(job.clear, files))
    return IngestReport(
        ingested=[each for each in outcomes if isinstance(each, Ingested)],
        skipped=[each for each in outcomes if isinstance(each, Skipped)],
    )


async def _step(name: str, subject: str, perform: Callable[[], Awaitable[Json]]) -> Json:
    work = RunStep(name=name, fingerprint=digest(subject)[:16], input=subject, perform=perform)
    work.retries, work.retry_any_error = RETRIES, False
    return await require_workflow("An ingest").issue(work)


@dataclass(frozen=True)
class _Job:
    """The settings of one ingest run, and the functions that its steps execute."""

    scope: Scope
    collection: str
    size: int
    overlap: int | None

    async def ingest(self, file: StoredFile) -> Json:
        try:
            chunks, warnings = await self._read(file)
            described = checked_document_id(file.id), chunks, checked_metadata(file.metadata)
            draft = await asyncio.to_thread(draft_of, *described)
        except OutlastError as error:
            if not error.code.startswith(_ITS_OWN_FAULT):
                raise
            return Skipped(id=file.id, code=error.code, reason=error.message).model_dump()
        index = await Index.of(self.scope.platform, self.collection)
        return (await index.put(draft, _progress_events(file.id))).model_dump() | {
            "warnings": warnings
        }

    async def reembed(self) -> None:
        index = await Index.of(self.scope.platform, self.collection)
        await index.reembed(_progress_events(self.collection))

    async def clear(self, files: list[StoredFile]) -> None:
        for file in files:
            if file.storage_key.startswith(f"{UPLOADS}/"):
                await Bucket(self.scope, UPLOADS, False).remove(file.storage_key.partition("/")[2])

    async def _read(self, file: StoredFile) -> tuple[list[Chunk], list[str]]:
        if file.is_chunked:
            bucket, key = sources.stored_at(self.scope, file.storage_key)
            stored = (await bucket.download(key)).unwrap()
            return await asyncio.to_thread(
                lambda: (sources.checked_chunks(file.id, loads(stored)), [])
            )
        parsed = await sources.parse_stored(self.scope, file.storage_key, file.encoding, file.id)
        chunks = await asyncio.to_thread(sources.cut, file.id, parsed, self.size, self.overlap)
        return chunks, parsed.warnings


def _progress_events(subject: str) -> Progress:
    emit = require_step().emit
    return lambda done, of: emit(
        StateChanged(key="chunks", value={"id": subject, "done": done, "of": of})
    )

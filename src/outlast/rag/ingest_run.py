"""The system workflow behind large ingests: a step for each document.

A retried step finds the vectors of its finished batches in the database, so batches need no journal
entries.
"""

import asyncio
import functools
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from outlast.core.callers import Partition
from outlast.core.codec import Json, Record, loads
from outlast.core.documents import (
    MAX_FILES,
    UPLOADS,
    Ingested,
    IngestReport,
    Skipped,
    checked_document_id,
)
from outlast.core.errors import OutlastError
from outlast.core.ids import digest
from outlast.core.runs import RAG_INGEST
from outlast.durable.commands import RunStep
from outlast.durable.instance import require_workflow
from outlast.durable.progress import progress
from outlast.durable.workflows import workflow
from outlast.rag import sources
from outlast.rag.indexing import BATCH, Index, Progress, draft_of, stored_name
from outlast.rag.options import SIZE, IngestOptions
from outlast.rag.store import documents, requests
from outlast.rag.store.documents import DocumentDraft, Provenance
from outlast.services.scope import AMBIENT, Scope
from outlast.services.storage import Bucket

AT_ONCE = 4
RETRIES = 10

_ITS_OWN_FAULT = ("document_", "storage_not_found", "storage_key", "request_", "value_", "secret_")
_READING = ("metadata", "encoding", "include_hidden")


class StoredFile(Record):
    """A file in object storage that is to be ingested as one document."""

    model_config = ConfigDict(extra="forbid")

    id: str
    storage_key: str
    metadata: dict[str, Any] | None = None
    encoding: str | None = None
    include_hidden: bool = False
    origin: str | None = None
    described: dict[str, Any] = {}
    """Metadata under the reserved keys that the stored file cannot tell, such as its date."""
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
    size: int = SIZE,
    overlap: int | None = None,
    reembed: bool = False,
    owner: str = "",
    ticket: int = 0,
    gone: list[str] | None = None,
    may_replace: bool = False,
    partition: str = "",
) -> IngestReport:
    """Ingest stored files and delete the documents that are `gone`, or embed a collection again."""
    room, ended = asyncio.Semaphore(AT_ONCE), list[str]()
    scope = Scope(AMBIENT, owner or None, Partition.split(partition)[0])
    job = _Job(scope, stored_name(scope, collection), size, overlap, ticket, may_replace)

    async def ingest(file: StoredFile) -> Ingested | Skipped:
        async with room:
            outcome = await _step("ingest", file.id, functools.partial(job.ingest, file))
        ended.append(file.id)
        progress(len(ended), len(files), "documents")
        return Skipped(**outcome) if "reason" in outcome else Ingested(**outcome)

    try:
        if reembed:
            await _step("reembed", collection, job.reembed)
        outcomes = await asyncio.gather(*map(ingest, files))
        # This comes last, so that a renamed file finds the vectors of its old name.
        deleted = (
            await _step("delete", collection, functools.partial(job.delete, gone)) if gone else []
        )
    except asyncio.CancelledError:  # A failed run keeps its uploads, for a retry.
        await _step("clear", UPLOADS, functools.partial(job.abandon, files))
        raise
    await _step("clear", UPLOADS, functools.partial(job.clear, files))
    return IngestReport(
        ingested=[each for each in outcomes if isinstance(each, Ingested)],
        skipped=[each for each in outcomes if isinstance(each, Skipped)],
        deleted=deleted,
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
    ticket: int
    may_replace: bool

    async def ingest(self, file: StoredFile) -> Json:
        try:
            draft, warnings = await self._read(file)
            index, report = (
                await Index.of(self.scope.platform, self.collection),
                _chunks_of(file.id),
            )
            done = await index.put(draft, self.ticket, report, may_replace=self.may_replace)
        except OutlastError as error:
            if not error.code.startswith(_ITS_OWN_FAULT):
                raise
            await self._withdraw([file])
            return Skipped(id=file.id, code=error.code, reason=error.message).model_dump()
        return done.model_dump() | {"warnings": warnings}

    async def delete(self, ids: list[str]) -> list[str]:
        write = self.scope.platform.store.write
        return await write(documents.remove_named, self.collection, ids, self.ticket)

    async def abandon(self, files: list[StoredFile]) -> None:
        await self._withdraw(files)
        await self.clear(files)

    async def _withdraw(self, files: list[StoredFile]) -> None:
        ids = [file.id for file in files]
        await self.scope.platform.store.write(requests.withdraw, self.collection, self.ticket, ids)

    async def reembed(self) -> None:
        index = await Index.of(self.scope.platform, self.collection)
        await index.reembed(_chunks_of(Partition.split(self.collection)[1]))

    async def clear(self, files: list[StoredFile]) -> None:
        for file in files:
            if file.storage_key.startswith(f"{UPLOADS}/"):
                await Bucket(self.scope, UPLOADS, False).remove(file.storage_key.partition("/")[2])

    async def _read(self, file: StoredFile) -> tuple[DocumentDraft, list[str]]:
        id, given = checked_document_id(file.id), file.model_dump(include={*_READING})
        options = IngestOptions(size=self.size, overlap=self.overlap, **given)
        if file.is_chunked:
            bucket, key = sources.stored_at(self.scope, file.storage_key)
            stored, warnings, read = (await bucket.download(key)).unwrap(), [], Provenance()
            chunks = await asyncio.to_thread(lambda: sources.checked_chunks(id, loads(stored)))
        else:
            parsed, read = await sources.parse_stored(self.scope, file.storage_key, id, options)
            chunks = await asyncio.to_thread(sources.cut, id, parsed, self.size, self.overlap)
            warnings = parsed.warnings
        source = replace(read, origin=file.origin, described=read.described | file.described)
        return await asyncio.to_thread(draft_of, id, chunks, options.metadata, source), warnings


def _chunks_of(subject: str) -> Progress:
    """Only a document of several batches reports, so that a bar of small files does not jump."""
    return lambda done, of: progress(done, of, f"chunks of {subject}") if of > BATCH else None

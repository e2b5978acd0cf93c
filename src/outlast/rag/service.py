"""`ambient.rag`. Collections are the workspace's, so every agent can search them."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from outlast.core.codec import Codec, Json, dumps
from outlast.core.documents import (
    UPLOADS,
    Chunk,
    Collection,
    Document,
    Hits,
    Ingested,
    IngestReport,
    Parsed,
    checked_document_id,
)
from outlast.core.errors import OutlastError, UsageError
from outlast.core.ids import digest, new_id
from outlast.core.pages import Page
from outlast.core.runs import RAG_INGEST
from outlast.db.paging import PAGE
from outlast.documents import formats
from outlast.durable.scope import current_step
from outlast.rag import sources
from outlast.rag.embedding import unit
from outlast.rag.indexing import (
    BATCH,
    Index,
    checked_collection,
    checked_metadata,
    draft_of,
)
from outlast.rag.ingest_run import Files, StoredFile
from outlast.rag.search import MAX_QUERY, MAX_TOP_K, Query, search
from outlast.rag.sources import SIZE, GivenChunk
from outlast.rag.store import collections, documents
from outlast.rag.store.documents import DocumentDraft
from outlast.rag.store.filters import Filter
from outlast.services.service import Service, operation, write_operation
from outlast.services.storage import Bucket
from outlast.services.workflows import Workflows

DEFAULT = "default"
LARGE = 4 * BATCH
"""With more chunks than this to embed, an ingest is a run of its own."""

_FILES = Codec[list[StoredFile]](Files, "The list of files")


class Rag(Service):
    capability = "rag.basic"

    @operation
    async def parse(
        self,
        file: bytes | os.PathLike[str] | None = None,
        *,
        name: str | None = None,
        storage_key: str | None = None,
        encoding: str | None = None,
    ) -> Parsed:
        """The text of a `Path`, of bytes with their file's `name`, or of a stored object."""
        if storage_key is not None and file is None:
            return await sources.parse_stored(self._scope, storage_key, encoding, storage_key)
        if isinstance(file, os.PathLike):
            return await asyncio.to_thread(_parse_path, Path(file), name, encoding)
        if not isinstance(file, bytes) or not name:
            raise UsageError("parse takes a Path, or bytes and name=, or storage_key=.")
        return await asyncio.to_thread(formats.parse, name, file, encoding)

    @operation
    async def chunk(
        self, text: str | Parsed, *, size: int = SIZE, overlap: int | None = None
    ) -> list[Chunk]:
        """Cut Markdown or a parsed file. Sizes are in characters, and the overlap is a tenth."""
        return await asyncio.to_thread(_cut, "The text", text, size, overlap)

    @write_operation
    async def ingest(
        self,
        *,
        id: str,
        text: str | Parsed | None = None,
        chunks: Iterable[GivenChunk] | None = None,
        storage_key: str | None = None,
        collection: str = DEFAULT,
        metadata: Mapping[str, object] | None = None,
        encoding: str | None = None,
        size: int = SIZE,
        overlap: int | None = None,
    ) -> Ingested:
        """Add a document, or replace the one with this id. Searches see the old one or the new.

        Args:
            storage_key: A file in one of the caller's buckets, as `bucket/key`.
        """
        if sum(each is not None for each in (text, chunks, storage_key)) != 1:
            raise UsageError("ingest takes exactly one of text=, chunks= and storage_key=.")
        id, labels = checked_document_id(id), checked_metadata(metadata)
        index = await Index.of(self._platform, collection)
        if storage_key is not None:
            text = await sources.parse_stored(self._scope, storage_key, encoding, id)

        def prepare() -> DocumentDraft:
            if text is None:
                return draft_of(id, sources.checked_chunks(id, chunks or ()), labels)
            return draft_of(id, _cut(id, text, size, overlap), labels)

        draft = await asyncio.to_thread(prepare)
        is_large = len(draft.entries) > LARGE and len(await index.unembedded(draft)) > LARGE
        ingested = await (self._in_a_run(collection, draft) if is_large else index.put(draft))
        return ingested.model_copy(update={"warnings": getattr(text, "warnings", [])})

    @write_operation
    async def start_ingest(
        self,
        files: Sequence[Mapping[str, object]],
        *,
        collection: str = DEFAULT,
        size: int = SIZE,
        overlap: int | None = None,
    ) -> str:
        """Start a run that ingests stored files and reports those that it skips. Gives its id.

        Args:
            files: Each has `id` and `storage_key`, and perhaps `metadata` and `encoding`.
        """
        sources.checked_sizes(size, overlap)
        checked = _FILES.decode(files)
        for encoding in {file.encoding for file in checked}:
            formats.checked_encoding(encoding)
        input = self._input(collection, checked) | {"size": size, "overlap": overlap}
        return (await Workflows(self._scope).start(RAG_INGEST, input)).unwrap()

    @write_operation
    async def reembed(self, collection: str = DEFAULT) -> str:
        """Start a run that moves a collection to the configured model. Gives its id."""
        await self._store.read(collections.get, collection)
        input = self._input(collection, []) | {"reembed": True}
        return (await Workflows(self._scope).start(RAG_INGEST, input)).unwrap()

    @operation
    async def retrieve(
        self,
        text: str | Sequence[float] | None = None,
        *,
        embedding: Sequence[float] | None = None,
        collection: str = DEFAULT,
        top_k: int = 5,
        filter: Filter | None = None,
    ) -> Hits:
        """The chunks that best fit a plain text, an embedding, or a text and its embedding."""
        if not isinstance(text, str | None):
            text, embedding = None, text
        if text is not None and len(text) > MAX_QUERY:
            raise OutlastError("request_invalid", f"A query may have {MAX_QUERY:,} characters.")
        if not (words := formats.cleaned(text or "")) and embedding is None:
            raise OutlastError("request_invalid", "The query is empty.")
        if type(top_k) is not int or not 1 <= top_k <= MAX_TOP_K:
            raise OutlastError("request_invalid", f"top_k must be from 1 to {MAX_TOP_K}.")
        vector = None if embedding is None else unit(embedding)
        query = Query(checked_collection(collection), words or None, vector, top_k, filter)
        return await search(self._platform, query)

    @write_operation
    async def delete(self, id: str, *, collection: str = DEFAULT) -> bool:
        """Whether there was such a document."""
        return bool(
            await self._store.write(documents.remove, collection, checked_document_id(id), None)
        )

    @write_operation
    async def delete_where(self, filter: Filter, *, collection: str = DEFAULT) -> int:
        """Delete the documents whose metadata passes a filter, and say how many they were."""
        if not filter:
            problem = "An empty filter would delete every document. Use delete_collection for that."
            raise OutlastError("request_invalid", problem)
        return await self._store.write(documents.remove, collection, None, filter)

    @write_operation
    async def delete_collection(self, collection: str) -> int:
        """Delete all its documents, and say how many they were."""
        return await self._store.write(documents.remove, collection, None, None)

    @operation
    async def list_collections(self) -> list[Collection]:
        return await self._store.read(collections.every)

    @operation
    async def list_documents(
        self,
        collection: str = DEFAULT,
        *,
        filter: Filter | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[Document]:
        return await self._store.read(documents.search, collection, filter, cursor, limit)

    @operation
    async def list_chunks(
        self, id: str, *, collection: str = DEFAULT, cursor: str | None = None, limit: int = PAGE
    ) -> Page[Chunk]:
        return await self._store.read(documents.chunks_of, collection, id, cursor, limit)

    async def _in_a_run(self, collection: str, draft: DocumentDraft) -> Ingested:
        step = current_step()  # Its next attempt has to arrive at the same run.
        key = step.key_for(digest(collection, draft.id, draft.digest)) if step else new_id("chunks")
        content = await asyncio.to_thread(dumps, [entry.chunk for entry in draft.entries])
        (await Bucket(self._scope, UPLOADS, shared=False).upload(key, content)).unwrap()
        file = StoredFile(
            id=draft.id, storage_key=f"{UPLOADS}/{key}", metadata=draft.metadata, is_chunked=True
        )
        run = await Workflows(self._scope).start_and_wait(
            RAG_INGEST, self._input(collection, [file])
        )
        report = IngestReport(**run.unwrap())
        if report.skipped:
            raise OutlastError(report.skipped[0].code, report.skipped[0].reason)
        return report.ingested[0]

    def _input(self, collection: str, files: Sequence[StoredFile]) -> dict[str, Json]:
        listed = [file.model_dump(exclude_defaults=True) for file in files]
        owner = self._scope.owner
        return {"collection": checked_collection(collection), "files": listed, "owner": owner}


def _cut(name: str, text: str | Parsed, size: int, overlap: int | None) -> list[Chunk]:
    parsed = text if isinstance(text, Parsed) else sources.parse_text(name, text)
    return sources.cut(name, parsed, size, overlap)


def _parse_path(path: Path, name: str | None, encoding: str | None) -> Parsed:
    try:
        formats.admit(name or str(path), path.stat().st_size)
        return formats.parse(name or str(path), path.read_bytes(), encoding)
    except OSError as error:
        raise OutlastError(
            "document_unreadable", f"{path} cannot be read: {error.strerror}."
        ) from None

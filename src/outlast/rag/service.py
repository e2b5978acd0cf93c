"""`ambient.rag`. Collections belong to the workspace, so every agent can search them."""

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
"""An ingest with more chunks than this to embed is executed as a separate run."""

_FILES = Codec[list[StoredFile]](Files, "The list of files")


class Rag(Service):
    """Ingests documents into collections, and searches them by keyword and by meaning."""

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
        """Extract the text of a file, without storing it. Give either `file` or `storage_key`.

        Args:
            file: A `Path`, or the file's bytes.
            name: The file's name, such as `terms.pdf`. Required with bytes.
            storage_key: A file in one of the caller's buckets, as `bucket/key`.
            encoding: The character encoding of a text file.
        """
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
        """Split Markdown or a parsed file into chunks, without storing them.

        Args:
            size: The most characters in a chunk, from 50 to 20,000.
            overlap: How many characters neighbouring chunks may share. By default a tenth of
                `size`, and at most half.
        """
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
        """Add a document to a collection, or replace the document with the same id.

        Give exactly one of `text`, `chunks` and `storage_key`. A search sees either the old
        document or the new one, never a mix.

        Args:
            id: The document's name in the collection. Search results cite it.
            text: Markdown, plain text, or the result of `parse`.
            chunks: Your own chunks, as strings, dicts or `Chunk`s. They are not split again.
            storage_key: A file in one of the caller's buckets, as `bucket/key`.
            collection: The collection's name. It is created if it does not exist.
            metadata: JSON values that filters can test, up to 8 KiB.
            encoding: The character encoding of the stored file, if it is a text file.
            size: The most characters in a chunk, from 50 to 20,000.
            overlap: How many characters neighbouring chunks may share. By default a tenth of
                `size`, and at most half.

        Example:
            result = await ambient.rag.ingest(
                id="refunds", text="Refunds take five days.", metadata={"lang": "en"}
            )
            print(result.unwrap().chunks)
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
        """Start a run that ingests stored files, and return the run's id.

        The run skips files that it cannot read, and lists them in its output.

        Args:
            files: Each has `id` and `storage_key`, and optionally `metadata` and `encoding`. These
                mean the same as in `ingest`.
            size: The most characters in a chunk.
            overlap: How many characters neighbouring chunks may share.
        """
        sources.checked_sizes(size, overlap)
        checked = _FILES.decode(files)
        for encoding in {file.encoding for file in checked}:
            formats.checked_encoding(encoding)
        input = self._input(collection, checked) | {"size": size, "overlap": overlap}
        return (await Workflows(self._scope).start(RAG_INGEST, input)).unwrap()

    @write_operation
    async def reembed(self, collection: str = DEFAULT) -> str:
        """Start a run that embeds a collection again with the configured model.

        Returns the run's id. Searches use the old vectors until the new ones are complete.
        """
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
        """Find the chunks that best match a query, the best first.

        A text is searched by keyword and, if the collection has embeddings, also by meaning.

        Args:
            text: The query in plain words. A list of numbers here is taken as `embedding`.
            embedding: The query's vector, from the collection's model. Without `text`, the search
                is by vector only.
            top_k: The most chunks to return, from 1 to 100.
            filter: Conditions on the documents' metadata, which must all hold. Each key takes a
                value, or tests such as `{"$gte": 2024}`. The tests are `$eq`, `$ne`, `$in`, `$nin`,
                `$gt`, `$gte`, `$lt` and `$lte`.

        Example:
            found = await ambient.rag.retrieve("How long do refunds take?", filter={"lang": "en"})
            for hit in found.unwrap():
                print(hit.source, hit.content)
        """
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
        """Delete a document, and return whether it existed."""
        return bool(
            await self._store.write(documents.remove, collection, checked_document_id(id), None)
        )

    @write_operation
    async def delete_where(self, filter: Filter, *, collection: str = DEFAULT) -> int:
        """Delete the documents whose metadata matches a filter, and return their number.

        Args:
            filter: Conditions on the metadata, as in `retrieve`. It must not be empty.
        """
        if not filter:
            problem = "An empty filter would delete every document. Use delete_collection for that."
            raise OutlastError("request_invalid", problem)
        return await self._store.write(documents.remove, collection, None, filter)

    @write_operation
    async def delete_collection(self, collection: str) -> int:
        """Delete all the documents of a collection, and return their number."""
        return await self._store.write(documents.remove, collection, None, None)

    @operation
    async def list_collections(self) -> list[Collection]:
        """List the collections that have documents, with their sizes and embedding models."""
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
        """Return a page of a collection's documents, ordered by id.

        Args:
            filter: Conditions on the metadata, as in `retrieve`.
            cursor: The `next_cursor` of the previous page.
        """
        return await self._store.read(documents.search, collection, filter, cursor, limit)

    @operation
    async def list_chunks(
        self, id: str, *, collection: str = DEFAULT, cursor: str | None = None, limit: int = PAGE
    ) -> Page[Chunk]:
        """Return a page of a document's chunks, in their order in the document.

        Args:
            id: The document's id.
            cursor: The `next_cursor` of the previous page.
        """
        return await self._store.read(documents.chunks_of, collection, id, cursor, limit)

    async def _in_a_run(self, collection: str, draft: DocumentDraft) -> Ingested:
        step = current_step()  # A retry of the step must get the same key, to find the same run.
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

"""`ambient.rag`. Every agent can search a collection of the workspace, a tenant or a user."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from outlast.core.callers import Per
from outlast.core.documents import (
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
from outlast.core.pages import Page
from outlast.db.paging import PAGE
from outlast.documents import formats
from outlast.documents.files import DocumentFile
from outlast.rag import sources
from outlast.rag.batches import FILES, Batch
from outlast.rag.embedding import unit
from outlast.rag.indexing import occasion, stored_name
from outlast.rag.options import SIZE, IngestOptions
from outlast.rag.search import MAX_QUERY, MAX_TOP_K, Query, search
from outlast.rag.single_ingest import ingest_one
from outlast.rag.sources import GivenChunk
from outlast.rag.store import collections, documents
from outlast.rag.store.filters import Filter
from outlast.services.service import Service, operation, write_operation

DEFAULT = "default"


class Rag(Service):
    """Ingests documents into collections, and searches them by keyword and by meaning.

    With `per="tenant"` or `per="user"`, a method uses the collection and the buckets of the run's
    tenant or user. If the run has none, the error is `caller_required`.
    """

    capability = "rag.basic"

    @operation
    async def parse(
        self,
        file: bytes | os.PathLike[str] | None = None,
        *,
        name: str | None = None,
        storage_key: str | None = None,
        encoding: str | None = None,
        include_hidden: bool = False,
        per: Per | None = None,
    ) -> Parsed:
        """Extract the text of a file, without storing it. Give either `file` or `storage_key`.

        Args:
            file: A `Path`, or the file's bytes.
            name: The file's name, such as `terms.pdf`. Required with bytes.
            storage_key: A file in one of the caller's buckets, as `bucket/key`.
            encoding: The character encoding of a text file.
            include_hidden: Also read hidden rows, columns, slides and text, and speaker notes.
        """
        options = IngestOptions(encoding=encoding, include_hidden=include_hidden)
        if storage_key is not None and file is None:
            return (
                await sources.parse_stored(self._scope.per(per), storage_key, storage_key, options)
            )[0]
        if isinstance(file, os.PathLike):
            name = name or str(file)
            file = await asyncio.to_thread(sources.bytes_of, Path(file), name)
        if not isinstance(file, bytes) or not name:
            raise UsageError("parse takes a Path, or bytes and name=, or storage_key=.")
        return await sources.parse(
            self._platform, DocumentFile(name, file, encoding, include_hidden)
        )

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
        return await asyncio.to_thread(sources.cut, "The text", text, size, overlap)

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
        include_hidden: bool = False,
        size: int = SIZE,
        overlap: int | None = None,
        per: Per | None = None,
    ) -> Ingested:
        """Add a document to a collection, or replace the document with the same id.

        Give exactly one of `text`, `chunks` and `storage_key`. A search sees either the old
        document or the new one, never a mix. Of two requests for one id, the later wins.

        Args:
            id: The document's name in the collection. Search results cite it.
            text: Markdown, plain text, or the result of `parse`.
            chunks: Your own chunks, as strings, dicts or `Chunk`s. They are not split again.
            storage_key: A file in one of the caller's buckets, as `bucket/key`.
            collection: The collection's name. It is created if it does not exist.
            metadata: JSON values that filters can test, up to 8 KiB. If it is left out, a
                document keeps what it has.
            encoding: The character encoding of the stored file, if it is a text file.
            include_hidden: Also read hidden rows, columns, slides and text, and speaker notes.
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
        options = IngestOptions(
            metadata=metadata,
            encoding=encoding,
            include_hidden=include_hidden,
            size=size,
            overlap=overlap,
        )
        batch = self._batch(collection, per, options)
        return await ingest_one(batch, id, text=text, chunks=chunks, storage_key=storage_key)

    @write_operation
    async def sync(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        bucket: str | None = None,
        collection: str = DEFAULT,
        metadata: Mapping[str, object] | None = None,
        encoding: str | None = None,
        include_hidden: bool = False,
        size: int = SIZE,
        overlap: int | None = None,
        dry_run: bool = False,
        per: Per | None = None,
    ) -> IngestReport:
        """Make a collection equal to a folder or a bucket, and wait until it is.

        New and changed files are ingested. Documents that came from there and whose files are gone
        are deleted. A source that is missing or empty is an error. The other options are as for
        `ingest`.

        Args:
            folder: A folder of this machine. A relative path begins at the workspace.
            bucket: One of the caller's buckets, or a folder in it, such as `files/policies`.
            dry_run: Change nothing, and report what would change.
        """
        if (folder is None) == (bucket is None):
            raise UsageError("sync takes either a folder or bucket=.")
        options = IngestOptions(
            metadata=metadata,
            encoding=encoding,
            include_hidden=include_hidden,
            size=size,
            overlap=overlap,
        )
        batch = self._batch(collection, per, options)
        if folder is None:
            return await batch.sync_bucket(bucket or "", dry_run=dry_run)
        return await batch.sync_folder(Path(folder), dry_run=dry_run)

    @write_operation
    async def start_ingest(
        self,
        files: Sequence[Mapping[str, object]],
        *,
        collection: str = DEFAULT,
        size: int = SIZE,
        overlap: int | None = None,
        per: Per | None = None,
    ) -> str:
        """Start a run that ingests stored files, and return the run's id.

        The run skips files that it cannot read, and lists them in its output.

        Args:
            files: Each has `id` and `storage_key`, and optionally `metadata`, `encoding` and
                `include_hidden`. These mean the same as in `ingest`.
            size: The most characters in a chunk.
            overlap: How many characters neighbouring chunks may share.
        """
        checked = FILES.decode(files)
        for encoding in {file.encoding for file in checked}:
            formats.checked_encoding(encoding)
        batch = self._batch(collection, per, IngestOptions(size=size, overlap=overlap))
        return await batch.start(checked)

    @write_operation
    async def reembed(self, collection: str = DEFAULT, *, per: Per | None = None) -> str:
        """Start a run that embeds a collection again with the configured model.

        Returns the run's id. Searches use the old vectors until the new ones are complete.
        """
        batch = self._batch(collection, per, IngestOptions())
        await self._store.read(collections.get, batch.name)
        return await batch.start([], ticket=0, reembed=True)

    @operation
    async def retrieve(
        self,
        text: str | Sequence[float] | None = None,
        *,
        embedding: Sequence[float] | None = None,
        collection: str = DEFAULT,
        top_k: int = 5,
        filter: Filter | None = None,
        min_similarity: float | Literal["auto"] | None = None,
        per: Per | None = None,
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
                `$gt`, `$gte`, `$lt`, `$lte` and `$prefix`. `$or` and `$and` take lists of filters.
            min_similarity: Leave out chunks that are less similar to the query than this, unless
                they have most of its words. `"auto"` suits the limit to the embedding model.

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
        query = Query(
            self._stored(collection, per), words or None, vector, top_k, filter, min_similarity
        )
        return await search(self._platform, query)

    @write_operation
    async def delete(self, id: str, *, collection: str = DEFAULT, per: Per | None = None) -> bool:
        """Delete a document, and return whether it existed."""
        return bool(
            await self._delete(self._stored(collection, per), checked_document_id(id), None)
        )

    @write_operation
    async def delete_where(
        self, filter: Filter, *, collection: str = DEFAULT, per: Per | None = None
    ) -> int:
        """Delete the documents whose metadata matches a filter, and return their number.

        Args:
            filter: Conditions on the metadata, as in `retrieve`. It must not be empty.
        """
        if not filter:
            problem = "An empty filter would delete every document. Use delete_collection for that."
            raise OutlastError("request_invalid", problem)
        return await self._delete(self._stored(collection, per), None, filter)

    @write_operation
    async def delete_collection(self, collection: str, *, per: Per | None = None) -> int:
        """Delete all the documents of a collection, and return their number."""
        return await self._delete(self._stored(collection, per), None, None)

    @operation
    async def list_collections(self, *, per: Per | None = None) -> list[Collection]:
        """List the collections that have documents, with their sizes and embedding models."""
        return await self._store.read(collections.every, self._scope.per(per).names)

    @operation
    async def list_documents(
        self,
        collection: str = DEFAULT,
        *,
        filter: Filter | None = None,
        outdated: bool = False,
        cursor: str | None = None,
        limit: int = PAGE,
        per: Per | None = None,
    ) -> Page[Document]:
        """Return a page of a collection's documents, ordered by id.

        Args:
            filter: Conditions on the metadata, as in `retrieve`.
            outdated: Only those that an earlier release has read.
            cursor: The `next_cursor` of the previous page.
        """
        name = self._stored(collection, per)
        return await self._store.read(documents.search, name, filter, outdated, cursor, limit)

    @operation
    async def list_chunks(
        self,
        id: str,
        *,
        collection: str = DEFAULT,
        cursor: str | None = None,
        limit: int = PAGE,
        per: Per | None = None,
    ) -> Page[Chunk]:
        """Return a page of a document's chunks, in their order in the document.

        Args:
            id: The document's id.
            cursor: The `next_cursor` of the previous page.
        """
        name = self._stored(collection, per)
        return await self._store.read(documents.chunks_of, name, id, cursor, limit)

    def _batch(self, collection: str, per: Per | None, options: IngestOptions) -> Batch:
        return Batch(self._scope.per(per), collection, options)

    def _stored(self, collection: str, per: Per | None) -> str:
        return stored_name(self._scope.per(per), collection)

    async def _delete(self, collection: str, id: str | None, filter: Filter | None) -> int:
        when = occasion(self._platform, collection, "delete", id)
        return await self._store.write(documents.remove, collection, id, filter, when)

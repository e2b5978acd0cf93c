"""Documents and their chunks. A document changes in one transaction, with both indexes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from outlast.core.codec import Json
from outlast.core.documents import Chunk, Document
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.db import audit
from outlast.db.database import Tx
from outlast.db.paging import check_limit
from outlast.rag.store import collections, filters, keywords, vectors
from outlast.rag.store.collections import CollectionRow
from outlast.rag.store.filters import Condition, Filter
from outlast.rag.tables import SPAN, chunks, documents, facets, terms


@dataclass(frozen=True)
class IndexedChunk:
    """A chunk, ready to be indexed."""

    chunk: Chunk
    hash: str
    terms: str

    @property
    def words(self) -> int:
        return self.terms.count(" ") + 1


@dataclass(frozen=True)
class DocumentDraft:
    """A document that has been split into chunks, and is not stored yet."""

    id: str
    metadata: dict[str, Json]
    entries: Sequence[IndexedChunk]
    digest: str
    """A hash of the chunks and the metadata."""


def digest_of(tx: Tx, corpus: CollectionRow, id: str) -> str | None:
    found: str | None = tx.scalar(sa.select(documents.c.digest).where(*_named(corpus, id)))
    return found


def put(tx: Tx, corpus: CollectionRow, draft: DocumentDraft, now: datetime) -> None:
    _, earlier = _erase(tx, _named(corpus, draft.id))
    row = {"collection": corpus.number, "id": draft.id, "metadata": draft.metadata}
    row |= {"digest": draft.digest, "chunks": len(draft.entries), "updated_at": now}
    row["words"] = sum(entry.words for entry in draft.entries)
    document = tx.scalar(documents.insert().returning(documents.c.number), row)
    if described := [{"document": document, **f} for f in filters.facets_of(draft.metadata)]:
        tx.execute(facets.insert(), described)
    numbered = list(enumerate(draft.entries, corpus.number * SPAN + corpus.revision))
    owners = {"document": document, "collection": corpus.number}
    tx.execute(
        chunks.insert(),
        [
            {"number": n, "hash": e.hash, "words": e.words, **owners, **vars(e.chunk)}
            for n, e in numbered
        ],
    )
    keywords.add(tx, [(number, entry.terms) for number, entry in numbered])
    vectors.release(tx, corpus, earlier)
    collections.revise(tx, corpus, len(numbered))


def remove(tx: Tx, name: str, id: str | None, filter: Filter | None) -> int:
    """Delete the documents that match `id` and `filter`, where given. Returns their number."""
    conditions = filters.passing(documents.c.number, filter)
    if collections.find(tx, name) is None:
        return 0
    corpus = collections.take(tx, name)
    own = [documents.c.collection == corpus.number] if id is None else _named(corpus, id)
    count, hashes = _erase(tx, [*own, *conditions])
    if collections.is_empty(tx, corpus):
        vectors.keep_only(tx, corpus, None)
    else:
        vectors.release(tx, corpus, hashes)
    if count:
        collections.revise(tx, corpus)
        audit.record(tx, "document.deleted", audit.owned(name, id or f"{count} documents"))
    return count


def _erase(tx: Tx, which: Sequence[Condition]) -> tuple[int, set[str]]:
    """Delete the matching documents. Returns their number and the hashes of their chunks."""
    theirs = chunks.c.document.in_(sa.select(documents.c.number).where(*which))
    if not (hashes := set(tx.scalars(sa.select(chunks.c.hash).where(theirs)))):
        return 0, hashes
    tx.execute(terms.delete().where(terms.c.rowid.in_(sa.select(chunks.c.number).where(theirs))))
    return tx.execute(documents.delete().where(*which)).rowcount, hashes


def search(
    tx: Tx, name: str, filter: Filter | None, cursor: str | None, limit: int
) -> Page[Document]:
    """Return a page of documents, ordered by id. The cursor is the previous page's last id."""
    check_limit(limit)
    conditions = filters.passing(documents.c.number, filter)
    if (corpus := collections.find(tx, name)) is None:
        return Page(data=[])
    rows = documents.select().where(documents.c.id > (cursor or ""), *conditions)
    rows = rows.filter_by(collection=corpus.number).order_by(documents.c.id).limit(limit + 1)
    found = [Document.model_validate(row) for row in tx.execute(rows).mappings()]
    return Page(data=found[:limit], next_cursor=found[limit - 1].id if found[limit:] else None)


def chunks_of(tx: Tx, name: str, id: str, cursor: str | None, limit: int) -> Page[Chunk]:
    """Return a page of a document's chunks, in order. The cursor is the number to skip."""
    check_limit(limit)
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
        raise OutlastError("request_invalid", "cursor must be the next_cursor of a page.")
    corpus, start = collections.get(tx, name), int(cursor or 0)
    if (number := tx.scalar(sa.select(documents.c.number).where(*_named(corpus, id)))) is None:
        problem = f"The collection '{name}' has no document {id!r:.200}."
        raise OutlastError("document_not_found", problem)
    rows = chunks.select().filter_by(document=number).order_by(chunks.c.number).offset(start)
    found = [Chunk.model_validate(row) for row in tx.execute(rows.limit(limit + 1)).mappings()]
    return Page(data=found[:limit], next_cursor=str(start + limit) if found[limit:] else None)


def passages(tx: Tx, numbers: Sequence[int]) -> dict[int, Any]:
    """Chunks by their numbers, each with its document's id and metadata."""
    rows = sa.select(chunks, documents.c.id.label("document_id"), documents.c.metadata)
    found = tx.execute(rows.join(documents).where(chunks.c.number.in_(numbers))).mappings()
    return {row["number"]: row for row in found}


def _named(corpus: CollectionRow, id: str) -> list[Condition]:
    return [documents.c.collection == corpus.number, documents.c.id == id]

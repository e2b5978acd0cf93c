"""Documents and their chunks. A document changes in one transaction, with both indexes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from outlast.core.callers import Partition
from outlast.core.codec import Json, dumps
from outlast.core.documents import READER, RESERVED, Chunk, Document, Located
from outlast.core.errors import OutlastError
from outlast.core.ids import digest
from outlast.core.pages import Page
from outlast.db import audit
from outlast.db.paging import check_limit
from outlast.db.transaction import Tx
from outlast.rag.store import collections, filters, keywords, requests, vectors
from outlast.rag.store.collections import CollectionRow
from outlast.rag.store.filters import Condition, Filter
from outlast.rag.store.requests import Labels, Occasion
from outlast.rag.tables import SPAN, chunks, documents, facets, terms

_IS_OUTDATED = sa.func.coalesce(documents.c.reader, 0) < READER


@dataclass(frozen=True)
class IndexedChunk:
    """A chunk, ready to be indexed."""

    chunk: Chunk
    hash: str
    terms: str

    @property
    def words(self) -> int:
        return self.terms.count(" ") + 1


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """Where a document comes from."""

    described: dict[str, Json] = field(default_factory=dict)
    """Its metadata under the reserved keys."""
    origin: str | None = None
    reading: str | None = None


@dataclass(frozen=True)
class DocumentDraft:
    """A document that has been split into chunks, and is not stored yet."""

    id: str
    labels: Labels | None
    """The metadata that the caller gave. None keeps what the document has."""
    provenance: Provenance
    entries: Sequence[IndexedChunk]
    digest: str
    """A hash of the chunks."""


def find(tx: Tx, corpus: CollectionRow, id: str) -> sa.Row[*tuple[Any, ...]] | None:
    return tx.execute(documents.select().where(*_named(corpus, id))).first()


def labels_in(metadata: Mapping[str, Json]) -> Labels:
    return {key: value for key, value in metadata.items() if not key.startswith(RESERVED)}


def store(
    tx: Tx, corpus: CollectionRow, draft: DocumentDraft, ticket: int, now: datetime
) -> Literal["added", "replaced", "unchanged", "superseded"]:
    """Apply an ingest, unless a later request for the document has been applied."""
    id, source, earlier = draft.id, draft.provenance, find(tx, corpus, draft.id)
    known = requests.about(tx, corpus, ticket, id, source.origin)
    if known.is_superseded or (earlier and (earlier.ticket or 0) > ticket):
        vectors.release(tx, corpus, {entry.hash for entry in draft.entries})
        return "superseded"
    given = (draft.labels, known.labels, labels_in(earlier.metadata) if earlier else {})
    metadata = next(labels for labels in given if labels is not None) | source.described
    # A file that was only touched is no change.
    whole = digest(READER, draft.digest, dumps(metadata | {"file.date": None}))
    row = {"ticket": ticket, "origin": source.origin, "reading": source.reading, "digest": whole}
    if is_same := earlier is not None and earlier.digest == whole:
        tx.execute(documents.update().where(*_named(corpus, id)).values(row))
    else:
        _put(tx, corpus, draft, {**row, "metadata": metadata, "updated_at": now})
    if known.has_rows:
        requests.settle(tx, corpus, ticket, id)
    for filter in known.later_filters:
        if _delete(tx, corpus, [*_named(corpus, id), *filters.passing(documents.c.number, filter)]):
            requests.note_deleted(tx, corpus, ticket, [id])
            return "superseded"
    return "unchanged" if is_same else "replaced" if earlier else "added"


def _put(tx: Tx, corpus: CollectionRow, draft: DocumentDraft, row: dict[str, Any]) -> None:
    _, earlier = _erase(tx, _named(corpus, draft.id))
    row |= {"collection": corpus.number, "id": draft.id, "reader": READER}
    row |= {"chunks": len(draft.entries), "words": sum(entry.words for entry in draft.entries)}
    document = tx.scalar(documents.insert().returning(documents.c.number), row)
    if described := [{"document": document, **f} for f in filters.facets_of(row["metadata"])]:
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


def remove(tx: Tx, name: str, id: str | None, filter: Filter | None, occasion: Occasion) -> int:
    """Delete one document, or those that pass a filter, or else all. Returns their number."""
    conditions = filters.passing(documents.c.number, filter)
    if collections.find(tx, name) is None:
        return 0
    corpus = collections.take(tx, name)
    ticket = requests.take_ticket(tx, corpus, occasion)
    if id is not None:
        return len(remove_named(tx, name, [id], ticket))
    _require_known_keys(tx, corpus, filter or {})
    deleted = _delete(tx, corpus, [_is_before(corpus, ticket), *conditions])
    requests.note_deleted(tx, corpus, ticket, deleted if filter else ())
    requests.note_filter(tx, corpus, ticket, filter or {})
    if deleted:
        audit.record_owned(tx, "document.deleted", name, f"{len(deleted)} documents")
    return len(deleted)


def remove_named(tx: Tx, name: str, ids: Sequence[str], ticket: int) -> list[str]:
    corpus, deleted = collections.take(tx, name), []
    for id in ids:
        deleted += _delete(tx, corpus, [_is_before(corpus, ticket), documents.c.id == id])
    requests.note_deleted(tx, corpus, ticket, ids)
    for id in deleted:
        audit.record_owned(tx, "document.deleted", name, id)
    return deleted


def drop_collection(tx: Tx, name: str) -> None:
    """Leave no trace of a collection: not its name, and not the requests that were made of it."""
    corpus = collections.take(tx, name)
    _erase(tx, [documents.c.collection == corpus.number])
    vectors.keep_only(tx, corpus, None)
    collections.remove(tx, corpus)


def _is_before(corpus: CollectionRow, ticket: int) -> Condition:
    is_earlier = sa.func.coalesce(documents.c.ticket, 0) <= ticket
    return (documents.c.collection == corpus.number) & is_earlier


def _require_known_keys(tx: Tx, corpus: CollectionRow, filter: Filter) -> None:
    """Every document differs from a value under a misspelt key, and so would be deleted."""
    having = sa.select(facets.c.document).join(documents).filter_by(collection=corpus.number)
    for key in () if collections.is_empty(tx, corpus) else filters.negated_keys(filter):
        if not tx.scalar(having.where(filters.has_key(key)).limit(1)):
            problem = f"No document has the key {key!r:.100}, so nothing was deleted."
            raise OutlastError("request_invalid", problem)


def _delete(tx: Tx, corpus: CollectionRow, which: Sequence[Condition]) -> list[str]:
    ids, hashes = _erase(tx, which)
    if ids:
        collections.revise(tx, corpus)
    if collections.is_empty(tx, corpus):
        vectors.keep_only(tx, corpus, None)
    else:
        vectors.release(tx, corpus, hashes)
    return ids


def _erase(tx: Tx, which: Sequence[Condition]) -> tuple[list[str], set[str]]:
    """Delete the matching documents. Returns their ids and the hashes of their chunks."""
    theirs = chunks.c.document.in_(sa.select(documents.c.number).where(*which))
    if not (hashes := set(tx.scalars(sa.select(chunks.c.hash).where(theirs)))):
        return [], hashes
    tx.execute(terms.delete().where(terms.c.rowid.in_(sa.select(chunks.c.number).where(theirs))))
    return [*tx.scalars(documents.delete().where(*which).returning(documents.c.id))], hashes


def search(
    tx: Tx, name: str, filter: Filter | None, outdated: bool, cursor: str | None, limit: int
) -> Page[Document]:
    """Return a page of documents, ordered by id. The cursor is the previous page's last id."""
    check_limit(limit)
    conditions = filters.passing(documents.c.number, filter)
    if (corpus := collections.find(tx, name)) is None:
        return Page(data=[])
    rows = sa.select(documents, _IS_OUTDATED.label("is_outdated"))
    rows = rows.where(documents.c.id > (cursor or ""), *conditions, *[_IS_OUTDATED] * outdated)
    rows = (
        rows.where(documents.c.collection == corpus.number)
        .order_by(documents.c.id)
        .limit(limit + 1)
    )
    found = [Document.model_validate(row) for row in tx.execute(rows).mappings()]
    return Page(data=found[:limit], next_cursor=found[limit - 1].id if found[limit:] else None)


def chunks_of(tx: Tx, name: str, id: str, cursor: str | None, limit: int) -> Page[Chunk]:
    """Return a page of a document's chunks, in order. The cursor is the number to skip."""
    check_limit(limit)
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
        raise OutlastError("request_invalid", "cursor must be the next_cursor of a page.")
    corpus, start = collections.get(tx, name), int(cursor or 0)
    if (number := tx.scalar(sa.select(documents.c.number).where(*_named(corpus, id)))) is None:
        problem = f"The collection '{Partition.split(name)[1]}' has no document {id!r:.200}."
        raise OutlastError("document_not_found", problem)
    rows = chunks.select().filter_by(document=number).order_by(chunks.c.number).offset(start)
    found = [Chunk.model_validate(row) for row in tx.execute(rows.limit(limit + 1)).mappings()]
    return Page(data=found[:limit], next_cursor=str(start + limit) if found[limit:] else None)


def at_place(tx: Tx, name: str, id: str, place: Located, limit: int) -> tuple[str, list[Chunk]]:
    """Return a document's revision, and the chunks of one page, or else one sheet and heading."""
    if (document := find(tx, collections.get(tx, name), id)) is None:
        raise OutlastError("document_not_found", "That document has been deleted.")
    where = {"page": place.page} if place.page else {"sheet": place.sheet, "heading": place.heading}
    rows = chunks.select().filter_by(document=document.number, **where).order_by(chunks.c.number)
    return document.digest, [*map(Chunk.model_validate, tx.execute(rows.limit(limit)).mappings())]


def passages(tx: Tx, numbers: Sequence[int]) -> dict[int, Any]:
    """Chunks by their numbers, each with its document's id and metadata."""
    rows = sa.select(chunks, documents.c.id.label("document_id"), documents.c.metadata)
    rows = rows.add_columns(documents.c.digest.label("revision"))
    found = tx.execute(rows.join(documents).where(chunks.c.number.in_(numbers))).mappings()
    return {row["number"]: row for row in found}


def _named(corpus: CollectionRow, id: str) -> list[Condition]:
    return [documents.c.collection == corpus.number, documents.c.id == id]

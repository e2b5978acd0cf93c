"""Storing vectors, all normalised to length 1. A space is one model's vectors in a collection."""

from array import array
from collections.abc import Collection, Iterator, Mapping, Sequence

import sqlalchemy as sa

from outlast.core.documents import Chunk
from outlast.core.errors import OutlastError
from outlast.db.rows import add_new
from outlast.db.transaction import Tx
from outlast.rag.store import hnsw
from outlast.rag.store.collections import CollectionRow
from outlast.rag.store.filters import Condition
from outlast.rag.tables import chunks, vectors

_AT_ONCE = 500


def dimensions(tx: Tx, corpus: CollectionRow, space: str | None) -> int | None:
    found = tx.scalar(sa.select(vectors.c.embedding).where(_in(corpus, space)).limit(1))
    return None if found is None else len(array("f", found))


def put(tx: Tx, corpus: CollectionRow, space: str, embedded: Mapping[str, Sequence[float]]) -> None:
    size, known = len(next(iter(embedded.values()))), dimensions(tx, corpus, space)
    if known not in (None, size):
        raise OutlastError(
            "embedding_model_mismatch",
            f"The model now gives {size} dimensions, and gave {known} for the collection "
            f"'{corpus.label}'. Set options.dimensions in its binding, and re-embed.",
        )
    is_sqlite, owners = tx.dialect.name == "sqlite", {"collection": corpus.number, "space": space}
    if known is None and not is_sqlite:
        hnsw.require_extension(tx)
    if not is_sqlite and hnsw.is_due(tx, corpus, space, is_first=known is None):
        hnsw.create(tx, corpus, space, size)
    rows = [
        {"hash": hash, "embedding": array("f", vector).tobytes() if is_sqlite else vector, **owners}
        for hash, vector in embedded.items()
    ]
    add_new(tx, vectors, rows)


def lacking(tx: Tx, corpus: CollectionRow, space: str, hashes: Collection[str]) -> set[str]:
    stored = sa.select(vectors.c.hash).where(_in(corpus, space))
    found = (tx.scalars(stored.where(vectors.c.hash.in_(some))) for some in _slices(hashes))
    return set(hashes).difference(*found)


def unembedded(
    tx: Tx, corpus: CollectionRow, space: str, after: int, limit: int
) -> dict[int, Chunk]:
    """The next chunks, by their numbers, that have no vector in a space."""
    has_one = sa.exists().where(_in(corpus, space), vectors.c.hash == chunks.c.hash)
    rows = chunks.select().where(corpus.spans(chunks.c.number), chunks.c.number > after, ~has_one)
    found = tx.execute(rows.order_by(chunks.c.number).limit(limit)).mappings()
    return {row["number"]: Chunk.model_validate(row) for row in found}


def release(tx: Tx, corpus: CollectionRow, hashes: Collection[str]) -> None:
    """Delete the vectors with these text hashes, unless a chunk still uses them."""
    for some in _slices(hashes):
        tx.execute(vectors.delete().where(vectors.c.hash.in_(some), _unused(corpus)))


def keep_only(tx: Tx, corpus: CollectionRow, space: str | None) -> None:
    """Delete all other spaces, and the unused vectors that unfinished ingests left in `space`."""
    other = (vectors.c.collection == corpus.number) & (vectors.c.space != (space or ""))
    if tx.dialect.name != "sqlite":
        for gone in tx.scalars(sa.select(vectors.c.space).where(other).distinct()).all():
            hnsw.drop(tx, corpus, gone)
    tx.execute(vectors.delete().where(other | _unused(corpus)))


def _in(corpus: CollectionRow, space: str | None) -> Condition:
    return (vectors.c.collection == corpus.number) & (vectors.c.space == space)


def _unused(corpus: CollectionRow) -> Condition:
    user = (chunks.c.collection == corpus.number) & (chunks.c.hash == vectors.c.hash)
    return (vectors.c.collection == corpus.number) & ~sa.exists().where(user)


def _slices(hashes: Collection[str]) -> Iterator[list[str]]:
    listed = list(hashes)
    return (listed[start : start + _AT_ONCE] for start in range(0, len(listed), _AT_ONCE))

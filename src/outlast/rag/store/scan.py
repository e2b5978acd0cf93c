"""Nearest vectors on SQLite: an exact scan of an in-memory copy, updated before each search."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from outlast.db.transaction import Tx
from outlast.rag.store.collections import CollectionRow
from outlast.rag.store.filters import Condition
from outlast.rag.tables import chunks, vectors


@dataclass(frozen=True)
class _Copy:
    """A collection's vectors in memory, at one revision."""

    corpus: CollectionRow
    numbers: NDArray[np.int64]
    """The chunk number of each row of `matrix`, in ascending order."""
    matrix: NDArray[np.float32]


_copies: WeakKeyDictionary[sa.Engine, dict[str, _Copy]] = WeakKeyDictionary()
_loading = threading.Lock()


def nearest(
    tx: Tx, corpus: CollectionRow, query: Sequence[float], passing: Sequence[Condition], limit: int
) -> dict[int, float]:
    """Return the cosine similarity of the nearest chunks by chunk number, the nearest first."""
    with _loading:
        known = _copies.setdefault(tx.engine, {})
        copy = known[corpus.name] = _caught_up(tx, corpus, known.get(corpus.name), len(query))
    numbers, cosines = copy.numbers, copy.matrix @ np.asarray(query, np.float32)
    if passing:
        kept = np.isin(numbers, _numbers(tx, corpus, passing))
        numbers, cosines = numbers[kept], cosines[kept]
    top = np.argpartition(-cosines, limit)[:limit] if len(cosines) > limit else range(len(cosines))
    return {int(numbers[n]): float(cosines[n]) for n in sorted(top, key=lambda n: (-cosines[n], n))}


def _caught_up(tx: Tx, corpus: CollectionRow, copy: _Copy | None, dimensions: int) -> _Copy:
    if copy and copy.corpus == corpus:
        return copy
    numbers, matrix = np.empty(0, np.int64), np.empty((0, dimensions), np.float32)
    if copy and copy.corpus.space == corpus.space and copy.corpus.revision < corpus.revision:
        kept = np.isin(copy.numbers, _numbers(tx, corpus, ()))
        if kept.any():
            numbers, matrix = copy.numbers[kept], copy.matrix[kept]
    own = sa.and_(vectors.c.collection == corpus.number, vectors.c.space == corpus.space)
    rows = tx.execute(
        sa.select(chunks.c.number, vectors.c.embedding)
        .join_from(chunks, vectors, own & (vectors.c.hash == chunks.c.hash))
        .where(corpus.spans(chunks.c.number), chunks.c.number > int(numbers.max(initial=0)))
        .order_by(chunks.c.number)
    ).all()
    added = np.frombuffer(b"".join(blob for _, blob in rows), np.float32).reshape(-1, dimensions)
    numbers = np.concatenate([numbers, np.array([number for number, _ in rows], np.int64)])
    return _Copy(corpus, numbers, np.concatenate([matrix, added]))


def _numbers(tx: Tx, corpus: CollectionRow, passing: Sequence[Condition]) -> NDArray[np.int64]:
    own = corpus.spans(chunks.c.number + 0) if passing else chunks.c.collection == corpus.number
    return np.fromiter(tx.scalars(sa.select(chunks.c.number).where(own, *passing)), np.int64)

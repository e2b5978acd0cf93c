"""Nearest vectors on Postgres: pgvector, with a partial HNSW index for each space."""

from collections.abc import Sequence

import sqlalchemy as sa

from outlast.core.errors import OutlastError
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.rag.store.collections import CollectionRow
from outlast.rag.store.filters import Condition
from outlast.rag.tables import chunks, vectors

MAX_INDEXED = 4_000
"""The most dimensions that HNSW can index at half precision. Longer vectors are scanned."""
SCANNED = 2_000
"""A tenant's or a user's collection gets an index at this size. Each index slows every write."""


def is_due(tx: Tx, corpus: CollectionRow, space: str, *, is_first: bool) -> bool:
    if corpus.partition is None:
        return is_first
    if tx.scalar(sa.select(sa.func.to_regclass(_name(corpus, space)).is_not(None))):
        return False
    own = sa.select(vectors.c.hash).filter_by(collection=corpus.number, space=space)
    return tx.scalar(own.offset(SCANNED).limit(1)) is not None


def require_extension(tx: Tx) -> None:
    lock(tx, ["pgvector"])
    try:
        with tx.begin_nested():
            tx.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS vector")
            tx.exec_driver_sql("SELECT '[1]'::halfvec")
    except (sa.exc.ProgrammingError, sa.exc.NotSupportedError) as error:
        raise OutlastError(
            "configuration_invalid",
            f"Embeddings on Postgres need pgvector 0.8 ({str(error.orig).splitlines()[0]}). "
            "Install it, and have a superuser run CREATE EXTENSION vector.",
        ) from None


def create(tx: Tx, corpus: CollectionRow, space: str, dimensions: int) -> None:
    """Create a space's index. Call this while it has few vectors, so that the build is quick."""
    if dimensions <= MAX_INDEXED:
        lock(tx, ["pgvector"])
        tx.exec_driver_sql(
            f"CREATE INDEX IF NOT EXISTS {_name(corpus, space)} ON outlast_vectors USING hnsw "
            f"(({_half(dimensions)}) halfvec_ip_ops) WHERE {_rows(corpus, space)}"
        )


def drop(tx: Tx, corpus: CollectionRow, space: str) -> None:
    tx.exec_driver_sql(f"DROP INDEX IF EXISTS {_name(corpus, space)}")


def nearest(
    tx: Tx, corpus: CollectionRow, query: Sequence[float], passing: Sequence[Condition], limit: int
) -> dict[int, float]:
    """Return the cosine similarity of the nearest chunks by chunk number, the nearest first."""
    assert corpus.space
    spelled = sa.bindparam("query", str(list(query)), type_=sa.Text)
    measure = f"{_half(len(query))} <#> CAST(:query AS halfvec)"
    distance = sa.type_coerce(sa.text(measure).bindparams(spelled), sa.Float)
    same_text = (chunks.c.collection == corpus.number) & (chunks.c.hash == vectors.c.hash)
    rows = (
        sa.select(chunks.c.number, distance)
        .join_from(vectors, chunks, same_text)
        .where(sa.text(_rows(corpus, corpus.space, "outlast_vectors.")), *passing)
        .limit(limit)
    )
    tx.exec_driver_sql("SET LOCAL hnsw.iterative_scan = strict_order")
    tx.exec_driver_sql(f"SET LOCAL hnsw.ef_search = {min(2 * limit, 1_000)}")
    found = tx.execute(rows.order_by(distance)).all()
    # With a narrow filter the index may miss rows. `+ 0` forces an exact scan without the index.
    if len(found) < limit:
        found = tx.execute(rows.order_by(sa.text(f"({measure}) + 0").bindparams(spelled))).all()
    return {number: -negated for number, negated in found}


def _name(corpus: CollectionRow, space: str) -> str:
    return f"outlast_hnsw_{corpus.number}_{space}"


def _half(dimensions: int) -> str:
    return f"embedding::halfvec({dimensions})"


def _rows(corpus: CollectionRow, space: str, table: str = "") -> str:
    """Return the SQL condition for a space's rows.

    The values are literals, because Postgres does not use a partial index for bound parameters.
    This is safe because a space's name is hexadecimal.
    """
    return f"{table}collection = {corpus.number} AND {table}space = '{space}'"

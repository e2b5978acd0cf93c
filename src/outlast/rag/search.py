"""Finding chunks: by keyword and by vector, fused by their ranks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from outlast.core.documents import Hit, Hits, Mode
from outlast.core.errors import OutlastError
from outlast.core.extras import needing
from outlast.db.transaction import Tx
from outlast.models.config import ModelBinding
from outlast.rag import reranking, terms
from outlast.rag.embedding import Embedder
from outlast.rag.indexing import mismatch
from outlast.rag.reranking import DAMPING
from outlast.rag.store import collections, documents, filters, hnsw, keywords, vectors
from outlast.rag.store.collections import CollectionRow
from outlast.rag.store.filters import Condition, Filter
from outlast.rag.tables import chunks
from outlast.services.platform import Platform

MAX_TOP_K = 100
MAX_QUERY = 10_000
CANDIDATES = 100
"""How many results the keyword search and the vector search each contribute."""


@dataclass(frozen=True)
class Query:
    collection: str
    text: str | None
    vector: Sequence[float] | None
    top_k: int
    filter: Filter | None
    min_similarity: float | Literal["auto"] | None = None


async def search(platform: Platform, query: Query) -> Hits:
    """Search a collection. Retries if its embedding model changes after the query is embedded."""
    passing, hits = filters.passing(chunks.c.document, query.filter), None
    reranker = reranking.configured(platform) if query.text else None
    is_sifted = reranker or query.min_similarity is not None
    wide = replace(query, top_k=max(query.top_k, reranking.CANDIDATES)) if is_sifted else query
    while hits is None:
        asked, corpus = wide, await platform.store.read(collections.get, query.collection)
        if query.text and query.vector is None and corpus.space:
            asked = replace(wide, vector=await _embedded(platform, corpus, query.text))
        hits = await platform.store.read(_find, asked, passing, corpus.space)
    found = [*hits]
    if query.min_similarity is not None and hits.mode != "keyword":
        floor = query.min_similarity
        if floor == "auto":
            floor = await (await _embedder(platform, corpus)).least_related()
        found = [hit for hit in found if _is_related(hit, query.text or "", floor)]
    if reranker and found:
        found = await reranking.reordered(platform, reranker, query.text or "", found)
    return Hits(found[: query.top_k], hits.mode)


def _is_related(hit: Hit, text: str, floor: float) -> bool:
    if hit.similarity is not None and hit.similarity >= floor:
        return True
    return terms.share_found(text, f"{hit.place} {hit.content}") >= 0.5


async def _embedder(platform: Platform, corpus: CollectionRow) -> Embedder:
    """The collection's own model, even if another model is configured now."""
    configured = await Embedder.configured(platform)
    is_same = configured and configured.space == corpus.space
    return (
        configured if configured and is_same else Embedder(platform, ModelBinding(**corpus.binding))
    )


async def _embedded(platform: Platform, corpus: CollectionRow, text: str) -> list[float]:
    try:
        return (await (await _embedder(platform, corpus)).embed([text], as_query=True))[0]
    except OutlastError as error:
        configured = await Embedder.configured(platform)
        if error.transient or (configured and configured.space == corpus.space):
            raise
        raise mismatch(corpus, configured, error.message) from None


def _find(tx: Tx, query: Query, passing: Sequence[Condition], space: str | None) -> Hits | None:
    tx.take_snapshot()
    if (corpus := collections.get(tx, query.collection)).space != space:
        return None
    rankings: list[Sequence[int]] = []
    cosines: dict[int, float] = {}
    if query.text:
        rankings.append(keywords.best(tx, corpus, terms.sought(query.text), passing, CANDIDATES))
    if query.vector:
        rankings.append([*(cosines := _nearest(tx, corpus, query.vector, passing))])
    scores = _fused(rankings).most_common(query.top_k)
    found = documents.passages(tx, [number for number, _ in scores])
    mode: Mode = "keyword" if not query.vector else "hybrid" if query.text else "vector"
    return Hits((Hit(**found[n], score=s, similarity=cosines.get(n)) for n, s in scores), mode)


def _nearest(
    tx: Tx, corpus: CollectionRow, vector: Sequence[float], passing: Sequence[Condition]
) -> dict[int, float]:
    if (size := vectors.dimensions(tx, corpus, corpus.space)) != len(vector):
        has = f"{size}, from {corpus.model}" if size else "no embeddings"
        raise OutlastError(
            "embedding_model_mismatch",
            f"The query has {len(vector)} dimensions. The collection '{corpus.label}' has {has}.",
        )
    if tx.dialect.name == "postgresql":
        return hnsw.nearest(tx, corpus, vector, passing, CANDIDATES)
    with needing("rag", "Searching vectors"):
        from outlast.rag.store import scan
    return scan.nearest(tx, corpus, vector, passing, CANDIDATES)


def _fused(rankings: Sequence[Sequence[int]]) -> Counter[int]:
    scores: Counter[int] = Counter()
    for ranking in rankings:
        share = (DAMPING + 1) / len(rankings)
        scores.update({n: share / (DAMPING + rank) for rank, n in enumerate(ranking, 1)})
    return scores

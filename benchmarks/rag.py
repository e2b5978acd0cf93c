"""Retrieval: how well it ranks a judged collection, and how it scales."""

import json
import math
import sqlite3
import statistics
import time
from pathlib import Path

import numpy as np

from benchmarks.ours import opened
from outlast.models.config import RERANKER, ModelBinding
from outlast.rag.embedding import Embedder

LOCAL = "local:Xenova/all-MiniLM-L6-v2"
DIMENSIONS = 384
VOCABULARY = 50_000
WORDS = 100
PER_DOCUMENT = 100
QUERIES = 40


def _lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line]


def _ndcg(ranked, relevant):
    gain = sum(1 / math.log2(n + 2) for n, id in enumerate(ranked[:10]) if id in relevant)
    return gain / sum(1 / math.log2(n + 2) for n in range(min(10, len(relevant))))


async def quality(url, folder, model, reranker):
    """The mean nDCG@10 by document, with every default as it is."""
    async with opened(url, OUTLAST_EMBEDDING_MODEL=model) as runtime:
        rag, scores = runtime.client.rag, []
        if reranker:
            runtime.platform.toml.models[RERANKER] = ModelBinding(model=reranker)
        for document in _lines(Path(folder, "documents.jsonl")):
            if document["text"].strip():
                (await rag.ingest(id=str(document["id"]), text=document["text"])).unwrap()
        for query in _lines(Path(folder, "queries.jsonl")):
            hits = (await rag.retrieve(query["text"], top_k=100)).unwrap()
            ranked = list(dict.fromkeys(hit.document_id for hit in hits))
            scores.append(_ndcg(ranked, set(map(str, query["relevant"]))))
    return statistics.mean(scores)


def _texts(chance, count, words):
    """Words that are as unevenly common as a language's are."""
    weights = 1 / np.arange(1, VOCABULARY + 1)
    drawn = chance.choice(VOCABULARY, (count, words), p=weights / weights.sum())
    return [" ".join(f"w{n}" for n in row) for row in drawn]


async def scale(url, count):
    """The seconds to ingest so many chunks, and the median seconds of our search and a bare one."""
    chance = np.random.default_rng(1)

    async def at_random(self, texts, as_query=False):
        vectors = chance.standard_normal((len(texts), DIMENSIONS))
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).tolist()

    Embedder.embed = at_random  # The model's own time is no part of this.
    texts, ours, bare = _texts(chance, count, WORDS), [], []
    async with opened(url, OUTLAST_EMBEDDING_MODEL="random") as runtime:
        rag, began = runtime.client.rag, time.perf_counter()
        for start in range(0, count, PER_DOCUMENT):
            (await rag.ingest(id=str(start), chunks=texts[start : start + PER_DOCUMENT])).unwrap()
        ingest = time.perf_counter() - began
        matrix = chance.standard_normal((count, DIMENSIONS), np.float32)
        index = sqlite3.connect(":memory:")
        index.execute("CREATE VIRTUAL TABLE t USING fts5(text, tokenize='porter')")
        index.executemany("INSERT INTO t VALUES (?)", zip(texts))
        for query in _texts(chance, QUERIES, 5):
            began = time.perf_counter()
            assert len((await rag.retrieve(query)).unwrap()) == 5
            between = time.perf_counter()
            np.argpartition(-(matrix @ matrix[0]), 100)
            ranked = "SELECT rowid FROM t WHERE t MATCH ? ORDER BY bm25(t) LIMIT 100"
            index.execute(ranked, [query.replace(" ", " OR ")]).fetchall()
            ours.append(between - began)
            bare.append(time.perf_counter() - between)
    return ingest, statistics.median(ours), statistics.median(bare)

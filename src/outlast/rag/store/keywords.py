"""The keyword index. Terms are plain ASCII words, so queries need no escaping and no locale."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from outlast.db.transaction import Tx
from outlast.rag.store.collections import CollectionRow
from outlast.rag.store.filters import Condition
from outlast.rag.tables import chunks, documents, terms

K1, B = 1.2, 0.75
"""BM25's constants, as FTS5 has them."""

_WORDS: sa.ColumnElement[Any] = sa.literal_column("'outlast_words'")


def add(tx: Tx, numbered: Sequence[tuple[int, str]]) -> None:
    text = sa.bindparam("text", type_=sa.Text)
    stored = text if tx.dialect.name == "sqlite" else sa.func.to_tsvector(_WORDS, text)
    rows = [{"rowid": number, "text": words} for number, words in numbered]
    tx.execute(terms.insert().values(rowid=sa.bindparam("rowid"), terms=stored), rows)


def best(
    tx: Tx, corpus: CollectionRow, words: Sequence[str], passing: Sequence[Condition], limit: int
) -> list[int]:
    """Return the numbers of the chunks that have any of the words, ranked by BM25."""
    if not words:
        return []
    rank = _by_fts5 if tx.dialect.name == "sqlite" else _by_postgres
    return list(tx.scalars(rank(tx, corpus, words, passing).limit(limit)))


def _by_fts5(
    tx: Tx, corpus: CollectionRow, words: Sequence[str], passing: Sequence[Condition]
) -> sa.Select[int]:
    query = " OR ".join(f'"{word}"' for word in words)
    found = sa.select(terms.c.rowid).where(terms.c.terms.match(query), corpus.spans(terms.c.rowid))
    if passing:  # `+ 0` makes SQLite search once, not once for each chunk that passes.
        found = found.where((terms.c.rowid + 0).in_(sa.select(chunks.c.number).where(*passing)))
    return found.order_by(sa.text("bm25(outlast_terms)"), terms.c.rowid)


def _by_postgres(
    tx: Tx, corpus: CollectionRow, words: Sequence[str], passing: Sequence[Condition]
) -> sa.Select[int]:
    """Compute BM25 in SQL, because Postgres's own ranking ignores how rare a word is."""
    f = sa.func
    sizes = sa.select(f.sum(documents.c.chunks), f.sum(documents.c.words))
    count, length = tx.execute(sizes.where(documents.c.collection == corpus.number)).one()
    stems = f.tsvector_to_array(f.to_tsvector(_WORDS, " ".join(words)))
    lexemes = sa.cast(tx.scalar(sa.select(stems)), postgresql.ARRAY(sa.Text))
    marked = f.setweight(terms.c.terms, sa.literal_column("'A'"), lexemes)
    asked = f.unnest(f.ts_filter(marked, sa.literal_column("'{a}'")))
    term = asked.table_valued("lexeme", "positions", joins_implicitly=True)
    matches = terms.c.terms.bool_op("@@")(f.to_tsquery(_WORDS, " | ".join(words)))
    found = (
        sa.select(
            terms.c.rowid,
            f.cardinality(term.c.positions).label("tf"),
            f.count().over(partition_by=term.c.lexeme).label("df"),
        )
        .where(matches, corpus.spans(terms.c.rowid))
        .subquery()
    )
    rarity = f.ln(1 + ((count or 0) + 0.5 - found.c.df) / (found.c.df + 0.5))
    brevity = 1 - B + chunks.c.words * (B * (count or 1) / (length or 1))
    score = f.sum(rarity * found.c.tf * (K1 + 1) / (found.c.tf + K1 * brevity))
    ranked = sa.select(chunks.c.number).join(found, found.c.rowid == chunks.c.number)
    return ranked.where(*passing).group_by(chunks.c.number).order_by(score.desc(), chunks.c.number)

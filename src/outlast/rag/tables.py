"""The tables of collections, documents, chunks and their indexes."""

import sqlalchemy as sa
from sqlalchemy import BigInteger, Column, Double, ForeignKey, Index, Integer, Table

from outlast.db.columns import Bytewise, Embedding, JsonText, Label, Moment, Prose, Serial
from outlast.db.tables import metadata

SPAN = 2**40
"""A chunk's number is its collection's number times `SPAN`, plus a counter.

So each collection is one range of the keyword index, and no number is used twice.
"""


def _of(table: str, *, primary_key: bool = False) -> Column[int]:
    reference = ForeignKey(f"outlast_{table}s.number", ondelete="CASCADE")
    return Column(table, BigInteger, reference, nullable=False, primary_key=primary_key)


collections = Table(
    "outlast_collections",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("name", Bytewise, nullable=False, unique=True),
    Column("binding", JsonText),
    Column("space", Label),
    # Increases by the number of chunks that are added, and by one with any other change.
    Column("revision", BigInteger, nullable=False),
    Column("last_ticket", BigInteger),
    sqlite_autoincrement=True,
)

documents = Table(
    "outlast_documents",
    metadata,
    Column("number", Serial, primary_key=True),
    _of("collection"),
    Column("id", Bytewise, nullable=False),
    Column("metadata", JsonText, nullable=False),
    Column("digest", Label, nullable=False),
    Column("chunks", Integer, nullable=False),
    Column("words", Integer, nullable=False),
    Column("updated_at", Moment, nullable=False),
    # That of the request which stored it. See `store/requests.py`.
    Column("ticket", BigInteger),
    Column("origin", Prose),
    # A digest of its file and of the options, by which a sync knows that it need not read it again.
    Column("reading", Label),
    Column("reader", Integer),
    Index("outlast_documents_by_id", "collection", "id", unique=True),
)

requests = Table(
    "outlast_document_requests",
    metadata,
    Column("number", Serial, primary_key=True),
    _of("collection"),
    Column("kind", Label, nullable=False),
    # A digest of the document's id, or empty for a request that concerns many documents.
    Column("key", Label, nullable=False),
    Column("ticket", BigInteger, nullable=False),
    Column("value", JsonText),
    Index("outlast_document_requests_by_key", "collection", "key", "ticket"),
)

# A copy of each document's metadata, with one row for each value, for filters.
facets = Table(
    "outlast_facets",
    metadata,
    _of("document"),
    Column("key", Label, nullable=False),
    Column("text", Bytewise),
    Column("amount", Double),
    Index("outlast_facets_by_document", "document"),
    Index("outlast_facets_by_value", "key", "text", "amount"),
)

chunks = Table(
    "outlast_chunks",
    metadata,
    Column("number", Serial, primary_key=True, autoincrement=False),
    _of("document"),
    Column("collection", BigInteger, nullable=False),
    Column("hash", Label, nullable=False),
    Column("words", Integer, nullable=False),
    Column("page", Integer),
    Column("sheet", Prose),
    Column("heading", Prose),
    Column("content", Prose, nullable=False),
    Index("outlast_chunks_by_document", "document"),
    Index("outlast_chunks_by_hash", "collection", "hash"),
)

# Vectors are keyed by the hash of their text, and are stored before their chunks. So no text is
# embedded twice, a crash loses one batch at most, and searches can use the old model's vectors
# while those of a new model are added.
vectors = Table(
    "outlast_vectors",
    metadata,
    _of("collection", primary_key=True),
    Column("hash", Label, primary_key=True),
    Column("space", Label, primary_key=True),
    Column("embedding", Embedding, nullable=False),
)

# An FTS5 table on SQLite, and a tsvector on Postgres. The migration says how each is made.
terms = sa.table("outlast_terms", sa.column("rowid", BigInteger), sa.column("terms"))

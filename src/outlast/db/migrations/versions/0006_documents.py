"""Collections, documents, chunks, and the indexes over them."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0006"
down_revision = "0005"

Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Bytewise = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
Embedding = sa.LargeBinary().with_variant(postgresql.ARRAY(sa.REAL), "postgresql")

_TERMS = {
    "sqlite": ["CREATE VIRTUAL TABLE outlast_terms USING fts5(terms, tokenize='porter ascii')"],
    # Postgres's own `english` would drop stop words, and a query can consist of nothing else.
    "postgresql": [
        "CREATE TEXT SEARCH DICTIONARY outlast_stems (TEMPLATE = snowball, Language = english)",
        "CREATE TEXT SEARCH CONFIGURATION outlast_words (COPY = pg_catalog.simple)",
        "ALTER TEXT SEARCH CONFIGURATION outlast_words ALTER MAPPING FOR asciiword "
        "WITH outlast_stems",
        "CREATE TABLE outlast_terms (rowid bigint PRIMARY KEY, terms tsvector NOT NULL)",
        "CREATE INDEX outlast_terms_by_term ON outlast_terms USING gin (terms)",
    ],
}


def _of(table: str, *, primary_key: bool = False) -> sa.Column[int]:
    reference = sa.ForeignKey(f"outlast_{table}s.number", ondelete="CASCADE")
    return sa.Column(table, sa.BigInteger, reference, nullable=False, primary_key=primary_key)


def upgrade() -> None:
    _documents()
    _chunks()
    for statement in _TERMS[op.get_bind().dialect.name]:
        op.execute(statement)


def _documents() -> None:
    op.create_table(
        "outlast_collections",
        sa.Column("number", Serial, primary_key=True),
        sa.Column("name", Bytewise, nullable=False, unique=True),
        sa.Column("binding", sa.Text),
        sa.Column("space", sa.Text),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "outlast_documents",
        sa.Column("number", Serial, primary_key=True),
        _of("collection"),
        sa.Column("id", Bytewise, nullable=False),
        sa.Column("metadata", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("chunks", sa.Integer, nullable=False),
        sa.Column("words", sa.Integer, nullable=False),
        sa.Column("updated_at", sa.BigInteger, nullable=False),
        sa.Index("outlast_documents_by_id", "collection", "id", unique=True),
    )
    op.create_table(
        "outlast_facets",
        _of("document"),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("text", Bytewise),
        sa.Column("amount", sa.Double),
        sa.Index("outlast_facets_by_document", "document"),
        sa.Index("outlast_facets_by_value", "key", "text", "amount"),
    )


def _chunks() -> None:
    op.create_table(
        "outlast_chunks",
        sa.Column("number", Serial, primary_key=True, autoincrement=False),
        _of("document"),
        sa.Column("collection", sa.BigInteger, nullable=False),
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("words", sa.Integer, nullable=False),
        sa.Column("page", sa.Integer),
        sa.Column("sheet", sa.Text),
        sa.Column("heading", sa.Text),
        sa.Column("content", sa.Text, nullable=False),
        sa.Index("outlast_chunks_by_document", "document"),
        sa.Index("outlast_chunks_by_hash", "collection", "hash"),
    )
    op.create_table(
        "outlast_vectors",
        _of("collection", primary_key=True),
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Column("space", sa.Text, primary_key=True),
        sa.Column("embedding", Embedding, nullable=False),
    )

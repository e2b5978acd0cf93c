"""Where each document came from, and the order of the requests that change a collection."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("outlast_collections", sa.Column("last_ticket", sa.BigInteger))
    op.add_column("outlast_documents", sa.Column("ticket", sa.BigInteger))
    op.add_column("outlast_documents", sa.Column("origin", sa.Text))
    op.add_column("outlast_documents", sa.Column("reading", sa.Text))
    op.add_column("outlast_documents", sa.Column("reader", sa.Integer))
    name, owner = "outlast_document_requests", "outlast_collections.number"
    op.create_table(
        name,
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column(
            "collection", sa.BigInteger, sa.ForeignKey(owner, ondelete="CASCADE"), nullable=False
        ),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("ticket", sa.BigInteger, nullable=False),
        sa.Column("value", sa.Text),
    )
    op.create_index(f"{name}_by_key", name, ["collection", "key", "ticket"])

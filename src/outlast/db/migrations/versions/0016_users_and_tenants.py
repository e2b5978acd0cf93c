"""Whose each run, session and record is; people's memory; usage; and more kinds of key."""

import sqlalchemy as sa
from alembic import op

from outlast.db.indexes import add_index

revision = "0016"
down_revision = "0015"

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_WHOSE = ("tenant", "user_id")
_TEXTS = {
    "runs": ("caller", *_WHOSE, "root_session_id"),
    "waits": ("tenant",),
    "hook_values": ("reach", *_WHOSE),
    "schedules": ("caller", *_WHOSE),
    "sessions": _WHOSE,
    "analytics": _WHOSE,
    "artifacts": _WHOSE,
    "records": _WHOSE,
    "audit": _WHOSE,
    "keys": ("workflows", "roles"),
    "sign_ins": ("staff",),
}


def upgrade() -> None:
    for table, names in _TEXTS.items():
        for name in names:
            op.add_column(f"outlast_{table}", sa.Column(name, sa.Text))
    op.add_column("outlast_keys", sa.Column("on_behalf", sa.Boolean))
    op.add_column("outlast_keys", sa.Column("expires_at", sa.BigInteger))
    tx = op.get_bind()
    add_index(tx, "outlast_runs_by_user", "outlast_runs", "user_id", "number")
    add_index(tx, "outlast_runs_by_tenant", "outlast_runs", "tenant", "number")
    add_index(tx, "outlast_sessions_by_user", "outlast_sessions", "user_id")
    add_index(tx, "outlast_sessions_by_tenant", "outlast_sessions", "tenant")
    op.create_table(
        "outlast_memories",
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        *(sa.Column(name, sa.Text) for name in _WHOSE),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
    )
    op.create_index("outlast_memories_by_user", "outlast_memories", ["user_id", "tenant", "number"])
    op.create_table(
        "outlast_usage",
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column("at", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Text) for name in _WHOSE),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("input_tokens", sa.BigInteger, nullable=False),
        sa.Column("output_tokens", sa.BigInteger, nullable=False),
        sa.Column("usd", sa.Double),
    )
    op.create_index("outlast_usage_by_time", "outlast_usage", ["at"])
    op.create_index("outlast_usage_by_user", "outlast_usage", ["user_id", "at"])
    op.create_index("outlast_usage_by_tenant", "outlast_usage", ["tenant", "at"])

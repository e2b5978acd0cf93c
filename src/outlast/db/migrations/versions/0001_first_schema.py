"""Runs, their journals and waits, sessions, schedules and workers."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "outlast_hook_values",
        sa.Column("number", SERIAL, nullable=False),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("value", sa.Text),
        sa.Column("sent_by", sa.Text),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("number"),
        sqlite_autoincrement=True,
    )
    op.create_index("outlast_hook_values_by_token", "outlast_hook_values", ["token", "number"])
    op.create_table(
        "outlast_messages",
        sa.Column("number", SERIAL, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("parent_id", sa.Text),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("session_id", sa.Text),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id"),
    )
    op.create_index("outlast_messages_by_run", "outlast_messages", ["run_id"])
    op.create_index(
        "outlast_messages_by_session", "outlast_messages", ["agent", "session_id", "number"]
    )
    op.create_table(
        "outlast_runs",
        sa.Column("number", SERIAL, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("input", sa.Text),
        sa.Column("output", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("session_id", sa.Text),
        sa.Column("parent_id", sa.Text),
        sa.Column("forked_from", sa.Text),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("started_at", sa.BigInteger),
        sa.Column("ended_at", sa.BigInteger),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("seed", sa.Text, nullable=False),
        sa.Column("epoch", sa.BigInteger),
        sa.Column("lane", sa.Text),
        sa.Column("behind", sa.Boolean, nullable=False),
        sa.Column("wake_at", sa.BigInteger),
        sa.Column("cancelled_at", sa.BigInteger),
        sa.Column("crashes", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id"),
    )
    op.create_index("outlast_runs_by_lane", "outlast_runs", ["lane", "ended_at", "number"])
    op.create_index("outlast_runs_by_name", "outlast_runs", ["name", "number"])
    op.create_index("outlast_runs_by_parent", "outlast_runs", ["parent_id"])
    op.create_index("outlast_runs_by_request", "outlast_runs", ["request"])
    op.create_index("outlast_runs_by_session", "outlast_runs", ["session_id", "number"])
    op.create_index("outlast_runs_by_status", "outlast_runs", ["status", "number"])
    op.create_index("outlast_runs_by_wake", "outlast_runs", ["wake_at"])
    op.create_table(
        "outlast_schedules",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("workflow", sa.Text, nullable=False),
        sa.Column("input", sa.Text),
        sa.Column("cron", sa.Text, nullable=False),
        sa.Column("timezone", sa.Text, nullable=False),
        sa.Column("declared", sa.Boolean, nullable=False),
        sa.Column("next_at", sa.BigInteger, nullable=False),
        sa.Column("last_at", sa.BigInteger),
        sa.Column("last_run_id", sa.Text),
        sa.Column("last_error", sa.Text),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_index("outlast_schedules_by_next", "outlast_schedules", ["next_at"])
    op.create_table(
        "outlast_sessions",
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("head_id", sa.Text, nullable=False),
        sa.Column("updated_at", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("agent", "id"),
    )
    op.create_table(
        "outlast_workers",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("programs", sa.Text, nullable=False),
        sa.Column("seen_at", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "outlast_events",
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("last_seq", sa.BigInteger, nullable=False),
        sa.Column("batch", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["outlast_runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "last_seq"),
    )
    op.create_table(
        "outlast_hook_owners",
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["outlast_runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("token"),
    )
    op.create_index("outlast_hook_owners_by_run", "outlast_hook_owners", ["run_id"])
    op.create_table(
        "outlast_journal",
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("entry", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["outlast_runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "position"),
    )
    op.create_table(
        "outlast_leases",
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("worker_id", sa.Text),
        sa.Column("fence", sa.Text, nullable=False),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["outlast_runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id"),
    )
    op.create_index("outlast_leases_by_worker", "outlast_leases", ["worker_id"])
    op.create_table(
        "outlast_waits",
        sa.Column("number", SERIAL, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("topic", sa.Text),
        sa.Column("token", sa.Text),
        sa.Column("payload", sa.Text),
        sa.Column("schema", sa.Text),
        sa.Column("answer", sa.Text),
        sa.Column("answered_by", sa.Text),
        sa.Column("reason", sa.Text),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.BigInteger),
        sa.Column("closed_at", sa.BigInteger),
        sa.Column("awaited", sa.Boolean, nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["outlast_runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id"),
    )
    op.create_index("outlast_waits_by_run", "outlast_waits", ["run_id", "awaited"])
    op.create_index("outlast_waits_by_status", "outlast_waits", ["status", "number"])
    op.create_index("outlast_waits_by_token", "outlast_waits", ["token", "status"])

"""Unknown outcomes, earlier attempts, generations and the records of a run's crashes.

Workers of earlier releases do not look at the schema once they have started, and would misread
new runs. A trigger therefore refuses their claims, while they finish the runs that they hold.
"""

import contextlib
import json

import sqlalchemy as sa
from alembic import op

from outlast.db.indexes import add_index

revision = "0013"
down_revision = "0012"

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_IS_OLD_CLAIM = (
    "OLD.worker_id IS NULL AND NEW.worker_id IS NOT NULL "
    "AND NEW.worker_id <> coalesce(NEW.claimed_by, '')"
)
_REFUSAL = "Outlast has been upgraded, so this worker may claim no more runs. Stop it."


def upgrade() -> None:
    op.add_column("outlast_leases", sa.Column("claimed_by", sa.Text))
    op.add_column("outlast_runs", sa.Column("generation", sa.Integer))
    op.add_column("outlast_runs", sa.Column("rewrites", sa.Integer))
    op.add_column("outlast_runs", sa.Column("suspect_steps", sa.Text))
    op.add_column("outlast_runs", sa.Column("on_trial", sa.Boolean))
    op.add_column("outlast_runs", sa.Column("crash_cause", sa.Text))
    add_index(op.get_bind(), "outlast_runs_by_kind", "outlast_runs", "kind", "number")
    add_index(op.get_bind(), "outlast_waits_by_run_status", "outlast_waits", "run_id", "status")
    add_index(op.get_bind(), "outlast_runs_by_end", "outlast_runs", "ended_at")
    _add_run_texts()
    _add_unknown_outcomes()
    op.create_table(
        "outlast_earlier_attempts",
        sa.Column("number", _SERIAL, primary_key=True),
        _run_id(),
        sa.Column("entry", sa.Text, nullable=False),
    )
    op.create_index("outlast_earlier_attempts_by_run", "outlast_earlier_attempts", ["run_id"])
    _refuse_old_workers()


def _run_id() -> sa.Column[str]:
    reference = sa.ForeignKey("outlast_runs.id", ondelete="CASCADE")
    return sa.Column("run_id", sa.Text, reference, nullable=False)


def _add_unknown_outcomes() -> None:
    name = "outlast_unknown_outcomes"
    table = op.create_table(
        name,
        sa.Column("number", _SERIAL, primary_key=True),
        _run_id(),
        sa.Column("step_id", sa.Text, nullable=False),
        sa.Column("call", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("happened", sa.Boolean),
        sa.Column("result", sa.Text),
        sa.Column("exact", sa.Text),
        sa.Column("resolved_by", sa.Text),
        sa.Column("resolved_at", sa.BigInteger),
    )
    op.create_index(f"{name}_by_step", name, ["run_id", "step_id"], unique=True)
    op.create_index(f"{name}_by_status", name, ["status", "number"])
    failed = sa.text(
        "SELECT id, error, ended_at FROM outlast_runs WHERE status = 'failed' AND error LIKE :code"
    )
    for run_id, error, ended_at in (
        op.get_bind().execute(failed, {"code": "%outcome_unknown%"}).all()
    ):
        match json.loads(error):
            case {"code": "outcome_unknown", "step_ids": [id]} if not id.startswith("join "):
                call = json.dumps({"id": id, "kind": "step", "name": id.rsplit(":", 2)[0]})
                row = {"run_id": run_id, "step_id": id, "call": call, "created_at": ended_at}
                op.execute(table.insert().values(status="open", **row))


def _add_run_texts() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":
        op.execute("CREATE VIRTUAL TABLE outlast_run_texts USING fts5(text, tokenize='trigram')")
        return
    op.execute("CREATE TABLE outlast_run_texts (rowid BIGINT PRIMARY KEY, text TEXT NOT NULL)")
    # Without the extension, a search reads this table, which is still smaller than the runs'.
    with (
        contextlib.suppress(sa.exc.ProgrammingError, sa.exc.NotSupportedError),
        connection.begin_nested(),
    ):
        op.execute("CREATE EXTENSION IF NOT EXISTS pg_trgm")
        op.execute(
            "CREATE INDEX outlast_run_texts_by_text ON outlast_run_texts USING gin (text "
            "gin_trgm_ops)"
        )


def _refuse_old_workers() -> None:
    trigger = "CREATE TRIGGER outlast_old_claims BEFORE UPDATE OF worker_id ON outlast_leases"
    if op.get_bind().dialect.name == "sqlite":
        op.execute(f"{trigger} WHEN {_IS_OLD_CLAIM} BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END")
        return
    op.execute(
        "CREATE OR REPLACE FUNCTION outlast_refuse_claim() RETURNS trigger LANGUAGE plpgsql "
        f"AS $$ BEGIN RAISE EXCEPTION '{_REFUSAL}'; END $$"
    )
    op.execute(
        f"{trigger} FOR EACH ROW WHEN ({_IS_OLD_CLAIM}) EXECUTE FUNCTION outlast_refuse_claim()"
    )

"""The audit log. Each entry is written in the same transaction as the change that it records."""

from datetime import datetime

from outlast.core.callers import CODE
from outlast.core.codec import Record
from outlast.core.pages import Page
from outlast.db.database import Tx, database_time
from outlast.db.paging import matching, page
from outlast.db.tables import audit

MAX_SUBJECT = 500


class AuditEntry(Record):
    at: datetime
    actor: str
    action: str
    subject: str
    run_id: str | None


def record(tx: Tx, action: str, subject: str, run_id: str | None = None) -> None:
    entry = {"action": action, "subject": subject[:MAX_SUBJECT], "run_id": run_id}
    tx.execute(audit.insert(), {"at": database_time(tx), "actor": tx.info["actor"], **entry})


def record_unless_by_code(tx: Tx, action: str, subject: str) -> None:
    """For what runs do too often for a log that people read."""
    if tx.info["actor"] != CODE.name:
        record(tx, action, subject)


def owned(owner: str, name: str) -> str:
    return f"{name} of {owner}" if owner else name


def search(
    tx: Tx, actor: str | None, action: str | None, cursor: str | None, limit: int
) -> Page[AuditEntry]:
    rows = matching(audit, {"actor": actor, "action": action})
    return page(tx, rows, AuditEntry.model_validate, cursor, limit)

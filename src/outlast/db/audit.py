"""The audit log. Each entry is written in the same transaction as the change that it records."""

from datetime import datetime

from outlast.core.callers import Partition
from outlast.core.codec import Record
from outlast.core.credentials import CODE
from outlast.core.pages import Page
from outlast.db import partitions
from outlast.db.database import database_time
from outlast.db.paging import matching, page
from outlast.db.tables import audit
from outlast.db.transaction import Tx

MAX_SUBJECT = 500
ERASED = "(erased)"


class AuditEntry(Record):
    at: datetime
    actor: str
    action: str
    subject: str
    run_id: str | None


def record(
    tx: Tx, action: str, subject: str, run_id: str | None = None, about: Partition | None = None
) -> None:
    entry = {"action": action, "subject": subject[:MAX_SUBJECT], "run_id": run_id}
    entry |= partitions.values(about)
    tx.execute(audit.insert(), {"at": database_time(tx), "actor": tx.actor, **entry})


def record_owned(tx: Tx, action: str, owner: str, name: str, detail: str = "") -> None:
    """Record a change to what an agent or a collection has. `owner` is as it is stored."""
    subject = f"{name} of {owner.removesuffix('/')}" if owner else name
    record(tx, action, subject + detail, about=Partition.split(owner)[0])


def is_by_code(tx: Tx) -> bool:
    """Runs do some things too often for a log that people read."""
    return tx.actor == CODE.name


def make_anonymous(tx: Tx, partition: Partition) -> None:
    """Keep that something was done, and when, but not by or to which person."""
    theirs = partitions.rows_of(audit, partition)
    tx.execute(audit.update().where(theirs, audit.c.actor == audit.c.user_id).values(actor=ERASED))
    kept = Partition.of(partition.tenant if partition.user else None)
    blank = {"subject": ERASED, "run_id": None, **partitions.values(kept)}
    tx.execute(audit.update().where(theirs).values(blank))


def search(
    tx: Tx, actor: str | None, action: str | None, cursor: str | None, limit: int
) -> Page[AuditEntry]:
    rows = matching(audit, {"actor": actor, "action": action})
    return page(tx, rows, AuditEntry.model_validate, cursor, limit)

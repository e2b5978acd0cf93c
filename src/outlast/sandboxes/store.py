"""The records of live sandboxes. A sandbox's files are on the machine that used it last."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from outlast.core.codec import Record
from outlast.db import rows
from outlast.db.database import lock
from outlast.db.paging import MAX_PAGE, matching
from outlast.db.rows import first
from outlast.db.transaction import Tx
from outlast.sandboxes.tables import sandboxes


@dataclass(frozen=True)
class SandboxKey:
    pool: str
    agent: str
    session: str


class LiveSandbox(Record):
    pool: str
    agent: str
    session: str
    folder: str
    image_id: str | None
    """The image from which the sandbox is rebuilt if its folder is lost."""
    created_at: datetime


def find(tx: Tx, sandbox_key: SandboxKey) -> LiveSandbox | None:
    return first(tx, LiveSandbox, sandboxes.select().filter_by(**vars(sandbox_key)))


def replace(
    tx: Tx, sandbox_key: SandboxKey, expected: LiveSandbox | None, new: LiveSandbox
) -> bool:
    """Store `new` if the current record is still `expected`, and return whether it was."""
    lock(tx, [str(sandbox_key)])
    if is_first := find(tx, sandbox_key) == expected:
        rows.put(tx, sandboxes, dict(new))
    return is_first


def imaged(tx: Tx, folder: str, image_id: str) -> None:
    tx.execute(sandboxes.update().filter_by(folder=folder).values(image_id=image_id))


def remove(tx: Tx, /, **equal: str) -> list[str]:
    """Delete the records whose columns have these values, and return their folder names."""
    return list(tx.scalars(sandboxes.delete().filter_by(**equal).returning(sandboxes.c.folder)))


def latest(tx: Tx, pool: str | None) -> list[LiveSandbox]:
    rows = matching(sandboxes, {"pool": pool}).order_by(sandboxes.c.created_at.desc())
    return [LiveSandbox.model_validate(row) for row in tx.execute(rows.limit(MAX_PAGE)).mappings()]


def folders(tx: Tx) -> set[str]:
    return set(tx.scalars(sa.select(sandboxes.c.folder)))

"""Secrets at rest. The store sees only ciphertext."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from outlast.core.callers import Partition
from outlast.db import audit, rows
from outlast.db.transaction import Tx
from outlast.services.tables import secrets


@dataclass(frozen=True)
class EncryptedSecret:
    owner: str
    name: str
    key_id: str
    ciphertext: bytes
    updated_at: datetime


def of(
    tx: Tx, owners: Sequence[str], names: Sequence[str] | None = None
) -> dict[str, EncryptedSecret]:
    """Return these owners' secrets by name. A later owner overrides an earlier owner."""
    rows = secrets.select().where(secrets.c.owner.in_(owners))
    if names is not None:
        rows = rows.where(secrets.c.name.in_(names))
    found = [EncryptedSecret(**row) for row in tx.execute(rows).mappings()]
    return {s.name: s for s in sorted(found, key=lambda s: (s.name, owners.index(s.owner)))}


def not_under(tx: Tx, key_ids: Sequence[str]) -> list[EncryptedSecret]:
    rows = secrets.select().where(secrets.c.key_id.not_in(key_ids))
    return [EncryptedSecret(**row) for row in tx.execute(rows).mappings()]


def put(tx: Tx, sealed: EncryptedSecret) -> None:
    rows.put(tx, secrets, vars(sealed))


def remove(tx: Tx, owner: str, name: str) -> bool:
    this = secrets.delete().where(secrets.c.owner == owner, secrets.c.name == name)
    if existed := tx.execute(this).rowcount > 0:
        audit.record_owned(tx, "secret.removed", owner, name)
    return existed


def visible_to(tx: Tx, partition: Partition | None) -> list[EncryptedSecret]:
    """Those of the workspace and of every agent, and those of this partition."""
    owners = tx.scalars(sa.select(secrets.c.owner).distinct()).all()
    own = [o for o in owners if (whose := Partition.split(o)[0]) is None or whose.holds(partition)]
    rows = tx.execute(secrets.select().where(secrets.c.owner.in_(own))).mappings()
    return [EncryptedSecret(**row) for row in rows]

"""Values that keep their history: config, settings and prompts.

A version is never changed. At most one of a key's versions is current, and publishing or rolling
back only moves that mark.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from outlast.core.codec import Json, Record
from outlast.db import audit
from outlast.db.database import Tx, lock
from outlast.db.rows import first
from outlast.services.tables import versions

Space = Literal["config", "settings", "prompts", "declared"]

WORKSPACE = ""
"""The owner name for values that belong to the workspace and not to an agent."""

_CURRENT = versions.select().where(
    versions.c.current,
    *(versions.c[name] == sa.bindparam(name) for name in ("space", "owner", "key")),
)


class Version(Record):
    """One version of a config value, a setting or a prompt."""

    key: str
    version: int
    value: Json
    current: bool
    author: str | None
    created_at: datetime
    published_at: datetime | None
    """None for a draft, and for a version that was rolled back."""


@dataclass(frozen=True)
class VersionKey:
    space: Space
    owner: str
    key: str

    @property
    def rows(self) -> sa.ColumnElement[bool]:
        return sa.and_(*(versions.c[name] == value for name, value in vars(self).items()))


def history(tx: Tx, address: VersionKey, limit: int | None = None) -> list[Version]:
    """Return a key's versions, the newest first."""
    return _found(tx, versions.select().where(address.rows).limit(limit))


def get(tx: Tx, address: VersionKey, version: int | None = None) -> Version | None:
    if version is None:
        return first(tx, Version, _CURRENT, vars(address))
    numbered = versions.select().where(address.rows, versions.c.version == version)
    return next(iter(_found(tx, numbered)), None) if 0 < version < 2**31 else None


def current(
    tx: Tx, space: Space, owners: Sequence[str], keys: Sequence[str] | None = None
) -> dict[str, Version]:
    """Return the current version of each key. A later owner overrides an earlier owner."""
    rows = versions.select().where(versions.c.space == space, versions.c.current)
    if keys is not None:
        rows = rows.where(versions.c.key.in_(keys))
    found = {v.key: v for o in owners for v in _found(tx, rows.where(versions.c.owner == o))}
    return dict(sorted(found.items()))


def keys_of(tx: Tx, space: Space, owner: str) -> list[str]:
    rows = sa.select(versions.c.key).where(versions.c.space == space, versions.c.owner == owner)
    return sorted(tx.scalars(rows.distinct()))


def owners_in(tx: Tx, space: Space) -> list[str]:
    return sorted(
        tx.scalars(sa.select(versions.c.owner).where(versions.c.space == space).distinct())
    )


def guard(tx: Tx, address: VersionKey) -> None:
    """Lock a key. Call this before reading anything that a write to the key depends on."""
    lock(tx, [repr(address)])


def add(
    tx: Tx,
    address: VersionKey,
    value: Json,
    author: str | None,
    now: datetime,
    *,
    publish: bool,
    even_if_same: bool = False,
) -> Version:
    """Add a version, unless the latest has the same value. So a retried step adds no duplicate."""
    guard(tx, address)
    latest = next(iter(history(tx, address, limit=1)), None)
    if latest is None or even_if_same or repr(latest.value) != repr(value):
        number = latest.version + 1 if latest else 1
        new = {"version": number, "value": value, "author": author, "created_at": now}
        row = {**vars(address), **new, "current": False, "published_at": None}
        tx.execute(versions.insert(), row)
        latest = Version.model_validate(row)
    return make_current(tx, address, latest, now) if publish else latest


def make_current(tx: Tx, address: VersionKey, version: Version, now: datetime) -> Version:
    guard(tx, address)
    if (present := get(tx, address)) is None or present.version != version.version:
        _audit(
            tx,
            address,
            "published" if address.space == "prompts" else "set",
            f", version {version.version}",
        )
    tx.execute(versions.update().where(address.rows, versions.c.current).values(current=False))
    # Mark the later versions as unpublished, so that no other rollback returns to them.
    later = versions.update().where(address.rows, versions.c.version > version.version)
    tx.execute(later.values(published_at=None))
    marks = {"current": True, "published_at": version.published_at or now}
    this = versions.update().where(address.rows, versions.c.version == version.version)
    tx.execute(this.values(marks))
    return version.model_copy(update=marks)


def withdraw(tx: Tx, address: VersionKey) -> bool:
    """Leave a key with no current version, and return whether it had a current version."""
    guard(tx, address)
    unmark = versions.update().where(address.rows, versions.c.current).values(current=False)
    if had_one := tx.execute(unmark).rowcount > 0:
        _audit(tx, address, "unset")
    return had_one


def _audit(tx: Tx, address: VersionKey, verb: str, detail: str = "") -> None:
    if address.space != "declared":
        subject = audit.owned(address.owner, address.key) + detail
        audit.record(tx, f"{address.space.removesuffix('s')}.{verb}", subject)


def previous(tx: Tx, address: VersionKey) -> Version | None:
    """What a rollback returns to: the newest earlier version that was not itself rolled back."""
    rows = versions.select().where(address.rows, versions.c.published_at.is_not(None))
    if present := get(tx, address):
        rows = rows.where(versions.c.version < present.version)
    return next(iter(_found(tx, rows.limit(1))), None)


def _found(tx: Tx, rows: sa.Select[Json]) -> list[Version]:
    newest_first = tx.execute(rows.order_by(versions.c.version.desc())).mappings()
    return [Version.model_validate(row) for row in newest_first]

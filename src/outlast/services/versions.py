"""Values that keep their history: config, settings and prompts.

A version is never changed. At most one of a key's versions is current, and publishing or rolling
back only moves that mark.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import sqlalchemy as sa

from outlast.core.codec import Json, Record
from outlast.core.errors import OutlastError
from outlast.db import audit
from outlast.db.database import database_time, lock
from outlast.db.rows import first
from outlast.db.transaction import Tx
from outlast.services.tables import versions

Space = Literal["config", "settings", "prompts", "declared"]

WORKSPACE = ""
"""The owner name for values that belong to the workspace and not to an agent."""

_VERSIONS = sa.select(*(column for column in versions.c if column.name != "retired_at"))
"""`outlast check` reads these before the database has been migrated."""
_TICK = timedelta(microseconds=1)
_CURRENT = _VERSIONS.where(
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
    return _found(tx, _VERSIONS.where(address.rows).limit(limit))


def get(tx: Tx, address: VersionKey, version: int | None = None) -> Version | None:
    if version is None:
        return first(tx, Version, _CURRENT, vars(address))
    numbered = _VERSIONS.where(address.rows, versions.c.version == version)
    return next(iter(_found(tx, numbered)), None) if 0 < version < 2**31 else None


def current(
    tx: Tx, space: Space, owners: Sequence[str], keys: Sequence[str] | None = None
) -> dict[str, Version]:
    """Return the current version of each key. A later owner overrides an earlier owner."""
    rows = _VERSIONS.where(versions.c.space == space, versions.c.current)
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


def require_current(tx: Tx, address: VersionKey, expected: int | None) -> None:
    """Raise `version_conflict` unless this version is current. 0 stands for none, None for any."""
    guard(tx, address)
    present = None if expected is None else get(tx, address)
    if expected is not None and expected != (present.version if present else 0):
        by = f", by {present.author}" if present and present.author else ""
        now = f"is now at version {present.version}{by}" if present else "has been unset"
        problem = f"{address.key!r} {now}. Nothing was changed, so as not to undo that."
        raise OutlastError("version_conflict", problem)


def make_current(tx: Tx, address: VersionKey, version: Version, now: datetime) -> Version:
    guard(tx, address)
    if (present := get(tx, address)) and present.version == version.version:
        return present
    verb = "published" if address.space == "prompts" else "set"
    _audit(tx, address, verb, f", version {version.version}")
    # The times order the versions for a rollback, so they must rise even if the clock does not.
    latest = tx.scalar(sa.select(sa.func.max(versions.c.published_at)).where(address.rows))
    return _mark(tx, address, version, max(now, latest + _TICK) if latest else now)


def roll_back(tx: Tx, address: VersionKey, version: Version, now: datetime) -> Version:
    """Make a version current again. No further rollback returns to those that followed it."""
    guard(tx, address)
    undone: sa.ColumnElement[bool] = versions.c.current
    if at := version.published_at:
        is_tied = (versions.c.published_at == at) & (versions.c.version > version.version)
        undone |= (versions.c.published_at > at) | is_tied
    tx.execute(versions.update().where(address.rows, undone).values(published_at=None))
    _audit(tx, address, "rolled_back", f", to version {version.version}")
    return _mark(tx, address, version, at or now)


def withdraw(tx: Tx, address: VersionKey) -> bool:
    """Leave a key with no current version, and return whether it had a current version."""
    guard(tx, address)
    if had_one := _retire(tx, address):
        _audit(tx, address, "unset")
    return had_one


def _mark(tx: Tx, address: VersionKey, version: Version, at: datetime) -> Version:
    _retire(tx, address)
    marks = {"current": True, "published_at": at}
    this = versions.update().where(address.rows, versions.c.version == version.version)
    tx.execute(this.values(marks))
    return version.model_copy(update=marks)


def _retire(tx: Tx, address: VersionKey) -> bool:
    present = versions.update().where(address.rows, versions.c.current)
    return tx.execute(present.values(current=False, retired_at=database_time(tx))).rowcount > 0


def _audit(tx: Tx, address: VersionKey, verb: str, detail: str = "") -> None:
    if address.space != "declared":
        action = f"{address.space.removesuffix('s')}.{verb}"
        audit.record_owned(tx, action, address.owner, address.key, detail)


def previous(tx: Tx, address: VersionKey) -> Version | None:
    """What a rollback returns to: the last current version that was not itself rolled back."""
    return _last_by(tx, address, versions.c.published_at)


def last_retired(tx: Tx, address: VersionKey) -> Version | None:
    """The version that the current one has replaced, by a rollback or in any other way."""
    return _last_by(tx, address, versions.c.retired_at) or previous(tx, address)


def _last_by(tx: Tx, address: VersionKey, time: sa.ColumnElement[datetime]) -> Version | None:
    rows = _VERSIONS.where(address.rows, ~versions.c.current, time.is_not(None))
    return next(iter(_found(tx, rows.order_by(time.desc()).limit(1))), None)


def _found(tx: Tx, rows: sa.Select[Json]) -> list[Version]:
    newest_first = tx.execute(rows.order_by(versions.c.version.desc())).mappings()
    return [Version.model_validate(row) for row in newest_first]

"""The stored releases, and which of them is current."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Literal

import sqlalchemy as sa

from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.db import audit
from outlast.db.database import database_time, lock
from outlast.db.rows import add_new
from outlast.db.transaction import Tx
from outlast.engine.store import runs, stats
from outlast.engine.tables import runs as run_rows
from outlast.releases.archives import Archive, Manifest
from outlast.releases.tables import deploys, releases

KEPT = 10
"""So many of the latest releases are kept, and as many deploys can be rolled back."""

Change = Literal["added", "changed", "removed"]

_LOCK = ["releases"]
_ABOUT = sa.select(*(column for column in releases.c if column.name != "archive"))
_STACK = sa.select(deploys.c.release).order_by(deploys.c.number.desc())
_CURRENT = _STACK.limit(1)


class Release(Record):
    """One immutable version of a workspace's source."""

    id: str
    created_at: datetime
    created_by: str
    retired_at: datetime | None
    is_current: bool
    """Whether the processes that follow releases run it."""
    unfinished_runs: int
    workers: int
    packages: dict[str, str]
    previous: str | None
    """The release that was stored before it, to which the changes refer."""
    changed_files: dict[str, Change]
    changed_packages: dict[str, Change]


def add(tx: Tx, archive: Archive, by: str) -> None:
    lock(tx, _LOCK)
    if not touch(tx, archive.id):
        now = database_time(tx)
        about = {"id": archive.id, "created_at": now, "created_by": by, "used_at": now}
        contents = {"manifest": archive.manifest, "files": archive.digests}
        add_new(tx, releases, {**about, **contents, "archive": archive.zipped()})


def touch(tx: Tx, id: str) -> bool:
    """Note that a release is about to run, and return whether it is stored."""
    if is_retired(tx, id):
        raise _retired(id)
    used = releases.update().filter_by(id=id).values(used_at=database_time(tx))
    return bool(tx.execute(used).rowcount)


def is_retired(tx: Tx, id: str) -> bool:
    return tx.scalar(sa.select(releases.c.retired_at).filter_by(id=id)) is not None


def usable(tx: Tx, id: str) -> Manifest:
    """Raise unless the release may run."""
    row = _row(tx, id, "manifest", "retired_at")
    if row.retired_at:
        raise _retired(id)
    return Manifest.model_validate(row.manifest)


def manifest(tx: Tx, id: str) -> Manifest | None:
    found = tx.scalar(sa.select(releases.c.manifest).filter_by(id=id))
    return None if found is None else Manifest.model_validate(found)


def archive(tx: Tx, id: str) -> Archive:
    return Archive.read(_row(tx, id, "archive").archive)


def every(tx: Tx, lease: timedelta) -> list[Release]:
    """The newest first."""
    counted = sa.select(run_rows.c.release, sa.func.count()).where(runs.unfinished)
    unfinished = {row[0]: row[1] for row in tx.execute(counted.group_by(run_rows.c.release))}
    workers, current_id = _workers(tx, lease), current(tx)
    rows = tx.execute(_ABOUT.order_by(releases.c.created_at.desc())).all()
    return [
        Release(
            **row._mapping,
            is_current=row.id == current_id,
            unfinished_runs=unfinished.get(row.id, 0),
            workers=workers[row.id],
            packages=(packages := row.manifest["packages"]),
            previous=before.id if before else None,
            changed_files=_changes(before.files if before else {}, row.files),
            changed_packages=_changes(before.manifest["packages"] if before else {}, packages),
        )
        for row, before in zip(rows, [*rows[1:], None], strict=False)
    ]


def current(tx: Tx) -> str | None:
    found: str | None = tx.scalar(_CURRENT)
    return found


def make_current(tx: Tx, id: str, *, only_first: bool = False) -> None:
    lock(tx, _LOCK)
    if (before := current(tx)) != id and not (only_first and before):
        usable(tx, id)
        tx.execute(deploys.insert(), {"release": id})
        audit.record(tx, "release.deployed", id)


def before_current(tx: Tx) -> tuple[str, str]:
    """The current release, and the last one that was deployed before it and may still run."""
    present, *earlier = tx.scalars(_STACK).all() or [""]
    for id in earlier:
        if id != present and not is_retired(tx, id):
            return present, id
    raise OutlastError("release_not_found", "There is no earlier deploy to go back to.")


def roll_back(tx: Tx, expected: tuple[str, str]) -> None:
    lock(tx, _LOCK)
    if before_current(tx) != expected:
        raise OutlastError("release_refused", "Another deploy has come in between. Try again.")
    target = sa.select(sa.func.max(deploys.c.number)).filter_by(release=expected[1])
    tx.execute(deploys.delete().where(deploys.c.number > tx.scalar(target)))
    audit.record(tx, "release.rolled_back", " to ".join(expected))


def set_retired(tx: Tx, id: str, is_retired: bool, lease: timedelta, now: datetime) -> None:
    lock(tx, _LOCK)
    if bool(_row(tx, id, "retired_at").retired_at) == is_retired:
        return
    if is_retired and (id == current(tx) or _workers(tx, lease)[id]):
        problem = f"The release {id} is current, or workers were started on it. Deploy first."
        raise OutlastError("release_refused", problem)
    tx.execute(releases.update().filter_by(id=id).values(retired_at=now if is_retired else None))
    audit.record(tx, "release.retired" if is_retired else "release.restored", id)
    runs.wake_blocked(tx, now)


def prune(tx: Tx, lease: timedelta) -> set[str]:
    """Delete the releases that nothing needs, and return the ids of the others.

    A failed run needs its release for a retry. A retired one stays, so that it stays retired.
    """
    lock(tx, _LOCK)
    recent = sa.select(deploys.c.number).order_by(deploys.c.number.desc()).limit(KEPT + 1)
    tx.execute(deploys.delete().where(deploys.c.number.not_in(recent)))
    ids = tx.scalars(sa.select(releases.c.id).order_by(releases.c.used_at.desc())).all()
    if unneeded := {*ids[KEPT:]} - {*tx.scalars(_STACK), *_workers(tx, lease)}:
        may_run = runs.unfinished | (run_rows.c.status == "failed")
        unneeded -= {*tx.scalars(sa.select(run_rows.c.release).where(may_run).distinct())}
        which = releases.c.id.in_(unneeded) & releases.c.retired_at.is_(None)
        tx.execute(releases.delete().where(which))
    return {*ids} - unneeded


def _workers(tx: Tx, lease: timedelta) -> Counter[str | None]:
    return Counter(each.release for each in stats.workers(tx, lease) if not each.is_silent)


def _row(tx: Tx, id: str, *columns: str) -> sa.Row[*tuple[object, ...]]:
    row = tx.execute(sa.select(*releases.c[columns]).filter_by(id=id)).first()
    if row is None:
        raise OutlastError("release_not_found", f"The release {id!r:.100} is not stored.")
    return row


def _retired(id: str) -> OutlastError:
    advice = f"`outlast releases retire {id} --undo` lets it run again."
    return OutlastError("release_refused", f"The release {id} is retired. {advice}")


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, Change]:
    return {
        name: "added" if name not in old else "changed" if name in new else "removed"
        for name in sorted({*old, *new})
        if old.get(name) != new.get(name)
    }

"""Blueprints' artifacts and records. A commit is one transaction."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from outlast.blueprints.tables import artifacts, records
from outlast.core.artifacts import (
    AppendRecord,
    Artifact,
    Change,
    CreateArtifact,
    RemoveArtifact,
    RemoveRecord,
    ReplaceArtifact,
    StoredRecord,
)
from outlast.core.callers import Partition
from outlast.core.errors import OutlastError
from outlast.core.journal import Origin
from outlast.core.pages import Page
from outlast.db import partitions
from outlast.db.database import lock
from outlast.db.paging import matching, page
from outlast.db.rows import put
from outlast.db.transaction import Tx

Filters = Mapping[str, object]


def stored_name(blueprint: str, partition: Partition | None) -> str:
    """Each tenant has its own artifacts and records, and so does each person who has no tenant."""
    return partition.shared.path + blueprint if partition else blueprint


def _shown(row: Filters) -> dict[str, Any]:
    return {**row, "blueprint": Partition.split(str(row["blueprint"]))[1]}


def find_artifacts(tx: Tx, equal: Filters, cursor: str | None, limit: int) -> Page[Artifact]:
    rows = matching(artifacts, equal).filter_by(is_removed=False)
    return page(tx, rows, lambda row: Artifact(**_shown(row)), cursor, limit)


def find_records(tx: Tx, equal: Filters, cursor: str | None, limit: int) -> Page[StoredRecord]:
    return page(
        tx, matching(records, equal), lambda row: StoredRecord(**_shown(row)), cursor, limit
    )


def commit(
    tx: Tx, name: str, changes: Sequence[Change], by: Origin, now: datetime
) -> list[Artifact | StoredRecord | None]:
    """Apply the changes.

    The caller has filled in their stages and ids, and encoded their values.
    """
    blueprint = stored_name(name, by.partition)
    lock(tx, [f"blueprint {blueprint}"])
    origin = {"blueprint": blueprint, "run_id": by.run_id, "at": now}
    origin |= partitions.values(by.partition)
    results: list[Artifact | StoredRecord | None] = []
    for change in changes:
        if isinstance(change, RemoveRecord):
            if not tx.execute(
                records.delete().filter_by(blueprint=blueprint, id=change.id)
            ).rowcount:
                raise _conflict(f"there is no record {change.id!r}")
            results.append(None)
        elif isinstance(change, AppendRecord):
            results.append(_append(tx, origin | vars(change)))
        else:
            results.append(_revise(tx, change, origin))
    return results


def _append(tx: Tx, row: Filters) -> StoredRecord:
    """Insert a record. Appending the same record again, as a repeated step does, has no effect."""
    new = StoredRecord(**_shown(row))
    for old in find_records(tx, {"blueprint": row["blueprint"], "id": new.id}, None, 1).data:
        if (old.run_id, old.value) != (new.run_id, new.value):
            raise _conflict(f"the record {new.id!r} exists, and a record never changes")
        return old
    tx.execute(records.insert(), row)
    return new


def _revise(
    tx: Tx, change: CreateArtifact | ReplaceArtifact | RemoveArtifact, origin: Filters
) -> Artifact | None:
    key = {"blueprint": origin["blueprint"], "stage": change.stage}
    last = tx.execute(artifacts.select().filter_by(**key)).first()
    current = None if last is None or last.is_removed else last.revision
    if current != (expected := getattr(change, "revision", None)):
        has, wanted = (f"revision {n}" if n else "none" for n in (current, expected))
        raise _conflict(f"the stage '{change.stage}' has {has} as its artifact, and not {wanted}")
    values = {**origin, **key, "revision": last.revision + 1 if last else 1}
    values |= {
        "value": getattr(change, "value", None),
        "is_removed": isinstance(change, RemoveArtifact),
    }
    put(tx, artifacts, values, by=[*key])
    return None if values["is_removed"] else Artifact(**_shown(values))


def _conflict(cause: str) -> OutlastError:
    return OutlastError("revision_conflict", f"Nothing was committed: {cause}.")

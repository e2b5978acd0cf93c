"""Blueprints' artifacts and records. A commit is one transaction."""

from collections.abc import Mapping, Sequence
from datetime import datetime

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
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.db.database import Tx, lock
from outlast.db.paging import matching, page
from outlast.db.rows import put

Filters = Mapping[str, object]


def find_artifacts(tx: Tx, equal: Filters, cursor: str | None, limit: int) -> Page[Artifact]:
    rows = matching(artifacts, equal).filter_by(is_removed=False)
    return page(tx, rows, Artifact.model_validate, cursor, limit)


def find_records(tx: Tx, equal: Filters, cursor: str | None, limit: int) -> Page[StoredRecord]:
    return page(tx, matching(records, equal), StoredRecord.model_validate, cursor, limit)


def commit(
    tx: Tx, blueprint: str, changes: Sequence[Change], run_id: str, now: datetime
) -> list[Artifact | StoredRecord | None]:
    """Apply the changes.

    The caller has filled in their stages and ids, and encoded their values.
    """
    lock(tx, [f"blueprint {blueprint}"])
    origin = {"blueprint": blueprint, "run_id": run_id, "at": now}
    results: list[Artifact | StoredRecord | None] = []
    for change in changes:
        if isinstance(change, RemoveRecord):
            if not tx.execute(
                records.delete().filter_by(blueprint=blueprint, id=change.id)
            ).rowcount:
                raise _conflict(f"there is no record {change.id!r}")
            results.append(None)
        elif isinstance(change, AppendRecord):
            results.append(_append(tx, StoredRecord.model_validate(origin | vars(change))))
        else:
            results.append(_revise(tx, change, origin))
    return results


def _append(tx: Tx, new: StoredRecord) -> StoredRecord:
    """Insert a record. Appending the same record again, as a repeated step does, has no effect."""
    for old in find_records(tx, {"blueprint": new.blueprint, "id": new.id}, None, 1).data:
        if (old.run_id, old.value) != (new.run_id, new.value):
            raise _conflict(f"the record {new.id!r} exists, and a record never changes")
        return old
    tx.execute(records.insert(), dict(new))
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
    return None if values["is_removed"] else Artifact.model_validate(values)


def _conflict(cause: str) -> OutlastError:
    return OutlastError("revision_conflict", f"Nothing was committed: {cause}.")

"""The names and metadata of stored objects. Their bytes are in `blobs.py`'s store, by blob id."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from outlast.core.codec import Record
from outlast.core.pages import Page
from outlast.db import rows
from outlast.db.database import lock
from outlast.db.paging import check_limit
from outlast.db.transaction import Tx
from outlast.services.tables import objects


class StoredObject(Record):
    """The description of an object in a bucket, without its bytes."""

    key: str
    size: int
    content_type: str
    metadata: dict[str, str]
    sha256: str
    updated_at: datetime


@dataclass(frozen=True)
class BucketKey:
    owner: str
    bucket: str

    @property
    def rows(self) -> sa.ColumnElement[bool]:
        return (objects.c.owner == self.owner) & (objects.c.bucket == self.bucket)


def find(tx: Tx, bucket_key: BucketKey, key: str) -> tuple[StoredObject, str] | None:
    """Return an object and its blob id, or None."""
    row = (
        tx.execute(objects.select().where(bucket_key.rows, objects.c.key == key)).mappings().first()
    )
    return None if row is None else (StoredObject.model_validate(row), row["blob_id"])


def put(tx: Tx, bucket_key: BucketKey, stored: StoredObject, blob_id: str) -> str | None:
    """Add or replace an object. Returns the blob id of the replaced object, if there was one."""
    lock(tx, [f"{bucket_key}{stored.key}"])
    replaced = find(tx, bucket_key, stored.key)
    values = {**stored.model_dump(), "blob_id": blob_id, "created_at": stored.updated_at}
    rows.put(tx, objects, vars(bucket_key) | values, keep=["created_at"])
    return replaced[1] if replaced else None


def remove(tx: Tx, bucket_key: BucketKey, key: str) -> str | None:
    this = objects.delete().where(bucket_key.rows, objects.c.key == key)
    blob_id: str | None = tx.scalar(this.returning(objects.c.blob_id))
    return blob_id


def remove_folder(tx: Tx, bucket_key: BucketKey, folder: str) -> list[str]:
    inside = objects.delete().where(bucket_key.rows, _within(folder))
    return [*tx.scalars(inside.returning(objects.c.blob_id))]


def in_folder(tx: Tx, bucket_key: BucketKey, folder: str) -> list[StoredObject]:
    inside = objects.select().where(bucket_key.rows, _within(folder)).order_by(objects.c.key)
    return [StoredObject.model_validate(row) for row in tx.execute(inside).mappings()]


def has_folder(tx: Tx, bucket_key: BucketKey, folder: str) -> bool:
    return bool(
        tx.scalar(sa.select(objects.c.key).where(bucket_key.rows, _within(folder)).limit(1))
    )


def created_after(tx: Tx, bucket_key: BucketKey, folder: str, moment: datetime) -> set[str]:
    later = sa.select(objects.c.key).where(
        bucket_key.rows, _within(folder), objects.c.created_at > moment
    )
    return set(tx.scalars(later))


def latest_blob(tx: Tx) -> str | None:
    blob_id: str | None = tx.scalar(
        sa.select(objects.c.blob_id).order_by(objects.c.updated_at.desc()).limit(1)
    )
    return blob_id


def folder(bucket_key: BucketKey, name: str) -> sa.ColumnElement[bool]:
    return bucket_key.rows & _within(name)


def _within(folder: str) -> sa.ColumnElement[bool]:
    return (objects.c.key > f"{folder}/") & (objects.c.key < f"{folder}0")  # "0" follows "/".


def search(
    tx: Tx, bucket_key: BucketKey, prefix: str, cursor: str | None, limit: int
) -> Page[StoredObject]:
    """Return a page of objects, by key in code point order. The cursor is the last key seen."""
    check_limit(limit)
    key = objects.c.key
    rows = objects.select().where(bucket_key.rows, key >= prefix, key > (cursor or ""))
    found = tx.execute(rows.order_by(key).limit(limit + 1)).mappings()
    page = [StoredObject.model_validate(row) for row in found if row["key"].startswith(prefix)]
    return Page(data=page[:limit], next_cursor=page[limit - 1].key if len(page) > limit else None)


def buckets(tx: Tx, owner: str) -> list[str]:
    return sorted(
        tx.scalars(sa.select(objects.c.bucket).where(objects.c.owner == owner).distinct())
    )

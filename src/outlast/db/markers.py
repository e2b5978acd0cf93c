"""Markers: small notes that something has happened, such as that a signed URL has been used."""

from datetime import datetime

import sqlalchemy as sa

from outlast.core.codec import Json
from outlast.db import rows
from outlast.db.database import lock
from outlast.db.tables import markers
from outlast.db.transaction import Tx

_KEY = markers.c.key == sa.bindparam("wanted")
_GET = sa.select(markers.c.value, markers.c.expires_at).where(_KEY)


def get(tx: Tx, key: str, now: datetime | None = None) -> Json:
    """None if there is no such marker, or if it has expired by `now`."""
    row = tx.execute(_GET, {"wanted": key}).first()
    has_expired = row and now and row.expires_at and row.expires_at <= now
    return None if row is None or has_expired else row.value


def with_prefix(tx: Tx, prefix: str) -> dict[str, Json]:
    rows = markers.select().where(markers.c.key.startswith(prefix, autoescape=True))
    return {row.key: row.value for row in tx.execute(rows)}


def put(tx: Tx, key: str, value: Json = True, expires_at: datetime | None = None) -> None:
    rows.put(tx, markers, {"key": key, "value": value, "expires_at": expires_at})


def claim(tx: Tx, key: str, expires_at: datetime) -> bool:
    """Create a marker unless it exists, and return whether this call created it."""
    lock(tx, [key])
    if is_first := get(tx, key) is None:
        put(tx, key, True, expires_at)
    return is_first


def remove(tx: Tx, key: str) -> None:
    tx.execute(markers.delete().where(_KEY), {"wanted": key})


def expire(tx: Tx, now: datetime) -> None:
    tx.execute(markers.delete().where(markers.c.expires_at <= now))

"""Checking that all the processes of a deployment use the same object store."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from outlast.core.errors import OutlastError
from outlast.core.ids import new_id
from outlast.db import markers
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.services.objects import store as objects

if TYPE_CHECKING:
    from outlast.db.database import Database
    from outlast.services.objects.blobs import Blobs

_MARKER = "object store"
"""This marker holds the id of a blob that exists only in the deployment's own object store."""


async def require_same_objects(database: "Database", blobs: "Blobs") -> None:
    """Raise unless this process uses the object store that belongs to the database.

    Machines that share Postgres but not their object store could not read each other's files.
    """

    def first_marker(tx: Tx, offered: str) -> str:
        lock(tx, [_MARKER])
        markers.put(tx, _MARKER, chosen := markers.get(tx, _MARKER) or offered)
        return chosen

    if (blob_id := await database.read(markers.get, _MARKER)) is None:
        if sample := await database.read(objects.latest_blob):
            await _require_blob(blobs, sample)
        blob_id = await database.write(first_marker, await _new_blob(blobs))
    await _require_blob(blobs, blob_id)


async def adopt(database: "Database", blobs: "Blobs") -> None:
    """Record this process's object store as the one that the whole deployment must use."""
    await database.write(markers.put, _MARKER, await _new_blob(blobs))


async def _new_blob(blobs: "Blobs") -> str:
    async def chunks() -> AsyncIterator[bytes]:
        yield b"By this file Outlast knows its object store. Keep it with the others.\n"

    await blobs.write(blob_id := new_id("blob"), chunks())
    return blob_id


async def _require_blob(blobs: "Blobs", blob_id: str) -> None:
    if not await blobs.exists(blob_id):
        raise OutlastError(
            "configuration_invalid",
            "This process cannot see the objects of its database. Give every process the same "
            "OUTLAST_STORAGE_URL, and copy the objects there. If they are lost for good, run "
            "`outlast storage adopt` with the URL that is to be used from now on.",
        )

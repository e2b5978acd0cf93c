"""Installed connections, and the lease under which one worker refreshes a token."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from outlast.connect.tables import connections
from outlast.core.codec import Json
from outlast.core.connections import ConnectionSettings, Connector
from outlast.core.errors import OutlastError
from outlast.core.secrets import masked
from outlast.db import audit, rows
from outlast.db.database import database_time, lock
from outlast.db.transaction import Tx
from outlast.services.tables import secrets

_LIGHT = sa.select(*connections.c["id", "installation", "settings", "created_at", "fault"])


@dataclass(frozen=True)
class InstalledConnection:
    id: str
    installation: str
    """An id that changes each time the connection is installed, or its MCP server's tools do."""
    settings: ConnectionSettings
    created_at: datetime
    fault: str | None = None

    @property
    def owner(self) -> str:
        """The owner under which the connection's secrets are stored."""
        return f"connection:{self.id}"


def _installed(row: Json) -> InstalledConnection:
    return InstalledConnection(
        **{**row, "settings": ConnectionSettings.model_validate(row["settings"])}
    )


def every(tx: Tx) -> list[InstalledConnection]:
    return [_installed(row) for row in tx.execute(_LIGHT.order_by(connections.c.id)).mappings()]


def ids(tx: Tx) -> set[str]:
    """`outlast check` reads these before the database has been migrated."""
    return set(tx.scalars(sa.select(connections.c.id)))


def get(tx: Tx, id: str) -> InstalledConnection:
    if row := tx.execute(_LIGHT.where(connections.c.id == id)).mappings().first():
        return _installed(row)
    raise OutlastError(
        "connection_not_found",
        f"There is no connection {id!r:.100}. Install it in the Studio, or with "
        f"`outlast connections add`. There are: {', '.join(c.id for c in every(tx)) or 'none'}.",
    )


def connector(tx: Tx, id: str) -> tuple[str, Connector]:
    """Return a connection's installation id and its connector."""
    get(tx, id)
    rows = sa.select(*connections.c["installation", "connector"]).where(connections.c.id == id)
    installation, stored = tx.execute(rows).one()
    return installation, Connector.model_validate(stored)


def put(tx: Tx, installed: InstalledConnection, connector: Connector) -> None:
    lock(tx, [installed.owner])
    row = vars(installed) | {"connector": connector.model_dump(exclude_defaults=True)}
    rows.put(tx, connections, row)


def lock_current(tx: Tx, installed: InstalledConnection) -> bool:
    """Lock the connection, and return whether nobody has removed or replaced it since."""
    lock(tx, [installed.owner])
    this = sa.select(connections.c.created_at).where(connections.c.id == installed.id)
    return bool(tx.scalar(this) == installed.created_at)


def forget(tx: Tx, installed: InstalledConnection) -> None:
    """Delete the connection's secrets, with the tokens of every person."""
    ending = f"/{installed.owner}"  # LIKE would ignore the letter case on SQLite.
    end = sa.func.substr(secrets.c.owner, sa.func.length(secrets.c.owner) - len(ending) + 1)
    tx.execute(secrets.delete().where((secrets.c.owner == installed.owner) | (end == ending)))


def forget_one(tx: Tx, owner: str, name: str) -> None:
    tx.execute(secrets.delete().filter_by(owner=owner, name=name))


def remove(tx: Tx, id: str) -> None:
    lock_current(tx, installed := get(tx, id))
    forget(tx, installed)
    tx.execute(connections.delete().filter_by(id=id))
    audit.record(tx, "connection.removed", id)


def note_fault(tx: Tx, installed: InstalledConnection, fault: str | None) -> None:
    this = connections.update().filter_by(id=installed.id, installation=installed.installation)
    tx.execute(this.values(fault=fault and masked(fault)[:1_000]))


def claim_refresh(tx: Tx, id: str, seconds: float) -> bool:
    now, until = database_time(tx), connections.c.refreshing_until
    free = connections.update().filter_by(id=id).where(until.is_(None) | (until < now))
    return tx.execute(free.values(refreshing_until=now + timedelta(seconds=seconds))).rowcount > 0


def end_refresh(tx: Tx, id: str) -> None:
    tx.execute(connections.update().filter_by(id=id).values(refreshing_until=None))

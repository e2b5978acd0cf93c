"""Bringing a database to the schema that this release uses."""

from pathlib import Path

import sqlalchemy as sa

from outlast.core.errors import OutlastError
from outlast.db.database import lock
from outlast.db.transaction import Tx

MIGRATIONS = Path(__file__).with_name("migrations")
VERSION_TABLE = "outlast_schema"
LOCK_TIMEOUT = 2
HEAD = max(path.name[:4] for path in MIGRATIONS.glob("versions/[0-9]*.py"))


STORED_VERSION = sa.select(sa.column("version_num", sa.Text)).select_from(sa.table(VERSION_TABLE))


def version(tx: Tx) -> str | None:
    """Return the database's revision, or None if it is empty. Raises if the revision is too new."""
    if not sa.inspect(tx).has_table(VERSION_TABLE):
        return None
    found: str | None = tx.scalar(STORED_VERSION)
    if found and found > HEAD:
        raise OutlastError(
            "schema_too_new",
            f"The database has schema {found}, and this release of Outlast knows only up to "
            f"{HEAD}. Upgrade Outlast. Nothing was changed.",
        )
    return found


def migrate(tx: Tx) -> None:
    """Apply the missing migrations atomically, and only once if several workers start together."""
    lock(tx, ["schema"])
    if version(tx) != HEAD:
        from alembic import command, config  # Slow to import, and seldom needed.

        if tx.dialect.name == "postgresql":  # Or every query would queue behind a waiting change.
            tx.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}s'")
        settings = config.Config(attributes={"connection": tx})
        settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(settings, HEAD)

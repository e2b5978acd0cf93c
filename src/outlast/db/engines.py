"""From a database URL to a SQLAlchemy engine.

No Postgres connection keeps any state between transactions, so PgBouncer can share them.
"""

import contextlib
import re
import select
import sqlite3
import time
from typing import Any

import sqlalchemy as sa

from outlast.core.errors import OutlastError

CONNECTING: dict[str, Any] = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "tcp_user_timeout": 30_000,
    "prepare_threshold": None,
}
"""Without the two in the middle, a lost server takes minutes to detect."""

OLDEST_SQLITE = (3, 35)
"""The first version with `RETURNING`."""


def create_engine(url: str, pool: int) -> sa.Engine:
    """Its connections begin no transaction by themselves. `Database` does that."""
    parsed = parsed_url(url)
    options: dict[str, Any] = {"pool_size": pool, "max_overflow": 0, "hide_parameters": True}
    if parsed.drivername != "sqlite":
        connecting = CONNECTING | {"autocommit": True}
        engine = sa.create_engine(parsed, connect_args=connecting, **options)
        sa.event.listen(engine.pool, "checkout", _require_open)
        return engine
    options["max_overflow"] = -1  # An event loop reads too, and must never wait for a connection.
    engine = sa.create_engine(url, connect_args={"isolation_level": None, "timeout": 30}, **options)
    tune_sqlite(engine)
    return engine


def _require_open(connection: Any, *_: object) -> None:
    """Replace a connection that the server has closed, without the round trip of a ping.

    An idle connection has nothing to read until then.
    """
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    if poll.poll(0):
        raise sa.exc.DisconnectionError


def tune_sqlite(engine: sa.Engine) -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise OutlastError(
            "configuration_invalid",
            f"This Python has SQLite {sqlite3.sqlite_version}, and Outlast needs 3.35 or later. "
            "Use a newer Python, or set OUTLAST_DATABASE_URL to a Postgres database.",
        )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        _switch_to_wal(connection)
        # Without fullfsync, macOS leaves a commit in the drive's cache.
        for pragma in ("synchronous=FULL", "fullfsync=ON", "foreign_keys=ON"):
            connection.cursor().execute(f"PRAGMA {pragma}")


def _switch_to_wal(connection: Any) -> None:
    """If several connections switch a new file at once, SQLite refuses some without waiting."""
    deadline = time.monotonic() + 5
    while True:
        try:
            connection.cursor().execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def parsed_url(url: str) -> sa.URL:
    with contextlib.suppress(ValueError, sa.exc.ArgumentError):
        parsed = sa.make_url(_with_hosts_in_query(url))
        if parsed.drivername == "sqlite" and parsed.database not in (None, "", ":memory:"):
            return parsed
        if parsed.get_backend_name() in ("postgres", "postgresql"):
            # Hosting companies add `pgbouncer` for other clients, and libpq would refuse it.
            return parsed.set(drivername="postgresql+psycopg").difference_update_query(
                ["pgbouncer"]
            )
    raise OutlastError(
        "configuration_invalid",
        "OUTLAST_DATABASE_URL must be postgresql://user:password@host:5432/name or "
        "sqlite:///path/to/file.",
    )


def _with_hosts_in_query(url: str) -> str:
    """libpq lists several hosts with commas, and SQLAlchemy takes them only in the query."""
    found = re.fullmatch(r"(postgres[^/]*//(?:.*@)?)([^/?@]+,[^/?@]+)(/[^?]*)?(?:\?(.*))?", url)
    if found is None:
        return url
    start, hosts, name, query = found.groups("")
    options = [f"host={host if ':' in host else host + ':5432'}" for host in hosts.split(",")]
    options += [] if "target_session_attrs" in query else ["target_session_attrs=read-write"]
    return f"{start}{name or '/'}?{'&'.join(filter(None, [*options, query]))}"

"""Notifies other processes of changes with Postgres `LISTEN` and `NOTIFY`. They also poll."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable
from typing import NoReturn

import sqlalchemy as sa

from outlast.core.errors import OutlastError
from outlast.core.ids import new_id
from outlast.db.database import Database
from outlast.db.engines import CONNECTING, parsed_url
from outlast.db.transaction import Tx

CHANNEL = "outlast"
SPACING = 0.01
"""The minimum seconds between sends. NOTIFY serialises commits, so it has its own transaction."""
PER_MESSAGE = 35
"""How many run ids of the maximum length fit in the 8,000 bytes of a NOTIFY payload."""


_BEHIND_A_POOLER = (
    "The database is behind a pooler, so this process polls for changes. To be notified of them, "
    "set OUTLAST_DIRECT_DATABASE_URL."
)


class PostgresNotifier:
    def __init__(
        self,
        database: Database,
        on_notification: Callable[[str], None],
        direct_url: str | None = None,
    ) -> None:
        """`direct_url` reaches the server itself, where the database's own URL is a pooler's."""
        self.is_listening = False
        self._url = parsed_url(direct_url) if direct_url else database.engine.url
        self._database, self._on_notification = database, on_notification
        self._sender = new_id("process")
        self._unsent: dict[str, None] = {}
        self._has_unsent = asyncio.Event()

    def send(self, subject: str) -> None:
        self._unsent[subject] = None
        self._has_unsent.set()

    async def run(self) -> None:
        await asyncio.gather(self._send_batches(), self._listen())

    async def _send_batches(self) -> NoReturn:
        while True:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            subjects, self._unsent = list(self._unsent), {}
            with contextlib.suppress(OutlastError):
                await self._database.write(self._notify, subjects)
            await asyncio.sleep(SPACING)

    def _notify(self, tx: Tx, subjects: list[str]) -> None:
        rest = iter(subjects)
        while some := list(itertools.islice(rest, PER_MESSAGE)):
            tx.execute(sa.select(sa.func.pg_notify(CHANNEL, " ".join([self._sender, *some]))))

    async def _listen(self) -> None:
        import psycopg

        given = dict(self._database.engine.dialect.create_connect_args(self._url)[1])
        while True:
            with contextlib.suppress(psycopg.Error):
                connection = await psycopg.AsyncConnection.connect(
                    autocommit=True, **given | CONNECTING
                )
                try:
                    # A pooler makes up the process id that it gives a client.
                    backend = await (await connection.execute("SELECT pg_backend_pid()")).fetchone()
                    if backend != (connection.info.backend_pid,):
                        logging.getLogger("outlast").info(_BEHIND_A_POOLER)
                        return
                    await connection.execute(f"LISTEN {CHANNEL}")
                    self.is_listening = True
                    async for message in connection.notifies():
                        sender, *subjects = message.payload.split(" ")
                        for subject in subjects if sender != self._sender else ():
                            self._on_notification(subject)
                finally:
                    self.is_listening = False
                    await connection.close()
            await asyncio.sleep(1)

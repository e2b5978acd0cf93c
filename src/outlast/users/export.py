"""All that is held of a person or a tenant, as JSON lines. Each line says its `type`."""

import base64
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from outlast.core.callers import Partition
from outlast.core.codec import Json, dumps_strict
from outlast.db.partitions import Condition, names_of, rows_of
from outlast.db.tables import audit
from outlast.db.transaction import Tx
from outlast.engine import tables
from outlast.engine.store import journal, runs, waits
from outlast.models.tables import usage
from outlast.rag.tables import chunks, collections, documents
from outlast.services.objects import store as objects
from outlast.services.objects.store import StoredObject
from outlast.services.platform import Platform
from outlast.services.tables import objects as object_rows
from outlast.sessions import message_history
from outlast.sessions.session import SessionData
from outlast.users import holdings
from outlast.users.holdings import Plain

PAGE = 200
MAX_TEXT = 2**20
"""A file of UTF-8 up to this size is written as text, and any other in pieces of base64."""

Line = dict[str, Json]

_KEPT_ANONYMOUS = (Plain("usage", usage), Plain("audit", audit))


@dataclass(frozen=True)
class Export:
    platform: Platform
    partition: Partition

    async def encoded(self) -> AsyncIterator[bytes]:
        """The last line is `end`, so that a reader can tell an export that broke off."""
        async for line in self._lines():
            yield f"{dumps_strict(line)}\n".encode()

    async def _lines(self) -> AsyncIterator[Line]:
        read, whose, now = self.platform.store.read, self.partition, self.platform.clock.now()
        yield {"type": "export", "version": 1, "at": now, **vars(whose)}
        areas = await read(holdings.sessions_of, whose)
        for data in areas + await read(holdings.areas_outside_sessions, whose):
            for line in await read(_conversation, data):
                yield line
            async for line in self._files(objects.folder(data.files.bucket, data.area)):
                yield line
        async for row in self._rows(tables.runs, rows_of(tables.runs, whose), ["id"]):
            for line in await read(_run, row["id"], now):
                yield line
        async for line in self._files(holdings.own_objects(whose)):
            yield line
        own = sa.select(collections.c.number).where(names_of(collections.c.name, whose))
        async for row in self._rows(documents, documents.c.collection.in_(own)):
            yield await read(_document, row)
        for plain in (*holdings.PLAIN, *_KEPT_ANONYMOUS):
            shown = [name for name in plain.table.c.keys() if name not in plain.never_shown]  # noqa: SIM118
            async for row in self._rows(plain.table, plain.of(whose), shown):
                yield {"type": plain.name, **{name: row[name] for name in shown}}
        yield {"type": "end"}

    async def _files(self, which: Condition) -> AsyncIterator[Line]:
        async for row in self._rows(object_rows, which):
            place = {"owner": row["owner"], "bucket": row["bucket"]}
            line = {"type": "file", **place, **dict(StoredObject.model_validate(row))}
            content = await self.platform.blobs.open(row["blob_id"])
            if content is None:
                yield line | {"is_missing": True}
            elif row["size"] <= MAX_TEXT:
                yield line | _inline(b"".join([chunk async for chunk in content]))
            else:
                yield line
                async for chunk in content:
                    yield {"type": "file_piece", "base64": base64.b64encode(chunk).decode()}

    async def _rows(
        self, table: sa.Table, which: Condition, only: list[str] | None = None
    ) -> AsyncIterator[sa.RowMapping]:
        """Read a page at a time, by the primary key, so that no transaction stays open."""
        key = [*table.primary_key]
        columns = dict.fromkeys([*key, *(table.c[name] for name in only or table.c.keys())])
        query = rest = sa.select(*columns).where(which).order_by(*key).limit(PAGE)
        while True:
            page = await self.platform.store.read(_fetched, rest)
            for row in page:
                yield row
            if len(page) < PAGE:
                return
            rest = query.where(sa.tuple_(*key) > tuple(page[-1][column] for column in key))


def _fetched(tx: Tx, query: sa.Select[Any]) -> list[sa.RowMapping]:
    return [*tx.execute(query).mappings()]


def _conversation(tx: Tx, data: SessionData) -> list[Line]:
    place = {"agent": data.agent, "session": data.id}
    said = [item.message for item in data.messages.every(tx)]
    facts, state = data.facts.after(tx, 0, data.facts.count(tx)), data.state.get(tx)
    return [
        *({"type": "message", **place, "message": message} for message in said),
        *({"type": "fact", **place, "fact": fact} for fact in facts),
        *([{"type": "state", **place, "state": state}] if state else []),
    ]


def _run(tx: Tx, run_id: str, now: datetime) -> list[Line]:
    """A run that was pruned meanwhile has no line."""
    if (run := runs.find(tx, run_id)) is None:
        return []
    line = {"type": "run", "run": run, "waits": waits.where(tx, tables.waits.c.run_id == run_id)}
    line["journal"] = journal.history(tx, run_id, now).shown()["journal"]
    line["messages"] = [] if run.session_id else message_history.of_run(tx, run)
    return [line]


def _document(tx: Tx, row: sa.RowMapping) -> Line:
    name = tx.scalar(sa.select(collections.c.name).filter_by(number=row["collection"]))
    texts = sa.select(chunks.c.content).filter_by(document=row["number"]).order_by(chunks.c.number)
    described = {"collection": name, "id": row["id"], "metadata": row["metadata"]}
    return {"type": "document", **described, "chunks": [*tx.scalars(texts)]}


def _inline(content: bytes) -> Line:
    with contextlib.suppress(UnicodeDecodeError):
        return {"text": content.decode()}
    return {"base64": base64.b64encode(content).decode()}

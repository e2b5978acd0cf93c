"""Queries on one person's notes."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from outlast.core.callers import Partition
from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.db import audit, partitions
from outlast.db.database import lock
from outlast.db.paging import page
from outlast.db.rows import first
from outlast.db.transaction import Tx
from outlast.memory.tables import memories

MAX_NOTES = 1_000
"""For each person and agent."""


class Note(Record):
    """Something that an agent remembers about a person."""

    id: str
    agent: str
    text: str
    created_at: datetime


@dataclass(frozen=True)
class Notes:
    """What some agents, or with None all, remember about a person."""

    person: Partition
    agents: Collection[str] | None

    def newest(self, tx: Tx, cursor: str | None, limit: int) -> Page[Note]:
        return page(tx, memories.select().where(self._rows), Note.model_validate, cursor, limit)

    def add(self, tx: Tx, note: Note) -> Note:
        """Return the stored note, which is an earlier one if that has the same text."""
        lock(tx, [f"memory {self.person.id}"])
        same = (memories.c.text == note.text) | (memories.c.id == note.id)
        if earlier := first(tx, Note, memories.select().where(self._rows, same)):
            return earlier
        if tx.execute(sa.select(sa.func.count()).where(self._rows)).scalar_one() >= MAX_NOTES:
            problem = f"There are {MAX_NOTES:,} notes already. Forget some first."
            raise OutlastError("value_too_large", problem)
        tx.execute(memories.insert(), dict(note) | partitions.values(self.person))
        return note

    def remove(self, tx: Tx, id: str) -> Note:
        this = memories.delete().where(self._rows, memories.c.id == id).returning(memories)
        if (row := tx.execute(this).mappings().first()) is None:
            raise OutlastError("memory_not_found", f"There is no note {id!r:.200}.")
        if not audit.is_by_code(tx):
            audit.record(tx, "memory.deleted", f"{id} of {row['agent']}", about=self.person)
        return Note.model_validate(row)

    @property
    def _rows(self) -> sa.ColumnElement[bool]:
        theirs = partitions.rows_of(memories, self.person)
        return theirs if self.agents is None else theirs & memories.c.agent.in_(self.agents)

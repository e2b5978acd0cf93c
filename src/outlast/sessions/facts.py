"""A conversation's facts, which are only ever added, and the cached folds over them."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from outlast.core.codec import Json
from outlast.core.facts import Fact
from outlast.db.database import lock
from outlast.db.rows import put
from outlast.db.transaction import Tx
from outlast.sessions.tables import facts, views


@dataclass(frozen=True)
class FactLog:
    """The queries on one conversation's facts, and on the cached views of them."""

    agent: str
    area: str

    def append(
        self, tx: Tx, id: str, kind: str | None, value: Json, run_id: str, now: datetime
    ) -> Fact:
        """Append a fact. If a fact with this id exists, return that fact instead."""
        lock(tx, [f"facts {self.agent} {self.area}"])
        if row := tx.execute(facts.select().filter_by(id=id, area=self.area)).mappings().first():
            return Fact.model_validate(row)
        fact = Fact(
            id=id, position=self.count(tx) + 1, kind=kind, value=value, run_id=run_id, at=now
        )
        tx.execute(facts.insert(), vars(self) | dict(fact))
        return fact

    def count(self, tx: Tx) -> int:
        return tx.scalar(sa.select(sa.func.max(facts.c.position)).filter_by(**vars(self))) or 0

    def after(self, tx: Tx, position: int, limit: int) -> list[Fact]:
        span = facts.c.position.between(position + 1, position + limit)
        rows = facts.select().filter_by(**vars(self)).where(span).order_by(facts.c.position)
        return [Fact.model_validate(row) for row in tx.execute(rows).mappings()]

    def cached(self, tx: Tx, name: str, code: str) -> tuple[int, Json]:
        """Return how many facts a view has folded, and its state at that point."""
        rows = sa.select(views.c.position, views.c.state).filter_by(
            **vars(self), name=name, code=code
        )
        row = tx.execute(rows).first()
        return (row.position, row.state) if row else (0, None)

    def cache(self, tx: Tx, name: str, code: str, position: int, state: Json) -> None:
        values = {"code": code, "position": position, "state": state}
        put(tx, views, {**vars(self), "name": name, **values})

    def copy_to(self, tx: Tx, target: "FactLog", without: set[str]) -> None:
        """Copy the facts that came before the first fact of any run in `without`."""
        own = facts.select().filter_by(**vars(self)).order_by(facts.c.position)
        rows = tx.execute(own).mappings().all()
        end = next((n for n, row in enumerate(rows) if row["run_id"] in without), len(rows))
        if end:
            tx.execute(facts.insert(), [{**row, "area": target.area} for row in rows[:end]])

    def erase(self, tx: Tx) -> None:
        for table in (facts, views):
            tx.execute(table.delete().filter_by(**vars(self)))

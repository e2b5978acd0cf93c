"""What a run and its descendants have used, for the limits that they share."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from outlast.core.messages import Cost, Tokens
from outlast.core.runs import Run
from outlast.store import runs, tables
from outlast.store.database import Tx


@dataclass(frozen=True)
class Spent:
    turns: int
    tokens: Tokens
    usd: float
    """Of the runs whose price is known."""
    is_priced: bool


def lineage(tx: Tx, run_id: str) -> list[Run]:
    """A run and its ancestors, the root last. Their inputs and outputs are left out."""
    line, shown = (
        [],
        ("id", "kind", "name", "status", "parent_id", "key_id", "created_at", "started_at"),
    )
    next_id: str | None = run_id
    while next_id:
        line.append(Run(input=None, **runs.row_of(tx, next_id, only=shown)))
        next_id = line[-1].parent_id
    return line


def claim_turn(tx: Tx, run_id: str, number: int) -> None:
    fewer = sa.func.coalesce(tables.runs.c.turns, 0) < number  # Parallel ones claim in any order.
    tx.execute(tables.runs.update().where(tables.runs.c.id == run_id, fewer).values(turns=number))


def of_family(tx: Tx, run_id: str) -> Spent:
    table = tables.runs
    members = sa.select(table.c.turns, table.c.cost).where(table.c.id.in_(runs.family(run_id)))
    rows = tx.execute(members).all()
    costs = [Cost.model_validate(row.cost) for row in rows if row.cost]
    return Spent(
        turns=sum(row.turns or 0 for row in rows),
        tokens=sum((cost.tokens for cost in costs), Tokens()),
        usd=sum(cost.usd or 0 for cost in costs),
        is_priced=all(cost.usd is not None for cost in costs),
    )


def working_time(tx: Tx, run: Run, now: datetime) -> float:
    """The seconds since a run began in which none of its family waited for a person or slept."""
    waits, since, worked = tables.waits, run.started_at or now, 0.0
    pauses = sa.select(waits.c.created_at, waits.c.closed_at).where(
        waits.c.run_id.in_(runs.family(run.id)), waits.c.kind != "child"
    )
    for opened, closed in [*tx.execute(pauses.order_by(waits.c.created_at)), (now, now)]:
        worked += max((opened - since).total_seconds(), 0)
        since = max(since, closed or now)
    return worked

"""What a run and its descendants have used, for the limits that they share."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from outlast.core.events import Usage
from outlast.core.messages import Cost, Tokens
from outlast.core.runs import Run
from outlast.db.transaction import Tx
from outlast.engine import tables
from outlast.engine.run_hooks import Commit
from outlast.engine.store import runs
from outlast.models import metering

_TURNS = tables.runs.c.turns
# Parallel turns claim their numbers in any order, so only a higher number is stored.
_CLAIM_TURN = tables.runs.update().where(
    tables.runs.c.id == runs.RUN, sa.func.coalesce(_TURNS, 0) < sa.bindparam("claimed")
)
_OF_FAMILY = sa.select(_TURNS, tables.runs.c.cost).where(
    tables.runs.c.id.in_(runs.family(runs.RUN))
)


@dataclass(frozen=True)
class Spent:
    """What a run and its descendants have used so far."""

    turns: int
    tokens: Tokens
    usd: float
    """The total cost of the runs whose price is known."""


def claim_turn(tx: Tx, run_id: str, number: int) -> None:
    tx.execute(_CLAIM_TURN, {"run": run_id, "claimed": number, "turns": number})


def add_costs(tx: Tx, commit: Commit) -> None:
    """The commit hook that adds the cost of each model call to its run, and to the accounts."""
    if not (calls := [event for event in commit.events if isinstance(event, Usage)]):
        return
    run_id, costs = commit.origin.run_id, [call.cost for call in calls]
    so_far = runs.row_of(tx, run_id, only=["cost"])["cost"]
    metering.record(tx, calls, commit.origin.name, commit.origin.payer, commit.now)
    runs.update(tx, run_id, cost=sum(costs, Cost.model_validate(so_far or {"usd": 0})))


def of_family(tx: Tx, run_id: str) -> Spent:
    rows = tx.execute(_OF_FAMILY, {"run": run_id}).all()
    costs = [Cost.model_validate(row.cost) for row in rows if row.cost]
    return Spent(
        turns=sum(row.turns or 0 for row in rows),
        tokens=sum((cost.tokens for cost in costs), Tokens()),
        usd=sum(cost.usd or 0 for cost in costs),
    )


def working_time(tx: Tx, run: Run, now: datetime) -> float:
    """Return the seconds since a run began, without time that it or a descendant was waiting.

    Waiting for a child counts as working time.
    """
    waits, since, worked = tables.waits, run.started_at or now, 0.0
    pauses = sa.select(waits.c.created_at, waits.c.closed_at).where(
        waits.c.run_id.in_(runs.family(run.id)), waits.c.kind != "child"
    )
    for opened, closed in [*tx.execute(pauses.order_by(waits.c.created_at)), (now, now)]:
        worked += max((opened - since).total_seconds(), 0)
        since = max(since, closed or now)
    return worked

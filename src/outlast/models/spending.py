"""What has been spent of each budget, and what the calls in flight may yet add."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from outlast.core.budgets import Allowance, Period
from outlast.core.callers import Partition
from outlast.core.events import Usage
from outlast.core.messages import Tokens
from outlast.db import audit, partitions, rows
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.engine.tables import workers
from outlast.models import usage
from outlast.models.tables import allowances, reservations, spending
from outlast.models.tables import usage as calls

LONGEST_CALL = timedelta(hours=1)


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The budget of a run with its descendants, or of a partition since a time."""

    name: str
    owner: str
    """For people, as in "The agent 'support'"."""
    allowance: Allowance
    period: Period | None = None
    run_id: str | None = None
    partition: Partition | None = None
    since: datetime | None = None


@dataclass(frozen=True)
class Spent:
    tokens: int
    usd: float
    unpriced: Mapping[str, Tokens]


@dataclass(frozen=True)
class Reservation:
    call: str
    tokens: float
    usd: float
    worker_id: str | None


def reserve(
    tx: Tx, budgets: Sequence[Budget], reservation: Reservation, now: datetime
) -> list[Spent] | None:
    """Reserve a call, unless those in flight could use a budget up. Then return what is spent."""
    lock(tx, [budget.name for budget in budgets])
    is_alive = reservations.c.worker_id.is_(None) | reservations.c.worker_id.in_(
        sa.select(workers.c.id)
    )
    sums = sa.select(*map(sa.func.sum, reservations.c["tokens", "usd"]))
    spent = [of(tx, budget) for budget in budgets]
    for budget, used in zip(budgets, spent, strict=True):
        own = (reservations.c.name == budget.name) & (reservations.c.expires_at > now)
        tokens, usd = tx.execute(sums.where(own, is_alive)).one()
        if is_used_up(budget.allowance, used.tokens + (tokens or 0), used.usd + (usd or 0)):
            return spent
    new = vars(reservation) | {"expires_at": now + LONGEST_CALL}
    tx.execute(reservations.insert(), [{"name": budget.name, **new} for budget in budgets])
    return None


def is_used_up(allowance: Allowance, tokens: float, usd: float) -> str | None:
    """Return the name of the limit that has been reached, if any."""
    if allowance.tokens and tokens >= allowance.tokens:
        return "tokens"
    return "cost" if allowance.cost and round(usd, 12) >= allowance.cost else None


def settle(tx: Tx, budgets: Sequence[Budget], call: str, charged: Sequence[Usage]) -> None:
    names = [budget.name for budget in budgets]
    lock(tx, names)
    tx.execute(
        reservations.delete().where(reservations.c.name.in_(names), reservations.c.call == call)
    )
    for budget in budgets if charged else ():
        if (used := _stored(tx, budget)) is None:  # Its run or its person has been deleted.
            continue
        tokens, usd, unpriced = used.tokens, used.usd, dict(used.unpriced)
        for each in charged:
            tokens += each.cost.tokens.input + each.cost.tokens.output
            usd += each.cost.usd or 0
            if each.cost.usd is None:
                unpriced[each.model] = unpriced.get(each.model, Tokens()) + each.cost.tokens
        _store(tx, budget, Spent(tokens, usd, unpriced))


def price(tx: Tx, budget: Budget, model: str, usd: float) -> None:
    """Count a model's earlier calls, now that it has a price."""
    lock(tx, [budget.name])
    if model in (used := of(tx, budget)).unpriced:
        others = {name: tokens for name, tokens in used.unpriced.items() if name != model}
        _store(tx, budget, Spent(used.tokens, used.usd + usd, others))


def of(tx: Tx, budget: Budget) -> Spent:
    """A budget that is new begins with what its run or its partition has used already."""
    if (found := _stored(tx, budget)) is None:
        _store(tx, budget, found := recorded(tx, budget))
    return found


def unpriced(tx: Tx, budget: Budget) -> Mapping[str, Tokens]:
    return used.unpriced if (used := _stored(tx, budget)) else {}


def recorded(tx: Tx, budget: Budget) -> Spent:
    if budget.partition is None:
        family = usage.of_family(tx, budget.run_id or "")
        return Spent(family.tokens.input + family.tokens.output, family.usd, {})
    sums = sa.select(
        sa.func.sum(calls.c.input_tokens + calls.c.output_tokens), sa.func.sum(calls.c.usd)
    )
    own = partitions.rows_of(calls, budget.partition) & (calls.c.at >= budget.since)
    tokens, usd = tx.execute(sums.where(own)).one()
    return Spent(int(tokens or 0), usd or 0, {})


def allowances_of(tx: Tx, owners: Sequence[Partition]) -> dict[tuple[str, str], Allowance]:
    found = allowances.select().where(allowances.c.owner.in_([owner.path for owner in owners]))
    return {(row.owner, row.period): Allowance(**row.allowance) for row in tx.execute(found)}


def allow(tx: Tx, owner: Partition, period: Period, allowance: Allowance | None) -> None:
    key = {"owner": owner.path, "period": period}
    if allowance is None:
        tx.execute(allowances.delete().filter_by(**key))
    else:
        rows.put(tx, allowances, {**key, "allowance": allowance})
    if allowance is None or allowance == Allowance():  # Its calls may now go uncounted.
        own = sa.func.substr(spending.c.name, 1, len(start := f"{owner.path}{period} ")) == start
        tx.execute(spending.delete().where(own))
    audit.record(tx, "limits.set", f"a {period} of {owner}", about=owner)


def expire(tx: Tx, now: datetime) -> None:
    tx.execute(reservations.delete().where(reservations.c.expires_at <= now))


def _stored(tx: Tx, budget: Budget) -> Spent | None:
    if (row := tx.execute(spending.select().filter_by(name=budget.name)).first()) is None:
        return None
    return Spent(
        row.tokens, row.usd, {m: Tokens(**each) for m, each in (row.unpriced or {}).items()}
    )


def _store(tx: Tx, budget: Budget, spent: Spent) -> None:
    rows.put(tx, spending, {"name": budget.name, "run_id": budget.run_id, **vars(spent)})

"""The one record of rates: for runs, steps and models, providers' refusals, and the API.

A turn counts until its period has passed, so no stretch of that length has more than the limit.
"""

from datetime import datetime, timedelta

import sqlalchemy as sa

from outlast.core.limits import Limit
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.engine.tables import turns

_NAMED = turns.c.name == sa.bindparam("named")
_COUNTING = _NAMED & (turns.c.expires_at > sa.bindparam("now"))
_USED = sa.select(sa.func.sum(turns.c.amount), sa.func.min(turns.c.expires_at)).where(_COUNTING)
_NTH_LATEST = (
    sa.select(turns.c.expires_at)
    .where(_COUNTING)
    .order_by(turns.c.expires_at.desc())
    .offset(sa.bindparam("skipped"))
    .limit(1)
)
_ADD = turns.insert()


def free(tx: Tx, name: str, capacity: int, now: datetime) -> tuple[int, datetime]:
    """Return how many turns can be taken now, and when the next one comes back."""
    used, first_back = tx.execute(_USED, {"named": name, "now": now}).one()
    return max(capacity - (used or 0), 0), first_back or now


def add(tx: Tx, name: str, expires_at: datetime, amount: int = 1) -> None:
    tx.execute(_ADD, {"name": name, "amount": amount, "expires_at": expires_at})


def take(tx: Tx, limit: Limit, wanted: int, now: datetime) -> tuple[int, datetime]:
    """Take up to `wanted` turns at once. Returns how many, and when the next one comes back."""
    assert limit.period
    lock(tx, [limit.name])
    left, first_back = free(tx, limit.name, limit.capacity, now)
    if taken := min(left, wanted):
        add(tx, limit.name, now + limit.period, taken)
    return taken, first_back


def book(tx: Tx, limit: Limit, now: datetime, patience: timedelta) -> datetime:
    """Return when the next turn is, and take it unless that is more than `patience` away."""
    assert limit.period is not None
    lock(tx, [limit.name])
    asked = {"named": limit.name, "now": now, "skipped": limit.capacity - 1}
    turn: datetime = tx.scalar(_NTH_LATEST, asked) or now
    if turn - now <= patience:
        add(tx, limit.name, turn + limit.period)
    return turn


def give_back(tx: Tx, name: str) -> None:
    latest = sa.select(sa.func.max(turns.c.number)).where(turns.c.name == name)
    tx.execute(turns.delete().where(turns.c.number == latest.scalar_subquery()))


def expire(tx: Tx, now: datetime) -> None:
    tx.execute(turns.delete().where(turns.c.expires_at <= now))

"""Recording each model call under its tenant, user, agent and model, and adding the calls up."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, Literal

import sqlalchemy as sa

from outlast.core.callers import Partition
from outlast.core.clock import Clock
from outlast.core.codec import Record
from outlast.core.events import Usage
from outlast.db import partitions
from outlast.db.database import Database
from outlast.db.transaction import Tx
from outlast.models.tables import usage

Dimension = Literal["tenant", "user", "agent", "model", "day"]

collecting: ContextVar[tuple[list[Usage], ...]] = ContextVar("outlast_usage", default=())
"""Each of these lists gets the calls that are charged."""
payer: ContextVar[Partition | None] = ContextVar("outlast_payer", default=None)
"""Whose budget the calls outside any run are spent from."""

_ADD = usage.insert()
_SLOT = timedelta(minutes=15)
"""Every time zone's days begin at a multiple of this."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class UsageRow(Record):
    """What one tenant, user, agent or model has used, or what was used on one day."""

    key: str | None
    """None stands for the calls that had no tenant or user, or whose person was erased."""
    tenant: str | None = None
    """By user, the user's tenant."""
    tokens: int
    input_tokens: int
    output_tokens: int
    cost: float
    """In US dollars, of the calls whose price is known."""
    calls: int
    unpriced: int
    """How many of the calls have no known price."""


@dataclass(frozen=True, kw_only=True)
class UsageQuery:
    by: Dimension
    zone: tzinfo
    equal: dict[str, str | None]
    since: datetime | None
    until: datetime | None


def record(
    tx: Tx, calls: Sequence[Usage], agent: str, partition: Partition | None, now: datetime
) -> None:
    shared = {"at": now, "agent": agent, **partitions.values(partition)}
    rows = [
        {
            **shared,
            "model": call.model,
            "input_tokens": call.cost.tokens.input,
            "output_tokens": call.cost.tokens.output,
            "usd": call.cost.usd,
        }
        for call in calls
    ]
    tx.defer(_ADD, rows)


@contextlib.contextmanager
def collected_in(calls: list[Usage]) -> Iterator[None]:
    token = collecting.set((*collecting.get(), calls))
    try:
        yield
    finally:
        collecting.reset(token)


@contextlib.asynccontextmanager
async def metered(
    database: Database, clock: Clock, agent: str, partition: Partition | None
) -> AsyncIterator[None]:
    """Record the model calls that the block makes outside any run, even if it then fails."""
    calls, token = list[Usage](), payer.set(partition)
    try:
        with collected_in(calls):
            yield
    finally:
        payer.reset(token)
        if calls:
            await database.write(record, calls, agent, partition, clock.now())


def totals(tx: Tx, query: UsageQuery) -> list[UsageRow]:
    """Return days in their order, and all else with the costliest first."""
    keys = _keys(query.by)
    sums = map(sa.func.sum, usage.c["input_tokens", "output_tokens", "usd"])
    rows = sa.select(*sums, sa.func.count(), sa.func.count(usage.c.usd), *keys).group_by(*keys)
    rows = rows.where(*(usage.c[k] == v for k, v in query.equal.items() if v is not None))
    rows = rows.where(*([usage.c.at >= query.since] if query.since else []))
    rows = rows.where(*([usage.c.at < query.until] if query.until else []))
    found: dict[tuple[Any, ...], list[float]] = {}
    for row in tx.execute(rows):
        key = tuple(row[5:])
        if query.by == "day":
            key = ((_EPOCH + key[0] * _SLOT).astimezone(query.zone).date().isoformat(),)
        so_far = found.get(key, [0.0] * 5)
        found[key] = [a + float(b or 0) for a, b in zip(so_far, row[:5], strict=True)]
    shown = sorted((_row(key, *sums) for key, sums in found.items()), key=lambda r: r.key or "")
    return shown if query.by == "day" else sorted(shown, key=lambda r: (-r.cost, -r.tokens))


def make_anonymous(tx: Tx, partition: Partition) -> None:
    """An erased person's calls still count for their tenant, agent, model and day."""
    kept = Partition.of(partition.tenant if partition.user else None)
    theirs = partitions.rows_of(usage, partition)
    tx.execute(usage.update().where(theirs).values(partitions.values(kept)))


def _keys(by: Dimension) -> list[sa.ColumnElement[Any]]:
    if by == "day":
        return [sa.literal_column(f"at / {_SLOT // timedelta(microseconds=1)}", sa.BigInteger)]
    return [usage.c.user_id, usage.c.tenant] if by == "user" else [usage.c[by]]


def _row(
    key: tuple[Any, ...], read: float, written: float, usd: float, calls: float, priced: float
) -> UsageRow:
    return UsageRow(
        key=key[0],
        tenant=key[1] if key[1:] else None,
        tokens=int(read + written),
        input_tokens=int(read),
        output_tokens=int(written),
        cost=round(usd, 10),
        calls=int(calls),
        unpriced=int(calls - priced),
    )

"""How much ran, and what it cost, day by day."""

from collections import Counter
from collections.abc import Collection
from datetime import date, datetime, time, timedelta, tzinfo

import sqlalchemy as sa

from outlast.core.codec import Record
from outlast.core.runs import RunKind
from outlast.db.transaction import Tx
from outlast.engine import tables
from outlast.engine.store import runs
from outlast.engine.store.runs import Condition


class Day(Record):
    date: date
    runs: dict[str, int]
    """The number of root runs that began on this day, by their current status."""
    usd: float
    """The cost of all runs that began on this day, where their models' prices are known."""
    tokens: int
    unpriced: int
    """The runs that called a model whose price is unknown, and so are not in `usd`."""


class ProgramUsage(Record):
    """The runs of one agent or workflow that began in a period, children included."""

    name: str
    runs: int
    failed: int
    mean: timedelta | None
    longest: timedelta | None
    """These two are of the runs that have ended, and include their waits."""
    usd: float


def last_days(
    tx: Tx, count: int, now: datetime, zone: tzinfo, internal: Collection[tuple[RunKind, str]]
) -> list[Day]:
    """Return `count` days, ending today. Runs of `internal` programs count only for the cost."""
    today = now.astimezone(zone).date()
    dates = (today - timedelta(days=n) for n in reversed(range(count)))
    return [_of_day(tx, day, zone, runs.other_than(internal)) for day in dates]


def by_program(
    tx: Tx, since: datetime, internal: Collection[tuple[RunKind, str]]
) -> list[ProgramUsage]:
    """Those with the most failures come first, and then those with the most runs."""
    table, seconds = tables.runs, sa.cast(runs.duration, sa.Double) / 1e6
    totals = sa.select(
        table.c.name,
        sa.func.count().label("runs"),
        sa.func.count().filter(table.c.status == "failed").label("failed"),
        sa.func.avg(seconds).label("mean"),
        sa.func.max(seconds).label("longest"),
        sa.func.coalesce(sa.func.sum(runs.cost_of(tx)["usd"].as_float()), 0).label("usd"),
    ).where(runs.created(since, None), runs.other_than(internal))
    found = map(ProgramUsage.model_validate, tx.execute(totals.group_by(table.c.name)).mappings())
    return sorted(found, key=lambda each: (-each.failed, -each.runs, each.name))


def bounds(day: date, zone: tzinfo) -> tuple[datetime, datetime]:
    return datetime.combine(day, time(), zone), datetime.combine(day + timedelta(1), time(), zone)


def _of_day(tx: Tx, day: date, zone: tzinfo, counted: Condition) -> Day:
    table, cost = tables.runs, runs.cost_of(tx)
    tokens = cost["tokens", "input"].as_float() + cost["tokens", "output"].as_float()
    usd = cost["usd"].as_float()
    unpriced = sa.case((tokens.is_not(None) & usd.is_(None), 1), else_=0)
    sums = (sa.case((counted & runs.top_level, 1), else_=0), usd, tokens, unpriced)
    totals = sa.select(table.c.status, *(sa.func.coalesce(sa.func.sum(s), 0) for s in sums))
    rows = tx.execute(totals.where(runs.created(*bounds(day, zone))).group_by(table.c.status)).all()
    return Day(
        date=day,
        runs=+Counter({row[0]: row[1] for row in rows}),
        usd=sum(row[2] for row in rows),
        tokens=int(sum(row[3] for row in rows)),
        unpriced=sum(row[4] for row in rows),
    )

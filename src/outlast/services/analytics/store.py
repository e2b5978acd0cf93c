"""Authors' own events, and counts and sums over them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import sqlalchemy as sa

from outlast.core.codec import Json, Record, dumps
from outlast.core.errors import OutlastError
from outlast.db.database import Tx
from outlast.db.rows import unless_there
from outlast.services.tables import analytics, measures

MAX_ROWS = 10_000
MAX_GROUP = 200

Interval = Literal["hour", "day", "week"]
_MICROS = {"hour": 3_600 * 10**6, "day": 86_400 * 10**6, "week": 7 * 86_400 * 10**6}
_DECIMAL = re.compile(r"-?\d{1,30}(\.\d{1,30})?(E[-+]\d\d?)?", re.ASCII)
_MONDAY = datetime(1969, 12, 29, tzinfo=UTC)


class AnalyticsRow(Record):
    """The count and the sum for one interval and one group."""

    at: datetime | None
    """The start of the interval, in UTC."""
    group: str | None
    count: int
    sum: float | None


class EventKind(Record):
    """A summary of all the events that have one name."""

    name: str
    count: int
    last_at: datetime
    fields: dict[str, Json]
    """The fields of the latest event."""


def record(tx: Tx, id: str, name: str, fields: dict[str, Json], **origin: object) -> None:
    """Store an event, unless an event with this id already exists."""
    row = unless_there(tx.dialect.name, analytics).values(
        id=id, name=name, payload=fields, **origin
    )
    if number := tx.scalar(row.returning(analytics.c.number)):
        plain = {k: v for k, v in fields.items() if isinstance(v, str | int | float)}
        if rows := [{"event": number, "field": k, **_measure(v)} for k, v in plain.items()]:
            tx.execute(measures.insert(), rows)


def _measure(value: str | float) -> dict[str, Json]:
    """Return a field's text and amount. A Decimal arrives as a string, and must be summable."""
    text = value if isinstance(value, str) else dumps(value)
    is_amount = _DECIMAL.fullmatch(text) if isinstance(value, str) else abs(value) < 1e100
    return {"text": text[:MAX_GROUP], "amount": float(value) if is_amount else None}


def kinds(tx: Tx) -> list[EventKind]:
    latest = sa.func.max(analytics.c.number).label("latest")
    each = sa.select(sa.func.count().label("total"), latest).group_by(analytics.c.name).subquery()
    rows = sa.select(analytics, each.c.total).where(analytics.c.number == each.c.latest)
    return [
        EventKind(name=row.name, count=row.total, last_at=row.at, fields=row.payload)
        for row in tx.execute(rows.order_by(analytics.c.name))
    ]


def tally(
    tx: Tx,
    name: str,
    *,
    agent: str | None,
    since: datetime | None,
    until: datetime | None,
    interval: Interval | None,
    by: str | None,
    sum: str | None,
) -> list[AnalyticsRow]:
    for field in filter(None, (by, sum)):
        having = sa.select(measures.c.event).join(analytics).where(analytics.c.name == name)
        if tx.scalar(having.limit(1)) and not tx.scalar(
            having.where(measures.c.field == field).limit(1)
        ):
            raise OutlastError(
                "request_invalid", f"No event {name} has a value for {field!r:.100}."
            )
    group, summed = measures.alias(), measures.alias()
    source = analytics.outerjoin(
        group, (group.c.event == analytics.c.number) & (group.c.field == by)
    )
    source = source.outerjoin(
        summed, (summed.c.event == analytics.c.number) & (summed.c.field == sum)
    )
    length = _MICROS[interval] if interval else 2**62
    slot = sa.literal_column(f"(at + {3 * _MICROS['day']}) / {length}", sa.BigInteger).label("slot")
    rows: sa.Select[Any, Any, int, Any] = sa.select(
        slot, group.c.text, sa.func.count(), sa.func.sum(summed.c.amount)
    )
    rows = rows.select_from(source).where(analytics.c.name == name)
    rows = rows.where(*([analytics.c.agent == agent] if agent else []))
    rows = rows.where(*([analytics.c.at >= since] if since else []))
    rows = rows.where(*([analytics.c.at < until] if until else []))
    found = tx.execute(rows.group_by("slot", group.c.text).limit(MAX_ROWS + 1)).all()
    if len(found) > MAX_ROWS:
        problem = f"That gives over {MAX_ROWS:,} rows. Narrow the time, or group by another field."
        raise OutlastError("request_invalid", problem)
    return [
        AnalyticsRow(
            at=interval and _MONDAY + timedelta(microseconds=n * length),
            group=text,
            count=count,
            sum=total,
        )
        for n, text, count, total in sorted(found, key=lambda row: (row[0], row[1] or ""))
    ]

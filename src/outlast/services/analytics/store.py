"""Authors' own events, and counts and sums over them."""

import re
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import Any, Literal

import sqlalchemy as sa

from outlast.core.callers import Partition
from outlast.core.codec import Json, Record, dumps
from outlast.core.errors import OutlastError
from outlast.db import partitions
from outlast.db.rows import unless_there
from outlast.db.transaction import Tx
from outlast.services.tables import analytics, measures

MAX_ROWS = 10_000
MAX_GROUP = 200
SAMPLE = 1_000
"""How many of the latest events tell which fields an event has."""

Interval = Literal["hour", "day", "week"]
_SLOT = timedelta(minutes=15)
"""Every time zone's hours begin at a multiple of this."""
_DECIMAL = re.compile(r"-?\d{1,30}(\.\d{1,30})?(E[-+]\d\d?)?", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class AnalyticsRow(Record):
    """The count and the sum for one interval and one group."""

    at: datetime | None
    """The start of the interval, in the query's time zone."""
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
    groups: list[str]
    """The fields that a query can group by."""
    numbers: list[str]
    """The fields that a query can sum."""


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


def _of(partition: Partition | None) -> sa.ColumnElement[bool]:
    return partitions.rows_of(analytics, partition) if partition else sa.true()


def kinds(tx: Tx, partition: Partition | None) -> list[EventKind]:
    latest = sa.func.max(analytics.c.number).label("latest")
    counted = sa.select(sa.func.count().label("total"), latest).where(_of(partition))
    each = counted.group_by(analytics.c.name).subquery()
    rows = sa.select(analytics, each.c.total).where(analytics.c.number == each.c.latest)
    return [_kind(tx, row) for row in tx.execute(rows.order_by(analytics.c.name)).all()]


def _kind(tx: Tx, last: sa.Row[*tuple[Any, ...]]) -> EventKind:
    events = sa.select(analytics.c.number).filter_by(name=last.name).order_by(analytics.c.at.desc())
    fields = sa.select(measures.c.field, sa.func.count(measures.c.amount) == sa.func.count())
    fields = fields.where(measures.c.event.in_(events.limit(SAMPLE))).group_by(measures.c.field)
    is_number = {row[0]: row[1] for row in tx.execute(fields.order_by(measures.c.field))}
    return EventKind(
        name=last.name,
        count=last.total,
        last_at=last.at,
        fields=last.payload,
        groups=[*is_number],
        numbers=[field for field in is_number if is_number[field]],
    )


def tally(
    tx: Tx,
    name: str,
    *,
    partition: Partition | None,
    agent: str | None,
    since: datetime | None,
    until: datetime | None,
    interval: Interval | None,
    zone: tzinfo,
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
    length = _SLOT // timedelta(microseconds=1) if interval else 2**62
    slot = sa.literal_column(f"at / {length}", sa.BigInteger).label("slot")
    rows: sa.Select[Any, Any, int, Any] = sa.select(
        slot, group.c.text, sa.func.count(), sa.func.sum(summed.c.amount)
    )
    rows = rows.select_from(source).where(analytics.c.name == name, _of(partition))
    rows = rows.where(*([analytics.c.agent == agent] if agent else []))
    rows = rows.where(*([analytics.c.at >= since] if since else []))
    rows = rows.where(*([analytics.c.at < until] if until else []))
    totals: dict[tuple[datetime | None, str | None], tuple[int, float | None]] = {}
    for n, text, count, amount in tx.execute(rows.group_by("slot", group.c.text)):
        key = interval and _start(_EPOCH + n * _SLOT, interval, zone), text
        earlier, total = totals.get(key, (0, None))
        totals[key] = earlier + count, total if amount is None else (total or 0) + amount
        if len(totals) > MAX_ROWS:
            advice = "Narrow the time, or group by another field."
            raise OutlastError("request_invalid", f"That gives over {MAX_ROWS:,} rows. {advice}")
    return [
        AnalyticsRow(at=at and at.astimezone(zone), group=text, count=count, sum=total)
        for (at, text), (count, total) in sorted(
            totals.items(), key=lambda row: (row[0][0] or _EPOCH, row[0][1] or "")
        )
    ]


def _start(moment: datetime, interval: Interval, zone: tzinfo) -> datetime:
    """In UTC, because two local times that differ only in daylight saving compare as equal."""
    local = moment.astimezone(zone)
    if interval == "hour":
        return moment - timedelta(minutes=local.minute)
    day = local.date() - timedelta(days=local.weekday() if interval == "week" else 0)
    return datetime.combine(day, time(), zone).astimezone(UTC)

"""A run's steps, attempts, waits and children, as bars along one axis."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from outlast.core.events import Event, StepEnded, StepStarted
from outlast.core.runs import Run
from outlast.core.timeline import WORK, StepRow

PAUSE = 0.2
"""The widest that a pause is drawn, as a fraction of all working time.

Without this limit, a pause of a month would make every step too narrow to see.
"""

Span = tuple[datetime, datetime, str]
"""A start, an end, and the status that sets the colour."""


@dataclass(frozen=True)
class WaterfallRow:
    """One row of the chart: a step, a wait or a child run."""

    row: StepRow | None
    child: Run | None
    status: str
    took: timedelta | None
    bars: list[tuple[float, float, str]]
    """Each bar's start and width, as percentages, and its status."""


def with_running(rows: list[StepRow], events: Iterable[Event]) -> list[StepRow]:
    """Add the steps that are running, from the events. Most are journalled only when they end."""
    running: dict[str, StepStarted] = {}
    for event in events:
        if isinstance(event, StepStarted):
            running[event.step_id] = event
        elif isinstance(event, StepEnded):
            running.pop(event.step_id, None)
    known = [
        r.model_copy(update={"status": "started", "outcome": "running"})
        if running.pop(r.id, None) and not r.ended_at
        else r
        for r in rows
    ]
    return known + [
        StepRow(
            position=n,
            id=e.step_id,
            kind=e.kind,
            name=e.name,
            started_at=e.at,
        )
        for n, e in enumerate(running.values(), len(rows) + 1)
        if e.at
    ]


def lines(rows: Sequence[StepRow], children: Sequence[Run], end: datetime) -> list[WaterfallRow]:
    """Lay out the rows of the chart. Unfinished bars extend to `end`."""
    of_rows = [_spans(row, end) for row in rows]
    of_children = [[(c.created_at, c.ended_at or end, c.outcome)] for c in children]
    work = [
        span for row, spans in zip(rows, of_rows, strict=True) if row.kind in WORK for span in spans
    ]
    place = _axis([span for spans in of_rows + of_children for span in spans], work)

    def line(row: StepRow | None, child: Run | None, spans: Sequence[Span]) -> WaterfallRow:
        item = row or child
        bars = [(place[start], place[stop] - place[start], status) for start, stop, status in spans]
        took = spans[-1][1] - spans[0][0] if item and item.ended_at else None
        return WaterfallRow(row, child, row.outcome if row else spans[0][2], took, bars)

    drawn = [line(row, None, spans) for row, spans in zip(rows, of_rows, strict=True)]
    for child, spans in zip(children, of_children, strict=True):
        earlier = [
            n
            for n, d in enumerate(drawn, 1)
            if (d.row.started_at if d.row else end) <= child.created_at
        ]
        drawn.insert(max(earlier, default=0), line(None, child, spans))
    return drawn


def _spans(row: StepRow, end: datetime) -> list[Span]:
    if row.kind not in WORK:
        return [(row.started_at, row.ended_at or end, "failed" if row.error else "waiting")]
    spans = [
        (a.started_at or a.ended_at, a.ended_at, "failed" if a.error else "completed")
        for a in row.attempts[-50:]
    ]
    if row.status in ("started", "dropped"):
        spans.append((spans[-1][1] if spans else row.started_at, row.ended_at or end, row.outcome))
    return spans


def _axis(spans: Sequence[Span], work: Sequence[Span]) -> dict[datetime, float]:
    moments = sorted({moment for start, stop, _ in spans for moment in (start, stop)})
    at_work = dict.fromkeys(moments, 0)
    for start, stop, _ in work:
        at_work[start] += 1
        at_work[stop] -= 1
    gaps = [(b - a).total_seconds() for a, b in itertools.pairwise(moments)]
    is_busy = [count > 0 for count in itertools.accumulate(at_work.values())]
    longest = PAUSE * sum(itertools.compress(gaps, is_busy)) or 1
    widths = [gap if busy else min(gap, longest) for gap, busy in zip(gaps, is_busy, strict=False)]
    scale = 99 / (sum(widths) or 1)
    return dict(
        zip(moments, (x * scale for x in itertools.accumulate(widths, initial=0.0)), strict=False)
    )

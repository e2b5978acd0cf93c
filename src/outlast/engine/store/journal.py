"""Reading and appending a run's journal and its stored events."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from outlast.core.events import EVENTS, Event
from outlast.core.journal import ENTRIES, Entry, History, Origin
from outlast.db.database import Tx
from outlast.engine.store import runs
from outlast.engine.tables import events, journal

_APPEND_ENTRIES = journal.insert()
_APPEND_EVENTS = events.insert()
_BATCHES_PER_READ = 200
_ENTRIES = (
    sa.select(journal.c.entry).where(journal.c.run_id == runs.RUN).order_by(journal.c.position)
)
_BATCHES = (
    sa.select(events.c.batch)
    .where(events.c.run_id == runs.RUN, events.c.last_seq > sa.bindparam("after"))
    .order_by(events.c.last_seq)
    .limit(_BATCHES_PER_READ)
)


def history(tx: Tx, run_id: str, now: datetime, *, has_exact: bool = True) -> History:
    """Return a run's history. A run that has not begun gets `now` as its start time."""
    # Only these columns, because `outlast check` reads a database that has yet to be migrated.
    shown = ("kind", "name", "input", "session_id", "seed")
    run = runs.row_of(tx, run_id, only=(*shown, "epoch", *["exact_input"] * has_exact))
    shared = {key: run[key] for key in shown}
    return History(
        origin=Origin(
            run_id=run_id, started_at=run["epoch"] or now, exact=run.get("exact_input"), **shared
        ),
        journal=ENTRIES.validate_python(tx.scalars(_ENTRIES, {"run": run_id}).all()),
    )


def append(tx: Tx, run_id: str, position: int, entries: Sequence[Entry]) -> None:
    if entries:
        numbered = enumerate(entries, position)
        rows = [{"run_id": run_id, "position": n, "entry": entry} for n, entry in numbered]
        tx.execute(_APPEND_ENTRIES, rows)


def replace(tx: Tx, run_id: str, entries: Sequence[Entry]) -> None:
    tx.execute(journal.delete().where(journal.c.run_id == run_id))
    append(tx, run_id, 0, entries)


def append_events(tx: Tx, run_id: str, batch: Sequence[Event]) -> None:
    if batch:
        tx.execute(_APPEND_EVENTS, {"run_id": run_id, "last_seq": batch[-1].seq, "batch": batch})


def events_after(tx: Tx, run_id: str, seq: int) -> list[Event]:
    """The next stored events, though perhaps not all of them."""
    batches = tx.scalars(_BATCHES, {"run": run_id, "after": seq})
    return EVENTS.validate_python([e for batch in batches for e in batch if e["seq"] > seq])


def last_seq(tx: Tx, run_id: str) -> int:
    return (
        tx.scalar(sa.select(sa.func.max(events.c.last_seq)).where(events.c.run_id == run_id)) or 0
    )


def before_last(tx: Tx, run_id: str, type: str) -> int:
    """Return the `seq` just before the run's last event of a type, or 0 if it has no such event."""
    has_one = sa.type_coerce(events.c.batch, sa.Text).contains(f'"type":"{type}"')
    rows = sa.select(events.c.batch).where(events.c.run_id == run_id, has_one)
    batch = tx.scalar(rows.order_by(events.c.last_seq.desc()).limit(1)) or []
    return max((event["seq"] - 1 for event in batch if event["type"] == type), default=0)

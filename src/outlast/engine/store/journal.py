"""Reading and appending a run's journal and its stored events."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from outlast.core.events import Event
from outlast.core.journal import ENTRIES, Entry, Failed, History, Origin
from outlast.db.schema import HEAD
from outlast.db.transaction import Tx
from outlast.engine import tables
from outlast.engine.store import event_batches, runs
from outlast.engine.tables import events, journal

_APPEND_ENTRIES = journal.insert()
_APPEND_EVENTS = events.insert()
_BATCHES_PER_READ = 200
_ADDED_IN = {"exact_input": "0012", "generation": "0013", "rewrites": "0013"}
_WHOSE = ("caller", "tenant", "root_session_id")
_ADDED_IN |= dict.fromkeys(_WHOSE, "0016") | {"priority": "0017", "trial": "0022"}
_AS_STORED = (
    "kind",
    "name",
    "input",
    "session_id",
    "parent_id",
    "seed",
    *_WHOSE,
    "priority",
    "trial",
)
BEGINNING = ("id", *_AS_STORED, "exact_input", "generation", "rewrites")
"""The columns from which a run's code begins."""
_ENTRIES = (
    sa.select(journal.c.entry)
    .where(journal.c.run_id == runs.RUN, journal.c.position >= sa.bindparam("start"))
    .order_by(journal.c.position)
)
_BATCHES = (
    sa.select(events.c.batch)
    .where(events.c.run_id == runs.RUN, events.c.last_seq > sa.bindparam("after"))
    .order_by(events.c.last_seq)
    .limit(_BATCHES_PER_READ)
)


def history(tx: Tx, run_id: str, now: datetime, *, revision: str = HEAD) -> History:
    """Return a run's history. A run that has not begun gets `now` as its start time.

    `outlast check` gives the `revision` of a database that has yet to be migrated.
    """
    columns = [column for column in BEGINNING if revision >= _ADDED_IN.get(column, "")]
    run = runs.row_of(tx, run_id, only=(*columns, "epoch"))
    return history_of(run, now, entries_from(tx, run_id, 0))


def history_of(run: sa.RowMapping, now: datetime, entries: list[Entry]) -> History:
    """`run` has the columns of `BEGINNING`, and `epoch`."""
    origin = Origin(
        run_id=run["id"],
        started_at=run["epoch"] or now,
        exact=run.get("exact_input"),
        generation=run.get("generation") or 0,
        **{key: run[key] for key in _AS_STORED if key in run},
    )
    return History(origin=origin, journal=entries, rewrites=run.get("rewrites") or 0)


def entries_from(tx: Tx, run_id: str, position: int) -> list[Entry]:
    return ENTRIES.validate_python(tx.scalars(_ENTRIES, {"run": run_id, "start": position}).all())


def appended(tx: Tx, origin: Origin, rewrites: int, position: int) -> list[Entry] | None:
    """Return the entries from a position on, or None if the journal has been replaced since."""
    entries = entries_from(tx, origin.run_id, position)
    run = runs.row_of(tx, origin.run_id, only=("seed", "rewrites"))
    return entries if (run["seed"], run["rewrites"] or 0) == (origin.seed, rewrites) else None


def earlier_attempts(tx: Tx, run_id: str) -> list[Failed]:
    """Return the failures that retries have taken out of the journal."""
    table = tables.earlier_attempts
    rows = sa.select(table.c.entry).filter_by(run_id=run_id).order_by(table.c.number)
    return [Failed.model_validate(entry) for entry in tx.scalars(rows)]


def append(tx: Tx, run_id: str, position: int, entries: Sequence[Entry]) -> None:
    if entries:
        numbered = enumerate(entries, position)
        rows = [{"run_id": run_id, "position": n, "entry": entry} for n, entry in numbered]
        tx.defer(_APPEND_ENTRIES, rows)


def replace(tx: Tx, run_id: str, entries: Sequence[Entry], removed: Sequence[Failed] = ()) -> None:
    tx.execute(journal.delete().where(journal.c.run_id == run_id))
    append(tx, run_id, 0, entries)
    rewrites = runs.row_of(tx, run_id, only=["rewrites"])["rewrites"]
    runs.update(tx, run_id, rewrites=(rewrites or 0) + 1)
    if removed:
        rows = [{"run_id": run_id, "entry": failure} for failure in removed]
        tx.execute(tables.earlier_attempts.insert(), rows)


def append_events(tx: Tx, run_id: str, batch: Sequence[Event]) -> None:
    if batch:
        row = {"run_id": run_id, "last_seq": batch[-1].seq, "batch": event_batches.packed(batch)}
        tx.defer(_APPEND_EVENTS, row)


def events_after(tx: Tx, run_id: str, seq: int) -> list[Event]:
    """The next stored events, though perhaps not all of them."""
    batches = tx.scalars(_BATCHES, {"run": run_id, "after": seq})
    return [event for batch in batches for event in event_batches.unpacked(batch, seq)]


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

"""The workers, and the work that waits for them."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from outlast.core.codec import Record
from outlast.core.runs import DEFAULT_QUEUE, RunKind
from outlast.db.database import database_time
from outlast.db.schema import STORED_VERSION
from outlast.db.transaction import Tx
from outlast.engine import tables
from outlast.engine.store import runs, waits

QueueOf = Callable[[RunKind, str], str]


class WorkerInfo(Record):
    id: str
    host: str = ""
    pid: int = 0
    version: str = ""
    concurrency: int = 0
    started_at: datetime | None = None
    seen_at: datetime
    is_silent: bool
    """Whether it has sent no heartbeat for a whole lease, so other workers may take its runs."""
    runs: int
    programs: list[str]
    is_draining: bool = False
    problems: list[str] = []
    """What keeps failing on it."""
    release: str | None = None
    dispatcher: str = "database"
    queues: list[str] | None = [DEFAULT_QUEUE]
    """None stands for all."""

    def serves(self, queue: str) -> bool:
        is_open = not (self.is_silent or self.is_draining)
        return is_open and (self.queues is None or queue in self.queues)


def workers(tx: Tx, lease: timedelta) -> list[WorkerInfo]:
    table, now = tables.workers, database_time(tx)
    held = sa.select(sa.func.count()).where(tables.leases.c.worker_id == table.c.id)
    rows = tx.execute(sa.select(table, held.scalar_subquery().label("runs")).order_by(table.c.id))
    return [
        WorkerInfo(**row, **row["about"] or {}, is_silent=now - row["seen_at"] > lease)
        for row in rows.mappings()
    ]


def unfinished_runs(tx: Tx) -> Counter[str]:
    """Count the unfinished runs by status."""
    status = tables.runs.c.status
    counts = sa.select(status, sa.func.count()).where(runs.unfinished).group_by(status)
    return Counter({row[0]: row[1] for row in tx.execute(counts)})


@dataclass
class QueueLoad:
    """The work of one queue."""

    depth: int = 0
    """How many runs wait for nothing but a worker."""
    oldest: float = 0
    """The seconds for which the first of them has waited."""
    executing: int = 0


def loads(tx: Tx, queue_of: QueueOf, now: datetime) -> dict[str, QueueLoad]:
    table, holder = tables.runs, tables.leases.c.worker_id
    program = table.c.kind, table.c.name
    counts = sa.select(*program, sa.func.count(), sa.func.min(table.c.wake_at))
    counts = counts.where(tables.leases.c.run_id == table.c.id).group_by(*program)
    due = counts.where(table.c.wake_at <= now, sa.func.coalesce(holder, "") == "")
    found = defaultdict[str, QueueLoad](QueueLoad)
    for kind, name, count, since in tx.execute(due):
        load = found[queue_of(kind, name)]
        load.depth += count
        load.oldest = max(load.oldest, (now - since).total_seconds())
    for kind, name, count, _ in tx.execute(counts.where(holder > "")):
        found[queue_of(kind, name)].executing += count
    return found


class Delays(Record):
    """What is holding runs up now."""

    queued_since: datetime | None
    """When the run that has waited longest for a worker became due."""
    retrying: int


def delays(tx: Tx) -> Delays:
    table = tables.runs
    due = sa.select(sa.func.min(table.c.wake_at)).where(
        table.c.status == "queued", table.c.held_back.is_(None)
    )
    # Asking for `wake_at` lets its index skip the runs that wait for a person.
    retrying = sa.select(sa.func.count()).where(table.c.wake_at.is_not(None), runs.retrying)
    return Delays(queued_since=tx.scalar(due), retrying=tx.scalar(retrying) or 0)


def open_waits(tx: Tx) -> Counter[str]:
    """Count the open waits by kind."""
    kind = tables.waits.c.kind
    counts = sa.select(kind, sa.func.count()).where(waits.pending).group_by(kind)
    return Counter({row[0]: row[1] for row in tx.execute(counts)})


def probe(tx: Tx) -> str:
    """Return the schema's version. Raises if a table that every run needs cannot be read."""
    needed = (tables.runs, tables.leases, tables.journal, tables.events, tables.waits)
    tx.execute(sa.select(*(table.select().exists() for table in needed)))
    return tx.execute(STORED_VERSION).scalar_one()

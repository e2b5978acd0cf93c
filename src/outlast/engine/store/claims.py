"""Finding the runs that are due, and leasing them to a worker."""

import dataclasses
import functools
from dataclasses import dataclass, field
from datetime import datetime
from secrets import token_hex
from typing import Any

import sqlalchemy as sa

from outlast.core.codec import Json
from outlast.db.database import Tx
from outlast.db.schema import HEAD, STORED_VERSION
from outlast.engine.store.runs import unfinished
from outlast.engine.tables import leases, runs

_NOW = sa.bindparam("now", type_=runs.c.wake_at.type)
_FIRST_WAKE = sa.select(sa.func.min(runs.c.wake_at))
_SIGNALLED = sa.select(leases.c.run_id, leases.c.worker_id).where(
    leases.c.worker_id > "",
    sa.select(runs.c.wake_at).where(runs.c.id == leases.c.run_id).scalar_subquery().is_not(None),
)
_STARTED = {"status": "running", "wake_at": None, "error": None}
_TAKEN: dict[str, Any] = {
    "worker_id": sa.bindparam("worker"),
    "claimed_by": sa.bindparam("worker"),
    "fence": sa.bindparam("new_fence"),
}


@dataclass(frozen=True)
class Claim:
    """A run that a worker has just leased, with the state that its executor starts from."""

    fence: str
    seq: int
    id: str
    concurrency_key: str | None
    behind: bool
    started_at: datetime | None
    epoch: datetime | None
    cancelled_at: datetime | None
    held_by: str | None
    crashes: int
    suspect_steps: Json
    crash_cause: str | None
    """Not None if its last worker died. It is empty unless that worker could say why."""

    @property
    def begun(self) -> bool:
        """Whether the code of its present generation has run before."""
        return self.started_at is not None and self.epoch is not None


_CLAIMED = [runs.c[each.name] for each in dataclasses.fields(Claim)[2:]]


@dataclass(frozen=True)
class Eligibility:
    """Which runs a worker may execute."""

    foreign: list[str]
    """The programs that only other workers have."""
    own_folder: str | None
    """Not named as the column is, because an UPDATE would then set that column."""
    pinned_keys: list[str]


@dataclass(frozen=True)
class Due:
    next_at: datetime | None
    signalled: dict[str, str] = field(default_factory=dict)
    """The runs that a worker holds and that have new signals, each with that worker's id."""
    has_claimable: bool = False
    has_others: bool = False
    """Whether runs are due that this worker may not execute."""


def due(tx: Tx, eligible: Eligibility, now: datetime) -> Due:
    if (first := tx.scalar(_FIRST_WAKE)) is None or first > now:
        return Due(first)  # This is all that an idle worker does.
    survey = _survey(eligible.own_folder is not None)
    next_at, has_claimable, has_others = tx.execute(survey, vars(eligible) | {"now": now}).one()
    signalled = {row.run_id: row.worker_id for row in tx.execute(_SIGNALLED)}
    return Due(next_at, signalled, has_claimable, has_others)


def claim(tx: Tx, worker_id: str, eligible: Eligibility, limit: int, now: datetime) -> list[Claim]:
    """Lease the runs that have been due for longest, passing over those that others are leasing."""
    fence, is_pinned = token_hex(8), eligible.own_folder is not None
    given = vars(eligible) | {"now": now, "limit": limit, "worker": worker_id, "new_fence": fence}
    if tx.dialect.name == "postgresql":
        rows = tx.execute(_claim_at_once(is_pinned), given).all()
        return [Claim(fence, *row[1:]) for row in sorted(rows, key=lambda row: row[0])]
    # SQLite cannot change two tables in a statement, but its writer is alone.
    seqs = {row.run_id: row.seq for row in tx.execute(_picked(is_pinned), given)}
    values = {"runs": [*seqs], "worker": worker_id, "new_fence": fence}
    tx.execute(_TAKE, values)
    started = {row.id: row for row in tx.execute(_START, {"runs": [*seqs]})}
    return [Claim(fence, seq, *started[run_id]) for run_id, seq in seqs.items()]


_TAKE = leases.update().where(leases.c.run_id.in_(sa.bindparam("runs"))).values(_TAKEN)
_START = (
    runs.update().where(runs.c.id.in_(sa.bindparam("runs"))).values(_STARTED).returning(*_CLAIMED)
)
_FREE = sa.and_(
    runs.c.wake_at <= _NOW, leases.c.run_id == runs.c.id, leases.c.worker_id.is_(None), unfinished
)


def _is_eligible(is_pinned: bool) -> sa.ColumnElement[bool]:
    # A run with a folder needs a worker with that folder, unless the run is being cancelled.
    anywhere = runs.c.folder.is_(None) | runs.c.cancelled_at.is_not(None)
    is_served = runs.c.pinned_to.is_(None) | runs.c.pinned_to.in_(sa.bindparam("pinned_keys"))
    here = runs.c.folder.is_not_distinct_from(sa.bindparam("own_folder")) & is_served
    is_known = (runs.c.kind + ":" + runs.c.name).not_in(sa.bindparam("foreign"))
    return is_known & (here if is_pinned else anywhere)


@functools.cache
def _survey(is_pinned: bool) -> sa.Select[Any, Any, Any]:
    next_at = _FIRST_WAKE.where(runs.c.wake_at > _NOW).scalar_subquery()
    free, is_eligible = sa.select(runs.c.id).where(_FREE), _is_eligible(is_pinned)
    return sa.select(next_at, free.where(is_eligible).exists(), free.where(~is_eligible).exists())


@functools.cache
def _picked(is_pinned: bool) -> sa.Select[Any, Any, Any, Any]:
    columns = sa.select(leases.c.run_id, leases.c.seq, runs.c.wake_at, runs.c.number)
    is_current = STORED_VERSION.scalar_subquery() == HEAD
    free = columns.where(_FREE, _is_eligible(is_pinned), is_current)
    return free.order_by(runs.c.wake_at).limit(sa.bindparam("limit"))


@functools.cache
def _claim_at_once(is_pinned: bool) -> sa.Executable:
    picked = _picked(is_pinned).with_for_update(skip_locked=True, key_share=True).cte("picked")
    taken = leases.update().where(leases.c.run_id == picked.c.run_id).values(_TAKEN)
    started = runs.update().where(runs.c.id == picked.c.run_id).values(_STARTED)
    return started.add_cte(taken.cte("taken")).returning(picked.c.wake_at, picked.c.seq, *_CLAIMED)

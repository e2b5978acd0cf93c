"""Finding the runs that are due, and leasing them to a worker."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from secrets import token_hex
from typing import Any, NamedTuple

import sqlalchemy as sa

from outlast.core.codec import Json
from outlast.core.journal import History
from outlast.core.limits import paused
from outlast.core.runs import UNFINISHED, QueueClass
from outlast.db.schema import HEAD, STORED_VERSION
from outlast.db.tables import markers
from outlast.db.transaction import Tx
from outlast.engine.store import journal
from outlast.engine.store.runs import RANKS
from outlast.engine.tables import leases, permits, runs

MANY = 51
NEEDS_NO_CODE = runs.c.cancelled_at.is_not(None) & runs.c.started_at.is_(None)
"""Any worker can end a run that was cancelled before it began."""

_NOW = sa.bindparam("now", type_=runs.c.wake_at.type)
_FIRST_WAKE = sa.select(sa.func.min(runs.c.wake_at))
_SIGNALLED = sa.select(leases.c.run_id, leases.c.worker_id).where(
    leases.c.worker_id > "",
    sa.select(runs.c.wake_at).where(runs.c.id == leases.c.run_id).scalar_subquery().is_not(None),
)
_STARTED = {
    **dict.fromkeys(("wake_at", "dispatched_for", "error", "held_back")),
    "status": "running",
    "rank": sa.case(*((runs.c.priority == name, rank) for name, rank in RANKS.items())),
}
_HAS_PERMITS = sa.exists().where(permits.c.run_id == runs.c.id).label("has_permits")
_IS_PAUSED = sa.exists().where(markers.c.key == paused("").name + runs.c.name).label("is_paused")
_TAKEN: dict[str, Any] = {
    "worker_id": sa.bindparam("worker"),
    "claimed_by": sa.bindparam("worker"),
    "fence": sa.bindparam("new_fence"),
}
_Among = tuple[tuple[str, bool], ...]
"""The columns that must match, and whether as nulls. An index serves `=` or `IS NULL`, not both."""


@dataclass(frozen=True)
class Claim:
    """A run that a worker has just leased, with the state that its executor starts from."""

    fence: str
    seq: int
    has_permits: bool
    is_paused: bool
    id: str
    name: str
    tenant: str | None
    priority: QueueClass
    concurrency_key: str | None
    behind: bool
    started_at: datetime | None
    epoch: datetime | None
    cancelled_at: datetime | None
    held_by: str | None
    crashes: int
    suspect_steps: Json
    release: str | None
    crash_cause: str | None
    """Not None if its last worker died. It is empty unless that worker could say why."""
    history: History | None
    """For a run with an empty journal, which saves its executor a query."""

    @property
    def begun(self) -> bool:
        """Whether the code of its present generation has run before."""
        return self.started_at is not None and self.epoch is not None


_STATE = [each.name for each in dataclasses.fields(Claim)[4:-1]]
# Not `IS NULL`, which some versions of SQLite take to be false in a `RETURNING` clause.
_HAS_NO_EPOCH = sa.func.coalesce(sa.type_coerce(runs.c.epoch, sa.BigInteger), 0) == 0
_CLAIMED = [
    *(runs.c[name] for name in _STATE),
    *(
        sa.case((_HAS_NO_EPOCH, runs.c[name])).label(name)
        for name in journal.BEGINNING
        if name not in _STATE
    ),
]


class Queue(NamedTuple):
    """The due runs of one rank, tenant and program. They are claimed in order."""

    rank: int
    tenant: str | None
    name: str


@dataclass(frozen=True)
class Eligibility:
    """Which runs a worker may execute."""

    foreign: list[str]
    """The programs that only other workers have, and those of queues that it does not serve."""
    own_folder: str | None
    """Not named as the column is, because an UPDATE would then set that column."""
    pinned_keys: list[str]


@dataclass(frozen=True)
class Due:
    next_at: datetime | None
    signalled: dict[str, str] = field(default_factory=dict)
    """The runs that a worker holds and that have new signals, each with that worker's id."""
    claimable: int = 0
    """How many runs it could claim, counted up to `MANY`."""
    has_others: bool = False
    """Whether runs are due that this worker may not execute."""


def due(tx: Tx, eligible: Eligibility, now: datetime) -> Due:
    if (first := tx.scalar(_FIRST_WAKE)) is None or first > now:
        return Due(first)  # This is all that an idle worker does.
    survey = _survey(eligible.own_folder is not None)
    next_at, claimable, has_others = tx.execute(survey, vars(eligible) | {"now": now}).one()
    signalled = {row.run_id: row.worker_id for row in tx.execute(_SIGNALLED)}
    return Due(next_at, signalled, claimable, has_others)


def due_queues(tx: Tx, eligible: Eligibility, since: datetime | None, now: datetime) -> list[Queue]:
    """The queues of the runs that have become due since a time, or of all that are due."""
    name = runs.c.name + ""  # Otherwise SQLite reads the whole index of queues, for its order.
    found = sa.select(runs.c.rank, runs.c.tenant, name).where(
        _FREE,
        _is_eligible(eligible.own_folder is not None),
        *([runs.c.wake_at >= since] if since else []),
    )
    return [Queue(*row) for row in tx.execute(found.distinct(), vars(eligible) | {"now": now})]


def claim(
    tx: Tx,
    worker_id: str,
    eligible: Eligibility,
    limit: int,
    now: datetime,
    only: Queue | str | None = None,
) -> list[Claim]:
    """Lease the runs that have been due for longest, passing over those that others are leasing.

    `only` narrows that to a queue, or to the run with an id.
    """
    fence, (among, chosen) = token_hex(8), _among(only)
    shape = eligible.own_folder is not None, among
    given = vars(eligible) | {"now": now, "limit": limit, "worker": worker_id, "new_fence": fence}
    given |= {f"of_{name}": value for name, value in chosen.items()}
    if tx.dialect.name == "postgresql":
        rows = tx.execute(_claim_at_once(*shape), given).all()
        in_order = sorted(rows, key=lambda row: row[:2])
        return [_claim_of(fence, row[2:5], row, now) for row in in_order]
    # SQLite cannot change two tables in a statement, but its writer is alone.
    picked = {row.run_id: row[3:] for row in tx.execute(_picked(*shape), given)}
    if not picked:
        return []
    tx.execute(_TAKE, {"runs": [*picked], "worker": worker_id, "new_fence": fence})
    started = {row.id: row for row in tx.execute(_START, {"runs": [*picked]})}
    return [_claim_of(fence, known, started[run_id], now) for run_id, known in picked.items()]


def _among(only: Queue | str | None) -> tuple[_Among, dict[str, Any]]:
    chosen = only._asdict() if isinstance(only, Queue) else {"id": only} if only else {}
    return tuple((name, value is None) for name, value in chosen.items()), chosen


def _claim_of(
    fence: str, picked: Sequence[Any], row: sa.Row[*tuple[Any, ...]], now: datetime
) -> Claim:
    history = None if row.epoch else journal.history_of(row._mapping, now, [])
    values: list[Any] = [*picked, *row[-len(_CLAIMED) :][: len(_STATE)], history]
    return Claim(fence, *values)


_TAKE = leases.update().where(leases.c.run_id.in_(sa.bindparam("runs"))).values(_TAKEN)
_START = (
    runs.update().where(runs.c.id.in_(sa.bindparam("runs"))).values(_STARTED).returning(*_CLAIMED)
)
# No index serves the last two as they are written, so a planner must begin with the wake times.
# Otherwise SQLite reads the lease of every run that is waiting or held back.
_FREE = sa.and_(
    runs.c.wake_at <= _NOW,
    leases.c.run_id == runs.c.id,
    sa.func.coalesce(leases.c.worker_id, "") == "",
    (runs.c.status + "").in_(UNFINISHED),
)


def _is_eligible(is_pinned: bool) -> sa.ColumnElement[bool]:
    # A run with a folder needs a worker with that folder, unless the run is being cancelled.
    anywhere = runs.c.folder.is_(None) | runs.c.cancelled_at.is_not(None)
    is_served = runs.c.pinned_to.is_(None) | runs.c.pinned_to.in_(sa.bindparam("pinned_keys"))
    here = runs.c.folder.is_not_distinct_from(sa.bindparam("own_folder")) & is_served
    is_known = (runs.c.kind + ":" + runs.c.name).not_in(sa.bindparam("foreign"))
    return (is_known | NEEDS_NO_CODE) & (here if is_pinned else anywhere)


@functools.cache
def _survey(is_pinned: bool) -> sa.Select[Any, Any, Any]:
    next_at = _FIRST_WAKE.where(runs.c.wake_at > _NOW).scalar_subquery()
    free, is_eligible = sa.select(runs.c.id).where(_FREE), _is_eligible(is_pinned)
    claimable = sa.select(sa.func.count()).select_from(
        free.where(is_eligible).limit(MANY).subquery()
    )
    return sa.select(next_at, claimable.scalar_subquery(), free.where(~is_eligible).exists())


@functools.cache
def _picked(is_pinned: bool, among: _Among) -> sa.Select[*tuple[Any, ...]]:
    order = runs.c.wake_at, runs.c.number
    columns = sa.select(leases.c.run_id, *order, leases.c.seq, _HAS_PERMITS, _IS_PAUSED)
    is_current = STORED_VERSION.scalar_subquery() == HEAD
    free = columns.where(_FREE, _is_eligible(is_pinned), is_current)
    for name, is_null in among:
        column = runs.c[name]
        free = free.where(column.is_(None) if is_null else column == sa.bindparam(f"of_{name}"))
    return free.order_by(runs.c.wake_at).limit(sa.bindparam("limit"))


@functools.cache
def _claim_at_once(is_pinned: bool, among: _Among) -> sa.Executable:
    locked = _picked(is_pinned, among).with_for_update(skip_locked=True, key_share=True)
    picked = locked.cte("picked")
    taken = leases.update().where(leases.c.run_id == picked.c.run_id).values(_TAKEN)
    started = runs.update().where(runs.c.id == picked.c.run_id).values(_STARTED)
    return started.add_cte(taken.cte("taken")).returning(*picked.c[1:], *_CLAIMED)

"""Runs: admitting one, finding them, and waking one for a signal."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from outlast.core.callers import Caller, Partition, partition_of
from outlast.core.codec import Json
from outlast.core.credentials import Reach
from outlast.core.errors import OutlastError, UsageError
from outlast.core.journal import new_seed
from outlast.core.pages import Page
from outlast.core.runs import UNFINISHED, Link, Run, RunKind
from outlast.db import audit, partitions
from outlast.db.columns import Prose
from outlast.db.database import Tx
from outlast.db.paging import check_limit, matching, page
from outlast.db.rows import first
from outlast.engine.store import concurrency
from outlast.engine.tables import leases, runs

Condition = sa.ColumnElement[bool]

unfinished = runs.c.status.in_(UNFINISHED)
retrying = (runs.c.status == "waiting") & runs.c.retry_at.is_not(None)
# Not `IS NULL`: the planner could then choose the parent index, and would sort all root runs.
top_level = sa.func.coalesce(runs.c.parent_id, "") == ""
duration = sa.type_coerce(runs.c.ended_at, sa.BigInteger) - sa.type_coerce(
    runs.c.created_at, sa.BigInteger
)
"""In microseconds, with all waits."""

RUN = sa.bindparam("run", type_=Prose())
_FIND = runs.select().where(runs.c.id == RUN)
_QUEUED = sa.select(runs.c.number).where(runs.c.status == "queued")
_NTH_QUEUED = _QUEUED.offset(sa.bindparam("skipped")).limit(1)
_LAST_WITH_KEY = (
    runs.select()
    .where(runs.c.concurrency_key == sa.bindparam("concurrency_key"))
    .order_by(runs.c.number.desc())
    .limit(1)
)
_ADD, _ADD_LEASE = runs.insert(), leases.insert()
_WHOSE = ("key_id", "caller", "tenant")
_IN_LINEAGE = ("id", "kind", "name", "status", "parent_id", "created_at", "started_at", *_WHOSE)
_UPDATE = runs.update().where(runs.c.id == RUN)


@dataclass(frozen=True, kw_only=True)
class NewRun:
    """A request to queue a run. `request` is a digest that identifies repeats of the request."""

    id: str
    kind: RunKind
    name: str
    input: Json
    exact_input: Json = None
    request: str
    session_id: str | None = None
    parent_id: str | None = None
    forked_from: str | None = None
    link: Link | None = None
    key_id: str | None = None
    caller: Caller | None = None
    tenant: str | None = None
    """For a run with no caller. A child has the caller and the tenant of its parent."""
    concurrency_key: str | None = None
    folder: str | None = None
    pinned_to: str | None = None
    seed: str = field(default_factory=new_seed)
    epoch: datetime | None = None
    generation: int = 0


def admit(tx: Tx, new: NewRun, now: datetime, backlog: int | None = None) -> Run:
    """Queue a run. A repeat with the same id and request returns the existing run."""
    concurrency.take_locks(tx, new.id, new.kind, new.parent_id, new.concurrency_key)
    if earlier := repeated(tx, new.id, new.request):
        return earlier
    if backlog and tx.scalar(_NTH_QUEUED, {"skipped": backlog - 1}):
        problem = f"{backlog:,} runs are queued already. Try again soon, or add workers."
        raise OutlastError("backlog_full", problem, retry_after=5)
    above = row_of(tx, new.parent_id, for_update=True) if new.parent_id else None
    parent = Run.model_validate(above) if above else None
    if parent and parent.finished:
        raise OutlastError("run_state_conflict", f"The run {new.parent_id} has already ended.")
    behind = concurrency.enter(tx, new.kind, new.name, new.parent_id, new.concurrency_key)
    state = {"status": "queued", "behind": behind, "wake_at": None if behind else now}
    row = {**vars(new), **state, "created_at": now, "crashes": 0}
    row["held_by"] = parent.held_by if parent and new.link == "attached" else None
    whose = parent or new
    row |= {"caller": whose.caller, **partitions.values(partition_of(whose.caller, whose.tenant))}
    row["root_session_id"] = above and (above["root_session_id"] or above["session_id"])
    if new.folder and above:
        row["pinned_to"] = above["pinned_to"]
    tx.execute(_ADD, row)
    tx.execute(_ADD_LEASE, {"run_id": new.id, "fence": "", "seq": 0})
    return Run.model_validate(row)


def repeated(tx: Tx, run_id: str, request: str) -> Run | None:
    """The run that an earlier copy of this request made."""
    row = tx.execute(_FIND, {"run": run_id}).mappings().first()
    if row and row["request"] != request:
        raise OutlastError(
            "idempotency_conflict",
            f"That key or id already started the run {run_id} with another request. Use a new one.",
        )
    return None if row is None else Run.model_validate(row)


def latest_for(tx: Tx, request: str, since: datetime) -> Run | None:
    recent = runs.select().where(runs.c.request == request, runs.c.created_at >= since)
    return first(tx, Run, recent.order_by(runs.c.number.desc()).limit(1))


def unfinished_with_key(tx: Tx, concurrency_key: str) -> list[Run]:
    """Return the unfinished runs with a concurrency key, in the order in which they execute."""
    rows = runs.select().where(runs.c.concurrency_key == concurrency_key, runs.c.ended_at.is_(None))
    return [Run.model_validate(row) for row in tx.execute(rows.order_by(runs.c.number)).mappings()]


def last_with_key(tx: Tx, concurrency_key: str) -> Run | None:
    return first(tx, Run, _LAST_WITH_KEY, {"concurrency_key": concurrency_key})


def row_of(
    tx: Tx, run_id: str, *, for_update: bool = False, only: Sequence[str] = ()
) -> sa.RowMapping:
    if not isinstance(run_id, str):
        raise UsageError(f"This takes a run's id, not a {type(run_id).__name__}. Pass `run.id`.")
    row = tx.execute(_reading(tuple(only), for_update), {"run": run_id}).first()
    if row is None:
        raise OutlastError("run_not_found", f"There is no run {run_id[:200]!r}.")
    return row._mapping


@functools.cache
def _reading(columns: tuple[str, ...], for_update: bool) -> sa.Select[Any]:
    query = sa.select(*([runs.c[name] for name in columns] or runs.c)).where(runs.c.id == RUN)
    return query.with_for_update(key_share=True) if for_update else query


def update(tx: Tx, run_id: str, **values: object) -> None:
    tx.execute(_UPDATE, {"run": run_id, **values})


def get(tx: Tx, run_id: str, *, for_update: bool = False) -> Run:
    return Run.model_validate(row_of(tx, run_id, for_update=for_update))


def find(tx: Tx, run_id: str) -> Run | None:
    return first(tx, Run, _FIND, {"run": run_id})


def search(
    tx: Tx,
    equal: Mapping[str, object],
    conditions: Sequence[Condition],
    cursor: str | None,
    limit: int,
) -> Page[Run]:
    return page(tx, matching(runs, equal).where(*conditions), Run.model_validate, cursor, limit)


def extreme(
    tx: Tx, equal: Mapping[str, object], conditions: Sequence[Condition], order: str, limit: int
) -> Page[Run]:
    """Return the slowest or the costliest runs. There is no next page."""
    check_limit(limit)
    measure = duration if order == "slowest" else cost_of(tx)["usd"].as_float()
    found = matching(runs, equal).where(*conditions, measure.is_not(None))
    first_ones = tx.execute(found.order_by(measure.desc()).limit(limit)).mappings()
    return Page(data=[Run.model_validate(row) for row in first_ones])


def cost_of(tx: Tx) -> sa.ColumnElement[Any]:
    return (sa.type_coerce if tx.dialect.name == "sqlite" else sa.cast)(runs.c.cost, sa.JSON)


def created(since: datetime | None, until: datetime | None) -> Condition:
    bounds = [runs.c.created_at >= since] if since else []
    return sa.and_(sa.true(), *bounds, *([runs.c.created_at < until] if until else []))


def other_than(programs: Collection[tuple[RunKind, str]]) -> Condition:
    return (runs.c.kind + ":" + runs.c.name).not_in([f"{kind}:{name}" for kind, name in programs])


def within(reach: Reach) -> Condition:
    """Match the root runs that `reach` covers."""
    whose = partitions.values(reach.partition)
    named: list[Condition] = [
        (runs.c.kind == kind) & runs.c.name.in_(names)
        for kind, names in (("agent", reach.agents), ("workflow", reach.workflows))
        if names
    ]
    named += [runs.c.key_id == reach.key_id] if reach.key_id else []
    is_theirs = [runs.c[column] == value for column, value in whose.items()]
    return sa.and_(top_level, *is_theirs, sa.or_(sa.false(), *named))


def record_action(tx: Tx, action: str, subject: str, run_id: str) -> None:
    """Add an entry about a run to the audit log."""
    whose = row_of(tx, run_id, only=("tenant", "user_id"))
    audit.record(tx, action, subject, run_id, Partition.of(whose["tenant"], whose["user_id"]))


def is_cancelled(tx: Tx, run_id: str) -> bool:
    return row_of(tx, run_id, only=["cancelled_at"])["cancelled_at"] is not None


def unfinished_ids(tx: Tx) -> Sequence[str]:
    return tx.scalars(sa.select(runs.c.id).where(unfinished).order_by(runs.c.number)).all()


def family(run_id: str | sa.BindParameter[str], *only: Condition) -> sa.Select[Any]:
    """Select the ids of a run and its descendants. A child that fails `only` ends its branch."""
    tree = sa.select(runs.c.id).where(runs.c.id == run_id).cte(recursive=True, nesting=True)
    tree = tree.union_all(sa.select(runs.c.id).where(runs.c.parent_id == tree.c.id, *only))
    return sa.select(tree.c.id)


def names_in_family(tx: Tx, root_id: str) -> Sequence[sa.Row[str, str]]:
    """The id and the name of a run and of each of its descendants."""
    return tx.execute(sa.select(runs.c.id, runs.c.name).where(runs.c.id.in_(family(root_id)))).all()


def ids_with_key(tx: Tx, key: str) -> Sequence[str]:
    """Return the ids of the root runs with this concurrency key, finished or not."""
    return tx.scalars(sa.select(runs.c.id).where(runs.c.concurrency_key == key)).all()


def unfinished_in_family(tx: Tx, root_id: str) -> str | None:
    """Return the id of any unfinished run among a run and its descendants."""
    found: str | None = tx.scalar(
        sa.select(runs.c.id).where(runs.c.id.in_(family(root_id)), unfinished)
    )
    return found


def wake(tx: Tx, which: sa.ColumnElement[bool], now: datetime, **values: object) -> None:
    """Make a worker look at these runs, whether they are suspended or already executing."""
    status = sa.case((runs.c.status == "waiting", "queued"), else_=runs.c.status)
    tx.execute(runs.update().where(which, unfinished).values(wake_at=now, status=status, **values))


def signal(tx: Tx, run_id: str, now: datetime) -> None:
    """Wake a run for a signal, unless it is queued behind another run with its concurrency key."""
    wake(tx, (runs.c.id == run_id) & ~runs.c.behind, now)


def wake_blocked(tx: Tx, now: datetime) -> None:
    wake(tx, runs.c.status == "blocked", now)


def cancel(tx: Tx, run_id: str, now: datetime) -> Run:
    """Ask a run and its descendants to stop. Asking again does not interrupt their clean-up."""
    run = get(tx, run_id, for_update=True)
    if run.status in ("completed", "failed"):
        raise OutlastError("run_state_conflict", f"The run {run_id} has already {run.status}.")
    if row_of(tx, run_id)["cancelled_at"] is None:
        cancel_family(tx, run_id, now)
        record_action(tx, "run.cancelled", run.name, run_id)
    return get(tx, run_id)


def cancel_family(tx: Tx, run_id: str, now: datetime) -> None:
    following = family(run_id, runs.c.link.is_distinct_from("detached"))
    wake(tx, runs.c.id.in_(following) & runs.c.cancelled_at.is_(None), now, cancelled_at=now)


def lineage(tx: Tx, run_id: str) -> list[Run]:
    """A run and its ancestors, the root last. Their inputs and outputs are left out."""
    line = []
    next_id: str | None = run_id
    while next_id:
        line.append(Run(input=None, **row_of(tx, next_id, only=_IN_LINEAGE)))
        next_id = line[-1].parent_id
    return line

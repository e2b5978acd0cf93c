"""Runs: finding them, and waking one for a signal."""

import functools
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from outlast.core.callers import Partition
from outlast.core.credentials import Reach
from outlast.core.errors import OutlastError, UsageError
from outlast.core.pages import Page
from outlast.core.runs import UNFINISHED, QueueClass, Run, RunKind
from outlast.db import audit, partitions
from outlast.db.columns import Prose
from outlast.db.paging import check_limit, matching, page
from outlast.db.rows import first
from outlast.db.transaction import Tx
from outlast.engine.tables import runs

Condition = sa.ColumnElement[bool]

RANKS: dict[QueueClass, int] = {"chat": 0, "high": 2, "normal": 3, "low": 4}
URGENT = 1
"""The rank of a run that has an answer or a cancel, until a worker claims it."""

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
_LAST_WITH_KEY = (
    runs.select()
    .where(runs.c.concurrency_key == sa.bindparam("concurrency_key"))
    .order_by(runs.c.number.desc())
    .limit(1)
)
_WHOSE = ("key_id", "caller", "tenant")
_TIMES = ("created_at", "started_at")
_IN_LINEAGE = ("id", "kind", "name", "status", "parent_id", "session_id", *_TIMES, *_WHOSE)
_BEHIND = (
    runs.select()
    .where(runs.c.concurrency_key == sa.bindparam("concurrency_key"), runs.c.ended_at.is_(None))
    .where(runs.c.behind, runs.c.cancelled_at.is_(None))
    .order_by(runs.c.number)
)
_UPDATE = runs.update().where(runs.c.id == RUN)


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


def behind_with_key(tx: Tx, concurrency_key: str) -> list[Run]:
    """Return the runs that are queued for a concurrency key and have not been cancelled."""
    found = tx.execute(_BEHIND, {"concurrency_key": concurrency_key})
    return [Run.model_validate(row) for row in found.mappings()]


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
    tx.defer(_UPDATE, {"run": run_id, **values})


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
    return sa.and_(top_level, runs.c.trial.is_(None), *is_theirs, sa.or_(sa.false(), *named))


def record_action(tx: Tx, action: str, subject: str, run_id: str) -> None:
    """Add an entry about a run to the audit log."""
    whose = row_of(tx, run_id, only=("tenant", "user_id"))
    audit.record(tx, action, subject, run_id, Partition.of(whose["tenant"], whose["user_id"]))


def is_cancelled(tx: Tx, run_id: str) -> bool:
    return row_of(tx, run_id, only=["cancelled_at"])["cancelled_at"] is not None


def is_trial(tx: Tx, run_id: str) -> bool:
    return bool(tx.scalar(sa.select(runs.c.trial.is_not(None)).where(runs.c.id == run_id)))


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


def signal(tx: Tx, run_id: str, now: datetime, /, **values: object) -> None:
    """Wake a run for a signal, unless it is queued behind another run with its concurrency key."""
    wake(tx, (runs.c.id == run_id) & ~runs.c.behind, now, **values)


def wake_blocked(tx: Tx, now: datetime, only: str | None = None) -> None:
    wake(tx, (runs.c.status == "blocked") & (runs.c.id == only if only else sa.true()), now)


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
    wake(
        tx,
        runs.c.id.in_(following) & runs.c.cancelled_at.is_(None),
        now,
        cancelled_at=now,
        rank=URGENT,
    )


def lineage(tx: Tx, run_id: str) -> list[Run]:
    """A run and its ancestors, the root last. Their inputs and outputs are left out."""
    line = []
    next_id: str | None = run_id
    while next_id:
        line.append(Run(input=None, **row_of(tx, next_id, only=_IN_LINEAGE)))
        next_id = line[-1].parent_id
    return line

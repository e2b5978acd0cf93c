"""One query that shows, for any number of runs, whether their followers should look again."""

import functools
from collections.abc import Sequence
from datetime import datetime
from typing import Any, get_args

import sqlalchemy as sa

from outlast.core.runs import RunStatus
from outlast.db.transaction import Tx
from outlast.engine.tables import leases, runs, waits

AT_ONCE = 5_000


def versions(tx: Tx, run_ids: Sequence[str], now: datetime) -> dict[str, tuple[object, ...]]:
    """A value for each run. It changes with the run, its descendants, and the run ahead of it."""
    return {
        row.root: tuple(row)
        for start in range(0, len(run_ids), AT_ONCE)
        for row in tx.execute(_query(), {"ids": run_ids[start : start + AT_ONCE], "now": now})
    }


@functools.cache
def _query() -> sa.Select[Any]:
    asked, ahead, child = runs.c.id.in_(sa.bindparam("ids")), runs.alias(), runs.alias()
    is_ahead = (ahead.c.concurrency_key == runs.c.concurrency_key) & ahead.c.ended_at.is_(None)
    seeds = sa.union_all(
        sa.select(runs.c.id.label("root"), runs.c.id).where(asked),
        sa.select(runs.c.id, ahead.c.id).where(asked, runs.c.behind, is_ahead, ~ahead.c.behind),
    )
    tree = sa.select(seeds.subquery()).cte(recursive=True)
    tree = tree.union_all(sa.select(tree.c.root, child.c.id).where(child.c.parent_id == tree.c.id))
    status = sa.case(
        {name: 7**n for n, name in enumerate(get_args(RunStatus))}, value=runs.c.status
    )
    pending = sa.select(sa.func.count()).where(
        waits.c.run_id == runs.c.id, waits.c.status == "pending"
    )
    is_due = sa.case((runs.c.wake_at <= sa.bindparam("now"), 1), else_=0)
    sums = (leases.c.seq, status, pending.scalar_subquery(), is_due)
    family = tree.join(runs, runs.c.id == tree.c.id).join(leases, leases.c.run_id == runs.c.id)
    columns = (tree.c.root, sa.func.count(runs.c.wake_at), *map(sa.func.sum, sums))
    return sa.select(*columns).select_from(family).group_by(tree.c.root)

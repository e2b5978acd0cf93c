"""Each workflow's queue as an operator sees it, and pausing it."""

import sqlalchemy as sa

from outlast.core import limits
from outlast.core.codec import Record
from outlast.db import audit, markers
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.engine.store import permits, runs
from outlast.engine.tables import runs as table


class QueueInfo(Record):
    """How many unfinished runs a workflow has in each state."""

    name: str
    is_paused: bool = False
    queued: int = 0
    held_back: int = 0
    running: int = 0
    waiting: int = 0
    blocked: int = 0


def every(tx: Tx, names: list[str]) -> list[QueueInfo]:
    state = sa.case((table.c.held_back.is_not(None), "held_back"), else_=table.c.status)
    states = (
        sa.select(table.c.name, state.label("state"))
        .where(runs.unfinished, table.c.kind == "workflow")
        .subquery()
    )
    counts: dict[str, dict[str, int]] = {name: {} for name in names}
    for name, label, count in tx.execute(sa.select(states, sa.func.count()).group_by(*states.c)):
        counts.setdefault(name, {})[label] = count
    paused = markers.with_prefix(tx, limits.paused("").name)
    return [
        QueueInfo.model_validate(
            {"name": name, "is_paused": limits.paused(name).name in paused, **found}
        )
        for name, found in sorted(counts.items())
    ]


def set_paused(tx: Tx, workflow: str, is_paused: bool) -> None:
    lock(tx, [key := limits.paused(workflow).name])
    if bool(markers.get(tx, key)) == is_paused:
        return
    if is_paused:
        markers.put(tx, key)
    else:
        markers.remove(tx, key)
        permits.wake_paused(tx, workflow)
    audit.record(tx, "queue.paused" if is_paused else "queue.resumed", workflow)

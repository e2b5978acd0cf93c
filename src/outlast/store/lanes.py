"""Which runs may be active together.

Root runs that share a lane (a session, or a serial workflow) take turns in the order of their
arrival. The exclusive lane has no queue: it refuses. Callers hold the locks that `keys` names.
"""

from datetime import datetime

import sqlalchemy as sa

from outlast.core.errors import OutlastError
from outlast.core.runs import SYSTEM, UNFINISHED, Concurrency, RunKind
from outlast.store.database import Tx
from outlast.store.tables import runs

EXCLUSIVE = "exclusive"


def lane_for(name: str, concurrency: Concurrency, session_id: str | None) -> str | None:
    if session_id is not None:
        return of_session(name, session_id)
    return {"concurrent": None, "serial": f"serial:{name}", "exclusive": EXCLUSIVE}[concurrency]


def of_session(agent: str, session_id: str) -> str:
    return f"session:{agent}:{session_id}"


def keys(kind: RunKind, parent_id: str | None, lane: str | None) -> list[str]:
    rivals = [EXCLUSIVE] if kind == "workflow" and parent_id is None else []
    return [*rivals, lane] if lane else rivals


def enter(tx: Tx, kind: RunKind, name: str, parent_id: str | None, lane: str | None) -> bool:
    """Whether a run must queue behind another. Raises `busy` if it may not even do that."""
    if kind == "workflow" and parent_id is None and name not in SYSTEM:
        roots = (runs.c.kind == "workflow") & runs.c.parent_id.is_(None)
        roots &= runs.c.name.not_in(SYSTEM)
        rivals = roots & runs.c.status.in_(UNFINISHED) if lane == EXCLUSIVE else _in(EXCLUSIVE)
        if rival := tx.execute(sa.select(runs.c.id, runs.c.name).where(rivals).limit(1)).first():
            raise OutlastError(
                "busy",
                f"The workflow '{name}' cannot start while the run {rival.id} of '{rival.name}' "
                f"is active, because '{name if lane == EXCLUSIVE else rival.name}' is exclusive. "
                "Wait for that run, or cancel it.",
            )
    return lane is not None and holder(tx, lane) is not None


def holder(tx: Tx, lane: str) -> str | None:
    """The run whose turn it is."""
    found: str | None = tx.scalar(sa.select(runs.c.id).where(_in(lane), ~runs.c.behind).limit(1))
    return found


def pass_on(tx: Tx, lane: str, now: datetime) -> None:
    """After a run has ended, give the turn to the next in line."""
    if holder(tx, lane) is None:
        first = sa.select(sa.func.min(runs.c.number)).where(_in(lane))
        turn = runs.update().where(runs.c.number == tx.scalar(first))
        tx.execute(turn.values(behind=False, wake_at=now))


def _in(lane: str) -> sa.ColumnElement[bool]:
    return (runs.c.lane == lane) & runs.c.ended_at.is_(None)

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

_WITHIN = (runs.c.lane == sa.bindparam("lane")) & runs.c.ended_at.is_(None)
_HOLDER = sa.select(runs.c.id).where(_WITHIN, ~runs.c.behind).limit(1)
_FIRST = sa.select(sa.func.min(runs.c.number)).where(_WITHIN)
_ACTIVE = sa.select(runs.c.id, runs.c.name).limit(1)
_EXCLUSIVE_RUN = _ACTIVE.where(runs.c.lane == EXCLUSIVE, runs.c.ended_at.is_(None))
_ANY_WORKFLOW = _ACTIVE.where(
    runs.c.kind == "workflow",
    runs.c.parent_id.is_(None),
    runs.c.name.not_in(SYSTEM),
    runs.c.status.in_(UNFINISHED),
)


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
    rivals = _ANY_WORKFLOW if lane == EXCLUSIVE else _EXCLUSIVE_RUN
    is_root = kind == "workflow" and parent_id is None and name not in SYSTEM
    if is_root and (rival := tx.execute(rivals).first()):
        raise OutlastError(
            "busy",
            f"The workflow '{name}' cannot start while the run {rival.id} of '{rival.name}' "
            f"is active, because '{name if lane == EXCLUSIVE else rival.name}' is exclusive. "
            "Wait for that run, or cancel it.",
        )
    return lane is not None and holder(tx, lane) is not None


def holder(tx: Tx, lane: str) -> str | None:
    """The run whose turn it is."""
    found: str | None = tx.scalar(_HOLDER, {"lane": lane})
    return found


def pass_on(tx: Tx, lane: str, now: datetime) -> None:
    """After a run has ended, give the turn to the next in line."""
    if (first := tx.scalar(_FIRST, {"lane": lane})) and holder(tx, lane) is None:
        tx.execute(runs.update().where(runs.c.number == first).values(behind=False, wake_at=now))

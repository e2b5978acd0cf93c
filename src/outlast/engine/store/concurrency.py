"""Which runs may be active together.

Root runs that share a concurrency key (a session, or a serial workflow) execute one at a time, in
order of arrival. The exclusive key has no queue: a conflicting run is refused. Callers must hold
the locks that `take_locks` returns.
"""

from collections.abc import Iterable
from datetime import datetime

import sqlalchemy as sa

from outlast.core.errors import OutlastError
from outlast.core.runs import SYSTEM, UNFINISHED, Concurrency, RunKind
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.engine.tables import runs

EXCLUSIVE = "exclusive"

WITHIN = (runs.c.concurrency_key == sa.bindparam("concurrency_key")) & runs.c.ended_at.is_(None)
_HOLDER = sa.select(runs.c.id).where(WITHIN, ~runs.c.behind).limit(1)
_FIRST = sa.select(sa.func.min(runs.c.number)).where(WITHIN)
_ACTIVE = sa.select(*runs.c["id", "name", "tenant", "user_id"]).limit(1)
_EXCLUSIVE_RUN = _ACTIVE.where(runs.c.concurrency_key == EXCLUSIVE, runs.c.ended_at.is_(None))
_ANY_WORKFLOW = _ACTIVE.where(
    runs.c.kind == "workflow",
    runs.c.parent_id.is_(None),
    runs.c.name.not_in(SYSTEM),
    runs.c.status.in_(UNFINISHED),
)


def key_for(name: str, concurrency: Concurrency, session_id: str | None) -> str | None:
    if session_id is not None:
        return session_key(name, session_id)
    return {"concurrent": None, "serial": f"serial:{name}", "exclusive": EXCLUSIVE}[concurrency]


def session_key(agent: str, session_id: str) -> str:
    return f"session:{agent}:{session_id}"


def take_locks(
    tx: Tx,
    run_id: str,
    kind: RunKind,
    parent_id: str | None,
    key: str | None,
    also: Iterable[str] = (),
) -> None:
    """Root workflows share the exclusive key's lock, so only an exclusive run makes them wait."""
    shared = [EXCLUSIVE] if kind == "workflow" and parent_id is None else []
    lock(tx, [run_id, key or run_id, *also], shared=shared)


def enter(
    tx: Tx, kind: RunKind, name: str, parent_id: str | None, concurrency_key: str | None
) -> bool:
    """Return whether a run must queue behind another. Raises `busy` on an exclusive conflict."""
    rivals = _ANY_WORKFLOW if concurrency_key == EXCLUSIVE else _EXCLUSIVE_RUN
    is_root = kind == "workflow" and parent_id is None and name not in SYSTEM
    if is_root and (rival := tx.execute(rivals).first()):
        which = "a run" if rival.user_id or rival.tenant else f"the run {rival.id}"
        raise OutlastError(
            "busy",
            f"The workflow '{name}' cannot start while {which} of '{rival.name}' "
            f"is active, because '{name if concurrency_key == EXCLUSIVE else rival.name}' is "
            "exclusive. "
            "Wait for that run, or cancel it.",
        )
    return concurrency_key is not None and holder(tx, concurrency_key) is not None


def holder(tx: Tx, concurrency_key: str) -> str | None:
    """Return the id of the run that currently holds a concurrency key."""
    found: str | None = tx.scalar(_HOLDER, {"concurrency_key": concurrency_key})
    return found


def ahead(tx: Tx, concurrency_key: str, number: int) -> int:
    earlier = sa.select(sa.func.count()).where(WITHIN, runs.c.number < number)
    return tx.execute(earlier, {"concurrency_key": concurrency_key}).scalar_one()


def pass_on(tx: Tx, concurrency_key: str, now: datetime) -> None:
    """After a run has ended, pass its concurrency key to the oldest queued run."""
    if (first := tx.scalar(_FIRST, {"concurrency_key": concurrency_key})) and holder(
        tx, concurrency_key
    ) is None:
        its_turn = {"behind": False, "wake_at": now, "held_back": None}
        tx.execute(runs.update().where(runs.c.number == first).values(its_turn))

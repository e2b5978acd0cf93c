"""The messages that a conversation has scheduled for itself, as rows of the engine's schedules."""

import sqlalchemy as sa

from outlast.core import key_prefixes
from outlast.core.errors import OutlastError
from outlast.core.schedules import Schedule
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.engine.store.schedules import row_for
from outlast.engine.tables import schedules

MAX_FOLLOW_UPS = 100


def prefix_of(agent: str, area: str) -> str:
    """Return the prefix of the names of a conversation's schedules."""
    return f"{agent}:{area}:"


def every(tx: Tx, prefix: str) -> list[Schedule]:
    rows = schedules.select().where(_begins(prefix)).order_by(schedules.c.next_at)
    return [Schedule.model_validate(row) for row in tx.execute(rows).mappings()]


def put(tx: Tx, schedule: Schedule, prefix: str) -> None:
    """Add a schedule, replacing any with the same name.

    A repeating schedule still waits for the last run of the schedule that it replaces.
    """
    lock(tx, [prefix])
    known = {each.name: each for each in every(tx, prefix)}
    if len(known.keys() - {schedule.name}) >= MAX_FOLLOW_UPS:
        raise OutlastError("schedule_invalid", f"A session may have {MAX_FOLLOW_UPS} follow-ups.")
    repeats = schedule.follow_up and schedule.follow_up.every and schedule.name in known
    last = {"last_run_id": known[schedule.name].last_run_id} if repeats else {}
    withdraw(tx, schedule.name)
    tx.execute(schedules.insert(), row_for(schedule) | last)


def withdraw(tx: Tx, name: str) -> bool:
    return tx.execute(schedules.delete().where(schedules.c.name == name)).rowcount > 0


def erase(tx: Tx, agent: str, session_id: str) -> None:
    tx.execute(
        schedules.delete().where(_begins(prefix_of(agent, key_prefixes.of_session(session_id))))
    )


def _begins(prefix: str) -> sa.ColumnElement[bool]:
    return sa.func.substr(schedules.c.name, 1, len(prefix)) == prefix

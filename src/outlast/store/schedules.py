"""The table of schedules. A tick and its run are one transaction, so each tick is one run."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.schedules import Schedule, next_tick
from outlast.store import audit, runs
from outlast.store.database import Tx, insert
from outlast.store.runs import NewRun
from outlast.store.tables import schedules


def every(tx: Tx, due_by: datetime | None = None) -> list[Schedule]:
    rows = schedules.select().order_by(schedules.c.name)
    if due_by:
        rows = rows.where(schedules.c.next_at <= due_by, ~schedules.c.paused)
    return [Schedule.model_validate(row) for row in tx.execute(rows).mappings()]


def find(tx: Tx, name: str) -> Schedule | None:
    row = tx.execute(schedules.select().where(schedules.c.name == name)).mappings().first()
    return None if row is None else Schedule.model_validate(row)


def put(tx: Tx, schedule: Schedule) -> Schedule:
    """Add or replace a schedule. If its times are unchanged, a missed tick stays due."""
    changes = schedule.model_dump(include={"workflow", "input", "cron", "timezone", "next_at"})
    earlier = find(tx, schedule.name)
    if earlier and (earlier.cron, earlier.timezone) == (schedule.cron, schedule.timezone):
        del changes["next_at"]
    row = insert(tx, schedules).values(schedule.model_dump())
    tx.execute(row.on_conflict_do_update(index_elements=["name"], set_=changes))
    return find(tx, schedule.name) or schedule


def get(tx: Tx, name: str) -> Schedule:
    if schedule := find(tx, name) or find(tx, f"cron:{name}"):
        return schedule
    raise OutlastError("schedule_not_found", f"There is no schedule {name[:200]!r}.")


def dynamic(tx: Tx) -> Sequence[sa.Row[str, str, Json]]:
    """Only these columns, because `outlast check` reads a database that has yet to be migrated."""
    shown = sa.select(schedules.c.name, schedules.c.workflow, schedules.c.input)
    return tx.execute(shown.where(~schedules.c.declared).order_by(schedules.c.name)).all()


def set_paused(tx: Tx, name: str, paused: bool, now: datetime) -> Schedule:
    """The ticks that fall in a pause are skipped."""
    if (schedule := get(tx, name)).paused != paused:
        this = schedules.update().where(schedules.c.name == schedule.name)
        tx.execute(
            this.values(paused=paused, next_at=next_tick(schedule.cron, schedule.timezone, now))
        )
        audit.record(tx, "schedule.paused" if paused else "schedule.resumed", schedule.name)
    return get(tx, name)


def remove(tx: Tx, name: str) -> Schedule:
    schedule = get(tx, name)
    if schedule.declared:
        problem = f"The schedule {name!r} is declared in code. Remove cron= from its @workflow."
        raise OutlastError("request_invalid", problem)
    tx.execute(schedules.delete().where(schedules.c.name == name))
    return schedule


def reconcile(tx: Tx, declared: Sequence[Schedule]) -> None:
    """Make the declared schedules these, and leave the dynamic ones alone."""
    gone = schedules.c.declared & schedules.c.name.not_in([s.name for s in declared])
    tx.execute(schedules.delete().where(gone))
    for schedule in declared:
        put(tx, schedule)


def fire(tx: Tx, schedule: Schedule, tick: datetime, new: NewRun, now: datetime) -> None:
    """Start a tick's run, unless another worker has taken the tick."""
    this = schedules.update().where(schedules.c.name == schedule.name)
    moved = {"last_at": tick, "next_at": next_tick(schedule.cron, schedule.timezone, now)}
    if tx.execute(this.where(schedules.c.next_at == schedule.next_at).values(moved)).rowcount:
        try:
            tx.execute(this.values(last_run_id=runs.admit(tx, new, now).id, last_error=None))
        except OutlastError as refusal:
            tx.execute(this.values(last_run_id=None, last_error=refusal.message))

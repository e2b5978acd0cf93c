"""Queries on schedules. A tick is stored in one transaction with its run, so it fires once."""

import dataclasses
from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from outlast.core.callers import partition_of
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.schedules import Schedule
from outlast.db import audit, partitions, rows
from outlast.db.rows import first
from outlast.db.transaction import Tx
from outlast.engine.store import admission, concurrency, runs
from outlast.engine.store.admission import NewRun
from outlast.engine.tables import schedules

_EVERY = schedules.select().order_by(schedules.c.name)
_DUE = _EVERY.where(schedules.c.next_at <= sa.bindparam("now"), ~schedules.c.paused)


def every(tx: Tx, due_by: datetime | None = None) -> list[Schedule]:
    found = tx.execute(_DUE, {"now": due_by}) if due_by else tx.execute(_EVERY)
    return [Schedule.model_validate(row) for row in found.mappings()]


def find(tx: Tx, name: str) -> Schedule | None:
    return first(tx, Schedule, schedules.select().where(schedules.c.name == name))


def put(tx: Tx, schedule: Schedule) -> Schedule:
    """Add or replace a schedule. If its times are unchanged, a missed tick stays due."""
    changes = {"workflow", "input", "exact_input", "cron", "timezone", "next_at"}
    earlier = find(tx, schedule.name)
    if earlier and (earlier.cron, earlier.timezone) == (schedule.cron, schedule.timezone):
        changes.remove("next_at")
    changes |= {"caller", "user_id"}
    row = row_for(schedule)
    rows.put(tx, schedules, row, keep=[name for name in row if name not in changes])
    if not (schedule.declared or schedule.follow_up or audit.is_by_code(tx)):
        _record(tx, "schedule.set", schedule)
    return find(tx, schedule.name) or schedule


def row_for(schedule: Schedule) -> dict[str, Json]:
    whose = partitions.values(partition_of(schedule.caller, schedule.tenant))
    return schedule.model_dump() | {"exact_input": schedule.exact_input, **whose}


def _record(tx: Tx, action: str, schedule: Schedule) -> None:
    audit.record(tx, action, schedule.name, about=partition_of(schedule.caller, schedule.tenant))


def get(tx: Tx, name: str) -> Schedule:
    if schedule := find(tx, name) or find(tx, f"cron:{name}"):
        return schedule
    raise OutlastError("schedule_not_found", f"There is no schedule {name[:200]!r}.")


def dynamic(tx: Tx) -> Sequence[sa.Row[str, str, Json]]:
    """Return the name, workflow and input of each workflow schedule that is not declared in code.

    It reads only these columns, because `outlast check` may read a database before its migration.
    """
    shown = sa.select(schedules.c.name, schedules.c.workflow, schedules.c.input)
    return tx.execute(
        shown.where(~schedules.c.declared, schedules.c.workflow != "").order_by(schedules.c.name)
    ).all()


def set_paused(tx: Tx, name: str, paused: bool, now: datetime) -> Schedule:
    """Pause or resume a schedule. The ticks that fall within a pause are skipped."""
    if (schedule := get(tx, name)).paused != paused:
        this = schedules.update().where(schedules.c.name == schedule.name)
        tx.execute(this.values(paused=paused, next_at=schedule.tick_after(now) or schedule.next_at))
        _record(tx, "schedule.paused" if paused else "schedule.resumed", schedule)
    return get(tx, name)


def remove(tx: Tx, name: str) -> Schedule:
    schedule = get(tx, name)
    if schedule.declared:
        problem = f"The schedule {name!r} is declared in code. Remove cron= from its @workflow."
        raise OutlastError("request_invalid", problem)
    tx.execute(schedules.delete().where(schedules.c.name == name))
    if not audit.is_by_code(tx):
        _record(tx, "schedule.removed", schedule)
    return schedule


def reconcile(tx: Tx, declared: Sequence[Schedule]) -> None:
    """Replace the schedules that are declared in code. Other schedules do not change."""
    gone = schedules.c.declared & schedules.c.name.not_in([s.name for s in declared])
    tx.execute(schedules.delete().where(gone))
    for schedule in declared:
        put(tx, schedule)


def fire(tx: Tx, schedule: Schedule, tick: datetime, new: NewRun, now: datetime) -> None:
    """Start a tick's run, unless another worker has taken the tick."""
    this = schedules.update().where(schedules.c.name == schedule.name)
    following = schedule.tick_after(now)
    moved = {"last_at": tick, "next_at": following or tick}
    if not tx.execute(this.where(schedules.c.next_at == schedule.next_at).values(moved)).rowcount:
        return
    last = (
        runs.find(tx, schedule.last_run_id) if schedule.follow_up and schedule.last_run_id else None
    )
    outcome: dict[str, str | None] = {
        "last_error": "The message before it has not been handled yet."
    }
    if not last or last.finished:
        try:
            outcome = {"last_run_id": admission.admit(tx, new, now).id, "last_error": None}
        except OutlastError as refusal:
            outcome = {"last_run_id": None, "last_error": refusal.message}
    missed = schedule.having_missed(before=tick, also_that=outcome["last_error"] is not None)
    tx.execute(this.values(missed=missed, **outcome))
    if following is None:
        tx.execute(schedules.delete().where(schedules.c.name == schedule.name))


def note_error(tx: Tx, name: str, problem: str) -> None:
    tx.execute(schedules.update().where(schedules.c.name == name).values(last_error=problem))


def run_for(schedule: Schedule, run_id: str, concurrency_key: str | None) -> NewRun:
    (kind, name), sent = schedule.target, schedule.follow_up
    new = NewRun(
        id=run_id,
        kind=kind,
        name=name,
        input=schedule.input,
        request=run_id,
        caller=schedule.caller,
        tenant=schedule.tenant,
        concurrency_key=concurrency_key,
    )
    if sent is None:
        return dataclasses.replace(new, exact_input=schedule.exact_input)
    concurrency_key = concurrency.key_for(name, "concurrent", sent.session_id)
    return dataclasses.replace(
        new, session_id=sent.session_id, key_id=sent.key_id, concurrency_key=concurrency_key
    )

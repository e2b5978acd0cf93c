"""Starting the runs of the schedules that are due."""

import dataclasses
import logging
from collections.abc import Collection
from datetime import datetime

from outlast.core.errors import OutlastError
from outlast.core.ids import derived_id
from outlast.core.schedules import Schedule
from outlast.engine.context import EngineContext
from outlast.engine.store import schedules
from outlast.engine.store.concurrency import key_for


async def fire_schedules(context: EngineContext, foreign: Collection[str]) -> None:
    """Start one run for each schedule that is due, however many of its ticks were missed."""
    now = context.clock.now()
    for schedule in await context.database.read(schedules.every, due_by=now):
        if ":".join(schedule.target) in foreign:
            continue
        try:
            await _fire(context, schedule, now)
        except Exception as error:  # Such as a time zone that this machine lacks.
            if isinstance(error, OutlastError) and error.code.startswith("database_"):
                raise
            if (problem := f"It cannot be fired: {error}") != schedule.last_error:
                logging.getLogger("outlast").error("The schedule %r: %s", schedule.name, problem)
                await context.database.write(schedules.note_error, schedule.name, problem)


async def _fire(context: EngineContext, schedule: Schedule, now: datetime) -> None:
    tick = schedule.latest_tick(now)
    said = [schedule.input] if schedule.follow_up else []
    run_id = derived_id("run", "schedule", schedule.name, tick.isoformat(), *said)
    # A program that is missing or has changed blocks the run, where an operator sees it.
    program = context.programs.get(schedule.target)
    concurrency_key = key_for(program.name, program.concurrency, None) if program else None
    new = schedules.run_for(schedule, run_id, concurrency_key)
    new = dataclasses.replace(new, release=context.release)
    if program and program.policy.priority:
        new = dataclasses.replace(new, priority=program.policy.priority)
    await context.database.write(schedules.fire, schedule, tick, new, now)
    context.announce()

"""Starting the runs of the schedules that are due."""

from collections.abc import Collection

from outlast.core.ids import derived_id
from outlast.engine.context import EngineContext
from outlast.engine.store import schedules
from outlast.engine.store.concurrency import key_for


async def fire_schedules(context: EngineContext, foreign: Collection[str]) -> None:
    """Start one run for each schedule that is due, however many of its ticks were missed."""
    now = context.clock.now()
    for schedule in await context.database.read(schedules.every, due_by=now):
        if ":".join(schedule.target) in foreign:
            continue
        tick = schedule.latest_tick(now)
        said = [schedule.input] if schedule.follow_up else []
        run_id = derived_id("run", "schedule", schedule.name, tick.isoformat(), *said)
        # A program that is missing or has changed blocks the run, where an operator sees it.
        program = context.programs.get(schedule.target)
        concurrency_key = key_for(program.name, program.concurrency, None) if program else None
        new = schedules.run_for(schedule, run_id, concurrency_key)
        await context.database.write(schedules.fire, schedule, tick, new, now)

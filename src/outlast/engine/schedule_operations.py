"""`runtime.schedules`: starting workflows at the times of a cron expression."""

import builtins
from collections.abc import Iterable, Mapping
from typing import Any

from outlast.core.callers import Caller, Partition, own_id
from outlast.core.codec import Encoded
from outlast.core.errors import OutlastError
from outlast.core.ids import checked_label, new_id
from outlast.core.runs import Run
from outlast.core.schedules import Schedule, next_tick
from outlast.durable.workflows import Workflow
from outlast.engine.engine import Engine
from outlast.engine.store import schedules

DECLARED = "cron:"
"""The name prefix of schedules declared in code. Other schedules cannot use it."""


class Schedules:
    """Manages schedules, both those from `@workflow(cron=...)` and those added with `set`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._database = engine.context.database

    async def list(self) -> builtins.list[Schedule]:
        """Return all schedules, ordered by name."""
        return await self._database.read(schedules.every)

    async def set(
        self,
        name: str,
        *,
        workflow: str,
        cron: str,
        timezone: str = "UTC",
        input: Mapping[str, object] | None = None,
        caller: Caller | None = None,
        tenant: str | None = None,
    ) -> Schedule:
        """Add a schedule, or replace the schedule with the same name. Deploys do not change it.

        Args:
            name: The schedule's name. It cannot begin with `cron:`.
            workflow: The name of the workflow to start.
            cron: A cron expression, such as `"0 6 * * MON"`.
            timezone: The time zone of `cron`, such as `"Europe/Paris"`.
            input: The workflow's arguments, by name.
            caller: The person for whom the runs are started.
            tenant: The tenant for which runs with no caller are started. The schedule's name is
                the tenant's own, so it is stored with a suffix.
        """
        if checked_label("A schedule's name", name, "schedule_invalid").startswith(DECLARED):
            problem = f"Names that begin with {DECLARED!r} belong to @workflow(cron=)."
            raise OutlastError("schedule_invalid", problem)
        whose = {"caller": caller, "tenant": (tenant := caller.tenant if caller else tenant)}
        name = own_id(name, Partition.of(tenant))
        schedule = _schedule(self._engine, name, workflow, dict(input or {}), cron, timezone)
        return await self._database.write(schedules.put, schedule.model_copy(update=whose))

    async def pause(self, name: str) -> Schedule:
        """Stop a schedule from starting runs until it is resumed. A deploy leaves it paused."""
        now = self._engine.context.clock.now()
        return await self._database.write(schedules.set_paused, name, True, now)

    async def resume(self, name: str) -> Schedule:
        """Resume a paused schedule. The times that it missed while paused are skipped."""
        now = self._engine.context.clock.now()
        return await self._database.write(schedules.set_paused, name, False, now)

    async def run(self, name: str) -> Run:
        """Start a schedule's run now. Its scheduled times do not change."""
        schedule = await self._database.read(schedules.get, name)
        if schedule.follow_up:
            return await self._engine.admit(schedules.run_for(schedule, new_id("run"), None))
        input = Encoded(schedule.input, schedule.exact_input)
        return await self._engine.start(
            "workflow",
            schedule.workflow,
            input,
            id=None,
            caller=schedule.caller,
            tenant=schedule.tenant,
        )

    async def remove(self, name: str) -> Schedule:
        """Delete a schedule, and return it. A schedule declared in code cannot be removed here."""
        return await self._database.write(schedules.remove, name)


async def declare(engine: Engine, workflows: Iterable[Workflow[..., Any]]) -> None:
    """Make the stored declared schedules match the `cron` options in the code."""
    declared = [
        _schedule(engine, DECLARED + flow.name, flow.name, {}, flow.cron, flow.timezone)
        for flow in workflows
        if flow.cron
    ]
    await engine.context.database.write(schedules.reconcile, declared)


def _schedule(
    engine: Engine, name: str, workflow: str, input: object, cron: str, timezone: str
) -> Schedule:
    stored = engine.find("workflow", workflow).validate(input)
    return Schedule(
        name=name,
        workflow=workflow,
        input=stored.json,
        exact_input=stored.exact,
        cron=cron,
        timezone=timezone,
        declared=name.startswith(DECLARED),
        next_at=next_tick(cron, timezone, engine.context.clock.now()),
    )

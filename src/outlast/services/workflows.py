"""`ambient.workflows`: starting and scheduling workflows by name."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

from outlast.client.api import AsyncApi
from outlast.core.callers import Partition, own_id
from outlast.core.codec import Codec, Json
from outlast.core.errors import OutlastError
from outlast.core.events import ChildStarted
from outlast.core.fingerprints import fingerprint
from outlast.core.ids import checked_run_id
from outlast.core.results import Result
from outlast.core.runs import Priority, Run
from outlast.core.schedules import Schedule
from outlast.core.secrets import refuse_revealed
from outlast.durable.children import RunHandle, through_runner
from outlast.durable.instance import current_workflow
from outlast.durable.policy import checked_priority
from outlast.engine.schedule_operations import Schedules
from outlast.services.platform import Platform
from outlast.services.service import Service, as_result

T = TypeVar("T")

Input = Mapping[str, object] | None
_INPUT = Codec[Json](Json, "A workflow's input")


class Workflows(Service):
    """Starts and schedules workflows by name. Workflow code may use this service too."""

    capability = "queues.jobs"

    async def start(
        self,
        name: str,
        input: Input = None,
        *,
        id: str | None = None,
        priority: Priority | None = None,
    ) -> Result[str]:
        """Start a workflow, and return its run's id. Inside a run, this starts a child run.

        Args:
            input: The workflow's arguments, by name.
            id: An id for the run. Repeating the call with the same id starts no second run.
            priority: `"high"`, `"normal"` or `"low"`, in place of the workflow's own.
        """
        start = self._start(name, input, id, checked_priority(priority))
        return await as_result("Workflows.start", start, is_write=True)

    async def start_and_wait(
        self, name: str, input: Input = None, *, id: str | None = None
    ) -> Result[Any]:
        """Start a workflow, wait until it ends, and return its output as JSON.

        If workflow code calls this, its run is suspended while it waits.

        Args:
            input: The workflow's arguments, by name.
            id: An id for the run. Repeating the call with the same id starts no second run.
        """

        async def start_and_wait() -> Json:
            run_id = await self._start(name, input, id)
            if current_workflow():
                return await RunHandle(run_id, name, lambda output: output.json).result()
            return await output_of(self._platform, run_id)

        return await as_result("Workflows.start_and_wait", start_and_wait(), is_write=True)

    async def schedule(
        self, name: str, input: Input, cron: str, *, timezone: str = "UTC", id: str | None = None
    ) -> Result[Schedule]:
        """Start a workflow on a cron schedule. Replaces the schedule with the same id.

        Args:
            name: The workflow's name.
            input: The workflow's arguments, by name.
            cron: A cron expression, such as `0 9 * * 1` for Mondays at 9:00.
            timezone: The time zone of `cron`, such as `Europe/Paris`.
            id: The schedule's name. By default it is derived from the other arguments, so repeating
                the call does not add a second schedule.
        """

        async def schedule() -> Json:
            new = {"workflow": name, "input": _encoded(input), "cron": cron, "timezone": timezone}
            caller, tenant = self._scope.caller, self._scope.tenant
            label = id or own_id(f"{name}-{fingerprint(new)}", caller.partition if caller else None)
            refuse_revealed(label, "A schedule's id")
            if engine := self._platform.engine:
                return await Schedules(engine).set(
                    label,
                    workflow=name,
                    input=input,
                    cron=cron,
                    timezone=timezone,
                    caller=caller,
                    tenant=tenant,
                )
            return await self._platform.remote.call(
                "PUT", _schedule_path(label), body=new, params=self._whose
            )

        asked = {"name": name, "input": input, "cron": cron, "timezone": timezone, "id": id}
        return await as_result(
            "Workflows.schedule", self._do("schedule", asked, schedule, Schedule), is_write=True
        )

    async def unschedule(self, id: str) -> Result[bool]:
        """Remove the schedule with this name, and return whether it existed."""

        async def unschedule() -> bool:
            engine, remote = self._platform.engine, self._platform.remote
            suffix = own_id("", Partition.of(self._scope.tenant))
            name = id.removesuffix(suffix) + suffix  # `list_schedules` gives the stored name.
            try:
                await (
                    Schedules(engine).remove(name)
                    if engine
                    else remote.call("DELETE", _schedule_path(name))
                )
            except OutlastError as error:
                if error.code != "schedule_not_found":
                    raise
                return False
            return True

        work = self._do("unschedule", {"id": id}, unschedule, bool)
        return await as_result("Workflows.unschedule", work, is_write=True)

    async def list_schedules(self) -> Result[list[Schedule]]:
        """List the workspace's schedules. A tenant's run gets those of its tenant."""

        async def every() -> Json:
            if engine := self._platform.engine:
                found = await Schedules(engine).list()
            else:
                page = await self._platform.remote.call("GET", "/api/schedules")
                found = [*map(Schedule.model_validate, page["data"])]
            return [each for each in found if self._scope.tenant in (None, each.tenant)]

        work = self._do("list_schedules", {}, every, list[Schedule])
        return await as_result("Workflows.list_schedules", work)

    async def _start(
        self, name: str, input: Input, id: str | None, priority: Priority | None = None
    ) -> str:
        chosen, arguments = {} if id is None else {"id": checked_run_id(id)}, _encoded(input)
        input = copy.deepcopy(input)

        async def start() -> Json:
            if engine := self._platform.engine:
                caller, tenant = self._scope.caller, self._scope.tenant
                run = await engine.start(
                    "workflow",
                    name,
                    dict(input or {}),
                    id=id,
                    caller=caller,
                    tenant=tenant,
                    priority=priority,
                )
                return run.id
            path = f"/api/workflows/{quote(name, safe='')}/start"
            remote, query = self._platform.remote, chosen | self._whose | {"priority": priority}
            return (await remote.call("POST", path, body=arguments, params=query))["run_id"]

        run_id = await self._do(f"start {name}", {"input": input or {}, **chosen}, start, str)
        if instance := current_workflow():
            instance.emit(ChildStarted(run_id=run_id, kind="workflow", name=name))
        return run_id

    @property
    def _whose(self) -> dict[str, Json]:
        partition = self._scope.partition
        return {"tenant": partition.tenant, "user": partition.user} if partition else {}

    async def _do(
        self,
        name: str,
        asked: Mapping[str, object],
        work: Callable[[], Awaitable[Json]],
        hint: type[T],
    ) -> T:
        codec = Codec[T](hint, f"The result of {name}")

        async def perform() -> Json:
            await self._enter(name)
            return codec.encode(await work())

        return codec.decode(await through_runner(name, asked, perform))


async def output_of(platform: Platform, run_id: str) -> Json:
    """Wait for a run's output, outside workflow code."""
    engine = platform.engine
    return (await (engine.join(run_id) if engine else _poll(platform.remote, run_id))).result()


def _encoded(input: Input) -> Json:
    encoded = _INPUT.show({} if input is None else input)
    # Workflow code skips this check, because the set of revealed secrets differs between replays.
    if current_workflow() is None:
        refuse_revealed(encoded, "A workflow's input")
    return encoded


def _schedule_path(name: str) -> str:
    return f"/api/schedules/{quote(name, safe='')}"


async def _poll(remote: AsyncApi, run_id: str) -> Run:
    delay = 0.02
    while not (run := Run(**await remote.call("GET", f"/api/runs/{run_id}"))).finished:  # noqa: ASYNC110
        await asyncio.sleep(delay := min(delay * 1.5, 2))
    return run

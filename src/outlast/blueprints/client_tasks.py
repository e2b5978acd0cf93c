"""The agent steps that runs leave to an outside client: claiming a step, and working on it."""

import asyncio
import contextlib
from secrets import token_urlsafe
from typing import TypeGuard

from outlast.blueprints.client_step import REPLY, TASK, TaskRequest, token_of
from outlast.core.codec import Json
from outlast.core.errors import OutlastError, error_in
from outlast.core.events import StateChanged
from outlast.core.ids import new_id
from outlast.engine import wait_resolver
from outlast.engine.engine import Engine
from outlast.engine.store import runs, stop_conditions

PATIENCE = 300


class Tasks:
    """Sends a client's requests to a run, and waits for the run's replies."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def claim(self, run_id: str, by: str) -> Json:
        """Claim the run's task. The result has the task, and the `claim` for later requests."""
        return await self._ask(run_id, by, action="claim", claim=token_urlsafe(16))

    async def call(
        self, run_id: str, by: str, claim: str, call_id: str, tool: str, arguments: Json
    ) -> Json:
        return await self._ask(
            run_id, by, action="call", claim=claim, call_id=call_id, tool=tool, value=arguments
        )

    async def submit(self, run_id: str, by: str, claim: str, output: Json) -> Json:
        return await self._ask(run_id, by, action="submit", claim=claim, value=output)

    async def _ask(self, run_id: str, by: str, **asked: Json) -> Json:
        task, seq = None, 0
        async for event in self._engine.follow(run_id, 0, stop_conditions.exists):
            seq, task = event.seq, event.value if _is(event, TASK) else task
        if task is not None:
            request = TaskRequest(id=new_id("request"), task=task, **asked)
            context = self._engine.context
            tenant = (await context.database.read(runs.get, run_id)).tenant
            await wait_resolver.resume_hook(context, token_of(run_id), request, by, tenant=tenant)
            if reply := await self._reply(run_id, seq, request.id):
                if "error" in reply:
                    raise error_in(reply)
                return reply["result"]
        raise OutlastError("task_not_found", f"The run {run_id} has no open task.")

    async def _reply(self, run_id: str, after: int, id: str) -> Json:
        events = self._engine.follow(run_id, after, stop_conditions.stopped)
        try:
            async with asyncio.timeout(PATIENCE), contextlib.aclosing(events):
                async for event in events:
                    if _is(event, REPLY) and event.value["id"] == id:
                        return event.value
                    if _is(event, TASK):
                        break
        except TimeoutError:
            problem = "The run has not replied yet. Send the same request again."
            raise OutlastError("not_ready", problem) from None
        return None


def _is(event: object, key: str) -> TypeGuard[StateChanged]:
    return isinstance(event, StateChanged) and event.key == key

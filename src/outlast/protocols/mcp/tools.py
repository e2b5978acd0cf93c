"""The MCP tools that a caller is offered. Each is also an operation of the operator API."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from outlast.blueprints.client_step import TOPIC
from outlast.blueprints.storage import StorageReader
from outlast.chat.admission import ChatRequest
from outlast.core.callers import Credential
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.messages import MessageInput
from outlast.core.runs import FOR_PEOPLE
from outlast.core.signatures import Signature
from outlast.runtime.runtime import Runtime

PATIENCE = 45
"""How many seconds a tool call waits for its run. Many clients time out after a minute."""


@dataclass(frozen=True)
class Offered:
    """One MCP tool: its description, its input schema and the function that it calls."""

    description: str
    schema: Json
    call: Callable[[Json], Awaitable[Json]]
    is_read: bool = False

    @classmethod
    def of(cls, method: Callable[..., Any], description: str = "") -> "Offered":
        signature, name = Signature(method, "tool"), method.__name__
        about = f"{description} {inspect.getdoc(method)}".strip()

        async def call(arguments: Json) -> Json:
            return await signature.call(signature.validate(arguments))

        return cls(about, signature.schema(), call, name.startswith(("get_", "list_")))


class Offer:
    """The MCP tools that one caller may use. Models read the docstrings of the tool methods."""

    def __init__(self, runtime: Runtime, caller: Credential) -> None:
        self._runtime, self._caller, self._tasks = runtime, caller, runtime.tasks
        self._may_answer = caller.may_approve and caller.key_id is not None

    async def call(self, name: str, arguments: Json) -> Json:
        if (tool := self.tools().get(name)) is None:
            raise OutlastError("not_found", f"There is no tool {name!r:.200}.")
        return await tool.call(arguments)

    def tools(self) -> dict[str, Offered]:
        workspace, tools = self._runtime.workspace, {}
        for name in workspace.agents_for(self._caller):
            tools[f"agent_{name}"] = Offered.of(
                self._agent(name), workspace.agents[name].description
            )
        for name in self._workflows:
            flow, start = workspace.workflows[name], functools.partial(self._start, name)
            tools[f"workflow_{name}"] = Offered(flow.description, flow.signature.schema(), start)
        fixed: list[Callable[..., Any]] = [self.get_run, self.cancel_run]
        if self._workflows:
            fixed += [self.list_artifacts, self.list_records]
            fixed += [self.list_tasks, self.claim_task, self.call_task_tool, self.submit_task]
        if self._may_answer:
            fixed.append(self.answer_wait)
        return tools | {method.__name__: Offered.of(method) for method in fixed}

    async def get_run(self, run_id: str) -> Json:
        """A run's status and output, or what it waits for. It waits a while for a busy run."""
        await self._runtime.authenticator.require_own(self._caller, run_id)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._runtime.runs.settle(run_id), PATIENCE)
        run = await self._runtime.runs.get(run_id)
        error = run.error and (run.error if self._caller.is_operator else run.error.for_client)
        pending = await self._runtime.waits.list(run_id=run_id, status="pending")
        shown = {"id", "run_id", "kind", "title", "topic", "payload", "editable", "expires_at"}
        return {
            "run_id": run.id,
            "status": run.status,
            "output": run.output,
            "error": error and {"code": error.code, "message": error.message},
            "waiting_for": [
                self._caller.view_of(w).model_dump(include=shown)
                for w in pending.data
                if w.kind != "child"
            ],
        }

    async def cancel_run(self, run_id: str) -> Json:
        """Stop a run and its children."""
        await self._runtime.authenticator.require_own(self._caller, run_id)
        if (await self._runtime.runs.get(run_id)).parent_id and not (
            self._caller.is_operator and self._may_answer
        ):
            raise OutlastError("forbidden", "This key may cancel only a whole run, not a child.")
        await self._runtime.runs.cancel(run_id)
        return await self.get_run(run_id)

    async def answer_wait(self, wait_id: str, answer: dict[str, Any]) -> Json:
        """For a person: {"approved": bool}, {"confirmed": bool} or {"answers": {id: text}}."""
        wait = await self._runtime.waits.get(wait_id)
        await self._runtime.authenticator.require_own(self._caller, wait.run_id)
        if wait.kind not in FOR_PEOPLE:
            raise OutlastError("answer_invalid", f"The wait is a {wait.kind}, and not a person's.")
        self._caller.require_may_answer(wait)
        await self._runtime.waits.answer(wait_id, answer, by=self._caller.name)
        return await self.get_run(wait.run_id)

    async def list_artifacts(
        self, blueprint: str, stage: str | None = None, cursor: str | None = None
    ) -> Json:
        """The current artifact of each stage of a blueprint."""
        return await self._storage(blueprint).list_artifacts(stage=stage, cursor=cursor)

    async def list_records(
        self,
        blueprint: str,
        stage: str | None = None,
        kind: str | None = None,
        run_id: str | None = None,
        cursor: str | None = None,
    ) -> Json:
        """A blueprint's records, the newest first."""
        return await self._storage(blueprint).list_records(
            stage=stage, kind=kind, run_id=run_id, cursor=cursor
        )

    async def list_tasks(self) -> Json:
        """The agent steps that runs have left to a client, with execution="client"."""
        tasks = []
        for wait in (
            await self._runtime.waits.list(status="pending", kinds=["hook"], topic=TOPIC, limit=200)
        ).data:
            with contextlib.suppress(OutlastError):
                await self._runtime.authenticator.require_own(self._caller, wait.run_id)
                tasks.append({"run_id": wait.run_id, **wait.payload})
        return {"tasks": tasks}

    async def claim_task(self, run_id: str) -> Json:
        """Take a run's task: its instructions, tools and output schema. Idle, the claim expires."""
        await self._runtime.authenticator.require_own(self._caller, run_id)
        return await self._tasks.claim(run_id, self._caller.name)

    async def call_task_tool(
        self, run_id: str, claim: str, call_id: str, tool: str, arguments: dict[str, Any]
    ) -> Json:
        """Call one of a claimed task's tools. The same call_id gives the same receipt."""
        await self._runtime.authenticator.require_own(self._caller, run_id)
        return await self._tasks.call(run_id, self._caller.name, claim, call_id, tool, arguments)

    async def submit_task(self, run_id: str, claim: str, output: dict[str, Any]) -> Json:
        """End a claimed task with an output that fits its schema, and follow the run on."""
        await self._runtime.authenticator.require_own(self._caller, run_id)
        await self._tasks.submit(run_id, self._caller.name, claim, output)
        return await self.get_run(run_id)

    @property
    def _workflows(self) -> list[str]:
        """The workflows that the caller may start. A chat key may start only those it lists."""
        listed = self._runtime.workspace.listed("workflow")
        return [name for name in listed if self._caller.is_operator or name in self._caller.agents]

    def _storage(self, blueprint: str) -> StorageReader:
        if blueprint not in self._workflows:
            raise OutlastError("workflow_not_found", f"There is no blueprint {blueprint!r:.200}.")
        return self._runtime.storage_of(blueprint)

    def _agent(self, name: str) -> Callable[..., Awaitable[Json]]:
        async def send(message: str, session: str | None = None) -> Json:
            """Send this agent a message. Those with the same session are one conversation."""
            request = ChatRequest(
                agent=name,
                messages=[MessageInput(text=message).message],
                caller=self._caller,
                session=session and self._caller.prefix + session,
                may_answer=self._may_answer,
            )
            return await self.get_run((await self._runtime.chat.send(request)).run.id)

        return send

    async def _start(self, name: str, input: Json) -> Json:
        engine = self._runtime.engine
        run = await engine.start("workflow", name, input, id=None, key_id=self._caller.key_id)
        return await self.get_run(run.id)

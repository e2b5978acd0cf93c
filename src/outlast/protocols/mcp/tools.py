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
from outlast.core.codec import Json
from outlast.core.credentials import Credential
from outlast.core.errors import OutlastError
from outlast.core.messages import MessageInput
from outlast.core.runs import FOR_PEOPLE, Run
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

    def __init__(self, runtime: Runtime, credential: Credential) -> None:
        self._runtime, self._credential, self._tasks = runtime, credential, runtime.tasks
        self._may_answer = credential.may_approve and credential.key_id is not None

    async def call(self, name: str, arguments: Json) -> Json:
        if (tool := self.tools().get(name)) is None:
            raise OutlastError("not_found", f"There is no tool {name!r:.200}.")
        return await tool.call(arguments)

    def tools(self) -> dict[str, Offered]:
        workspace, tools = self._runtime.workspace, {}
        for name in workspace.agents_for(self._credential):
            tools[f"agent_{name}"] = Offered.of(
                self._agent(name), workspace.agents[name].description
            )
        for name in self._workflows:
            flow, start = workspace.workflows[name], functools.partial(self._start, name)
            tools[f"workflow_{name}"] = Offered(flow.description, flow.signature.schema(), start)
        fixed: list[Callable[..., Any]] = [self.get_run, self.cancel_run]
        if self._workflows and not self._credential.caller:  # These are of all people's runs.
            fixed += [self.list_artifacts, self.list_records]
        if self._workflows and self._credential.trust.raw_results:
            fixed += [self.list_tasks, self.claim_task, self.call_task_tool, self.submit_task]
        if self._may_answer:
            fixed.append(self.answer_wait)
        return tools | {method.__name__: Offered.of(method) for method in fixed}

    async def get_run(self, run_id: str) -> Json:
        """A run's status and output, or what it waits for. It waits a while for a busy run."""
        run_id = (await self._own(run_id)).id
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._runtime.runs.settle(run_id), PATIENCE)
        run = self._credential.view_of_run(await self._runtime.runs.get(run_id))
        error = run.error
        pending = await self._runtime.waits.list(run_id=run_id, status="pending")
        shown = {"id", "run_id", "kind", "title", "topic", "payload", "editable", "expires_at"}
        return {
            "run_id": run.id,
            "status": run.status,
            "output": run.output,
            "error": error and {"code": error.code, "message": error.message},
            "waiting_for": [
                self._credential.view_of(w).model_dump(include=shown)
                for w in pending.data
                if w.kind != "child"
            ],
        }

    async def cancel_run(self, run_id: str) -> Json:
        """Stop a run and its children."""
        self._credential.require_may_cancel(run := await self._own(run_id))
        if run.parent_id and not self._may_answer:
            raise OutlastError("forbidden", "This key may cancel only a whole run, not a child.")
        await self._runtime.runs.cancel(run.id)
        return await self.get_run(run.id)

    async def answer_wait(self, wait_id: str, answer: dict[str, Any]) -> Json:
        """For a person: {"approved": bool}, {"confirmed": bool} or {"answers": {id: text}}."""
        wait = await self._runtime.authenticator.own_wait(self._credential, wait_id)
        if wait.kind not in FOR_PEOPLE:
            raise OutlastError("answer_invalid", f"The wait is a {wait.kind}, and not a person's.")
        self._credential.require_may_answer(wait)
        answered = await self._runtime.waits.answer(wait_id, answer, by=self._credential)
        with contextlib.suppress(OutlastError):  # Their role may have let them into another's run.
            return await self.get_run(wait.run_id)
        return {"outcome": answered.outcome}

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
                await self._own(wait.run_id)
                tasks.append({"run_id": wait.run_id, **wait.payload})
        return {"tasks": tasks}

    async def claim_task(self, run_id: str) -> Json:
        """Take a run's task: its instructions, tools and output schema. Idle, the claim expires."""
        run_id = (await self._own(run_id)).id
        return await self._tasks.claim(run_id, self._credential.name)

    async def call_task_tool(
        self, run_id: str, claim: str, call_id: str, tool: str, arguments: dict[str, Any]
    ) -> Json:
        """Call one of a claimed task's tools. The same call_id gives the same receipt."""
        run_id = (await self._own(run_id)).id
        return await self._tasks.call(
            run_id, self._credential.name, claim, call_id, tool, arguments
        )

    async def submit_task(self, run_id: str, claim: str, output: dict[str, Any]) -> Json:
        """End a claimed task with an output that fits its schema, and follow the run on."""
        run_id = (await self._own(run_id)).id
        await self._tasks.submit(run_id, self._credential.name, claim, output)
        return await self.get_run(run_id)

    @property
    def _workflows(self) -> list[str]:
        """The workflows that the caller may start. A chat key may also list some as its agents."""
        workspace, credential = self._runtime.workspace, self._credential
        as_agents = () if credential.caller else credential.agents or ()
        also = [name for name in workspace.listed("workflow") if name in as_agents]
        return [*dict.fromkeys([*workspace.workflows_for(credential), *also])]

    async def _own(self, run_id: str) -> Run:
        return await self._runtime.authenticator.own_run(self._credential, run_id)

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
                credential=self._credential,
                session=session and self._credential.session_id(session),
                may_answer=self._may_answer,
            )
            return await self.get_run((await self._runtime.chat.send(request)).run.id)

        return send

    async def _start(self, name: str, input: Json) -> Json:
        engine, by = self._runtime.engine, self._credential
        run = await engine.start(
            "workflow", name, input, id=None, key_id=by.key_id, caller=by.caller
        )
        return await self.get_run(run.id)

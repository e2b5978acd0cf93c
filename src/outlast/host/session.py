"""`AgentSession`: an agent in a child process."""

import asyncio
from collections.abc import Mapping
from typing import Literal, Self

from outlast.core.errors import OutlastError, UsageError
from outlast.core.host_protocol import commands
from outlast.core.host_protocol.commands import PermissionMode
from outlast.core.host_protocol.events import QuestionRequest, System
from outlast.core.host_protocol.inventory import is_agent_event, parse_event
from outlast.host.child import Child, StrPath, absolute, options, spawn
from outlast.host.session_client import OnApproval, OnQuestion, SessionClient, log


class AgentSession(SessionClient):
    """A session with an agent that runs in a child process. Use it with `async with`.

    Leaving the block denies the requests that are still open. Callbacks may be sync or async.

    Args:
        agent: The agent's name. It is needed if the workspace has several agents.
        workspace: The folder with the agent's code. The default is `cwd`.
        cwd: The project folder, in which `project_tools()` work.
        cli_path: The `outlast` command. The default is the Outlast of this Python interpreter.
        env: Extra environment variables for the child process.
        resume: The id of a session to continue.
        fork: With `resume`, continue in a copy of that session.
        model: A model binding of the workspace, to use instead of the agent's model.
        permission_mode: Which project tools may run without approval.
        storage_backend: With `jsonl`, the session is also mirrored to a JSON Lines file.
        state_directory: A folder for a separate session database, instead of the workspace's.
        state_path: The file of such a database. Give this or `state_directory`, not both.
        on_approval: Takes a request, and returns a boolean or an `ApprovalDecision`. Without it,
            call `respond_approval`.
        on_question: Takes a request, and returns the answer, or None to decline. Without it,
            questions are declined.
        on_elicitation: Like `on_question`, for an MCP server's request for input.

    Example:
        ```python
        async with AgentSession(agent="coder", on_approval=lambda request: False) as session:
            await session.send("Explain this project.")
            print((await session.next_result()).result)
        ```
    """

    init: System
    """The child's first event, which names the agent, its model and its tools."""

    def __init__(
        self,
        *,
        agent: str | None = None,
        workspace: StrPath | None = None,
        cwd: StrPath | None = None,
        cli_path: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        resume: str | None = None,
        fork: bool = False,
        model: str | None = None,
        permission_mode: PermissionMode = "default",
        storage_backend: Literal["sqlite", "jsonl"] = "sqlite",
        state_directory: StrPath | None = None,
        state_path: StrPath | None = None,
        on_approval: OnApproval | None = None,
        on_question: OnQuestion | None = None,
        on_elicitation: OnQuestion | None = None,
    ) -> None:
        super().__init__(on_approval, on_question or _decline, on_elicitation or _decline)
        self._arguments = options(
            include_partial_messages=True,
            interactive_approvals=True,
            name=agent,
            workspace=absolute(workspace),
            resume=resume,
            fork_session=fork,
            model=model,
            permission_mode=permission_mode,
            store=storage_backend,
            state_dir=absolute(state_directory),
            state_path=absolute(state_path),
        )
        asks = {"CC_INTERACTIVE_QUESTIONS": "1" if on_question or on_elicitation else ""}
        self._cli_path, self._cwd, self._env = cli_path, cwd, {**asks, **(env or {})}
        self._child: Child | None = None

    async def __aenter__(self) -> Self:
        process = await spawn(self._cli_path, ["agent", *self._arguments], self._cwd, self._env)
        self._child, ready = Child(process), asyncio.get_running_loop().create_future()
        self._reading = asyncio.create_task(self._read(self._child, ready))
        try:
            self.init = await ready
        except BaseException:
            await self.__aexit__()
            raise
        self.session_id = self.init.session_id or ""
        return self

    async def __aexit__(self, *error: object) -> None:
        self._is_closing = True
        await self._running().close()
        await self._reading

    @property
    def pid(self) -> int:
        """The id of the child process."""
        return self._running().process.pid

    async def compact(self) -> None:
        """Queue a run that summarises the older history.

        A `compaction` event reports the result.
        """
        await self._command(commands.Control(type="compact"))

    async def _command(self, command: commands.Command) -> None:
        await self._running().write(command.model_dump(exclude_none=True))

    def _running(self) -> Child:
        if self._child is None:
            raise UsageError("Use the session inside `async with`.")
        return self._child

    async def _read(self, child: Child, ready: "asyncio.Future[System]") -> None:
        try:
            async for value in child.read():
                if not is_agent_event(value):
                    log.warning("A line is no event: %.200r", value)
                    continue
                if isinstance(event := parse_event(value), System) and not ready.done():
                    ready.set_result(event)
                self._receive(event)
        except OutlastError as error:
            self._end(error)
            if not ready.done():
                ready.set_exception(error)


def _decline(request: QuestionRequest) -> None:
    return None

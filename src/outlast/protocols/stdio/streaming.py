"""`outlast agent`: one session, as stream JSON."""

import asyncio
import itertools
from dataclasses import dataclass

from outlast.core.codec import Json, dumps
from outlast.core.errors import OutlastError
from outlast.core.feedback import Rating
from outlast.core.host_protocol import commands
from outlast.core.host_protocol import events as host_events
from outlast.core.host_protocol.commands import PermissionMode
from outlast.core.host_protocol.relay import Relay
from outlast.core.host_protocol.translation import failure, note
from outlast.core.ids import digest
from outlast.core.runs import Run
from outlast.editor.sessions import EditorSessions, HostedSession
from outlast.protocols.stdio.pipes import Pipes

VERSION = 1
FEATURES = ("event_seq", "tool_use_id", "trace_id")


@dataclass(frozen=True, kw_only=True)
class StreamOptions:
    """The permission mode, and whether the host takes text deltas, approvals and questions."""

    mode: PermissionMode
    deltas: bool
    approves: bool
    answers: bool


class Stream:
    """Serves one session: reads commands from stdin and writes events to stdout."""

    def __init__(
        self, sessions: EditorSessions, session: HostedSession, pipes: Pipes, options: StreamOptions
    ) -> None:
        self._sessions, self._session, self._pipes, self._options = (
            sessions,
            session,
            pipes,
            options,
        )
        self._relay = Relay(session, self._emit, approves=options.approves, answers=options.answers)
        self._runs: asyncio.Queue[Run | host_events.Result | None] = asyncio.Queue()
        self._seq = itertools.count(1)

    async def serve(self) -> None:
        unfinished = await self._session.resume(self._options.mode)
        agent = self._sessions.program.agent
        built_in = agent.built_in(agent, has_project=agent.has_tool(lambda tool: tool.access))
        self._system(
            "init",
            agent=agent.name,
            model=self._sessions.model,
            provider=self._sessions.provider,
            permission_mode=self._options.mode,
            tools=[*{**built_in, **agent.tools}],
            slash_commands=["compact"],
            resumed_messages=len(await self._session.messages()),
            resumed_runs=len(unfinished),
        )
        for run in unfinished:
            self._runs.put_nowait(run)
        async with asyncio.TaskGroup() as tasks:
            following = tasks.create_task(self._follow())
            await self._listen()
            self._session.leave()
            self._runs.put_nowait(None)
            await self._relay.abandon("stdin-closed")
        self._system("end", turns=following.result())

    async def _listen(self) -> None:
        async for value in self._pipes.read():
            try:
                if isinstance(value, OutlastError):
                    raise value
                await self._obey(commands.parse_command(value))
            except OutlastError as error:
                is_message = isinstance(value, dict) and value.get("type") == "user"
                # Results are matched to messages by their order.
                (self._runs.put_nowait if is_message else self._emit)(
                    failure(error.code, error.message)
                )

    async def _obey(self, command: commands.Command) -> None:
        session = self._session
        match command:
            case commands.Send(llm=None):
                self._runs.put_nowait(await session.send(command))
            case commands.Send():
                raise OutlastError(
                    "request_invalid", "A message cannot choose its model. Use --model."
                )
            case commands.Approve():
                await self._relay.decide(command)
            case commands.Answer():
                await self._relay.answer(command)
            case commands.Hello():
                self._greet(command)
            case commands.Plan():
                await self._plan(command.action)
            case commands.SlashCommand():
                await self._slash(command)
            case commands.Control(type="interrupt"):
                await session.interrupt()
            case commands.Control(type="compact"):
                self._runs.put_nowait(await session.compact())
            case commands.Feedback():
                await self._feedback(command)
            case commands.Control():
                self._emit(
                    note(f"{command.type}_ack", ok=False, error="Outlast has no use for it.")
                )

    async def _feedback(self, given: commands.Feedback) -> None:
        """`turn_id` is the id of one of the session's runs. By default, the latest is meant."""
        runs, agent = self._sessions.runtime.runs, self._sessions.program.name
        own = (await runs.list(name=agent, session_id=self._session.id, children=False)).data
        try:
            if (
                run := next((each for each in own if given.turn_id in (None, each.id)), None)
            ) is None:
                raise OutlastError("run_not_found", "This session has no such turn.")
            rating: Rating = "positive" if given.kind == "positive" else "negative"
            await runs.give_feedback(run.id, rating, given.comment, by="the editor's user")
            self._emit(note("feedback_ack", ok=True, kind=given.kind, turn_id=run.id))
        except OutlastError as error:
            self._emit(note("feedback_ack", ok=False, error=error.message))

    async def _follow(self) -> int:
        """Emit the events of each run in order, and return how many messages were handled."""
        turns = 0
        while run := await self._runs.get():
            if isinstance(run, host_events.Result):
                self._emit(run)
                continue
            result = await self._relay.follow(run.id)
            await self._session.mirror()
            run = await self._sessions.runtime.runs.get(run.id)
            if not run.finished and run.status != "blocked":
                break  # The run is suspended, and continues when the session is resumed.
            if not run.input.get("only_compact"):
                turns += 1
                self._conclude(run, result)
            elif run.output is not True:
                self._emit(
                    note(
                        "compaction",
                        stats={"compacted": False},
                        error=result.error or "There is too little to summarise.",
                    )
                )
        return turns

    def _conclude(self, run: Run, result: host_events.Result) -> None:
        if run.status == "completed" and (shape := self._sessions.program.agent.output):
            schema = f"sha256:{digest(dumps(shape.model_json_schema()))}"
            self._emit(
                host_events.StructuredResult(schema_digest=schema, valid=True, value=run.output)
            )
        self._emit(result)

    def _greet(self, hello: commands.Hello) -> None:
        shared = [name for name in FEATURES if hello.features is None or name in hello.features]
        self._system(
            "negotiated",
            ok=hello.min_protocol_version <= VERSION <= hello.protocol_version,
            protocol_version=VERSION,
            features=shared,
            downgraded=hello.protocol_version > VERSION,
        )

    async def _plan(self, action: str) -> None:
        """Approving a plan leaves plan mode. Any other action enters plan mode or stays in it."""
        usual = "default" if self._options.mode == "plan" else self._options.mode
        self._session.open(usual if action == "approve" else "plan")
        state = {"approve": "approved", "reject": "rejected"}.get(action, "analyzing")
        self._emit(note("plan_update", active=action != "approve", state=state))

    async def _slash(self, command: commands.SlashCommand) -> None:
        reply: Json = {"request_id": command.request_id, "command": command.command, "ok": True}
        if command.command.lstrip("/") == "compact":
            self._runs.put_nowait(await self._session.compact())
        else:
            reply |= {
                "ok": False,
                "error": {"code": "unknown_command", "message": "There is only /compact."},
            }
        self._emit(host_events.SlashCommandResult(**reply))

    def _system(self, subtype: str, **fields: Json) -> None:
        self._emit(host_events.System(subtype=subtype, **fields))

    def _emit(self, event: host_events.AgentEvent) -> None:
        if self._options.deltas or not isinstance(event, host_events.StreamEvent):
            given = {name: value for name, value in event.to_json().items() if value is not None}
            self._pipes.write({**given, "session_id": self._session.id, "seq": next(self._seq)})

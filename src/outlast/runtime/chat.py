"""Chat as every wire needs it: a request becomes one run, and its events become one reply."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from outlast.agents.notices import notice
from outlast.agents.reconcile import reconcile
from outlast.core.errors import OutlastError
from outlast.core.events import MessageAdded, Reasoning, Text, TurnRestarted, Usage
from outlast.core.ids import checked_label, derived_id, digest, new_id
from outlast.core.messages import Completion, Message, Tokens
from outlast.core.runs import Run
from outlast.engine.engine import Engine
from outlast.store import runs, standstill, waits
from outlast.store.database import Tx
from outlast.store.lanes import lane_for
from outlast.store.runs import NewRun

RETRY_WINDOW = timedelta(hours=1)


@dataclass(frozen=True, kw_only=True)
class ChatRequest:
    agent: str
    messages: Sequence[Message]
    system: str = ""
    session: str | None = None
    idempotency_key: str | None = None
    is_retry: bool = False
    """Whether the client says that it has sent this request before."""


@dataclass(frozen=True)
class Piece:
    text: str
    is_reasoning: bool = False


@dataclass(frozen=True)
class Ending:
    completion: Completion
    tokens: Tokens


class Chat:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._site = engine.site
        self._admitting = asyncio.Lock()
        """So that messages queue in the order in which they arrived."""

    async def send(self, request: ChatRequest) -> Run:
        """Start a run for a message, or find the one that a copy of the request started."""
        agent, session, key = request.agent, request.session, request.idempotency_key
        program = self._engine.find("agent", agent)
        if session is not None:
            checked_label("A session's name", session, "request_invalid")
        said = [message.model_dump(exclude_defaults=True) for message in request.messages]
        asked = digest(agent, session, request.system, said)
        run_id = new_id("run") if key is None else derived_id("run", "chat", key)

        def admit(tx: Tx, now: datetime) -> Run:
            earlier = runs.repeated(tx, run_id, asked)
            if earlier is None and request.is_retry and key is None:
                earlier = runs.latest_for(tx, asked, now - RETRY_WINDOW)
            if earlier:
                return earlier
            new = NewRun(
                id=run_id,
                kind="agent",
                name=agent,
                input=program.validate(
                    reconcile(tx, agent, session, request.messages, request.system)
                ),
                request=asked,
                session_id=session,
                lane=lane_for(agent, program.concurrency, session),
            )
            return runs.admit(tx, new, now)

        async with self._admitting:
            run = await self._site.database.write(admit, self._site.clock.now())
        self._site.nudge.set()
        return run

    async def reply(
        self, run_id: str, *, live: bool, hold: float = 0
    ) -> AsyncGenerator[Piece | Ending]:
        """What a client shows, up to the run's end or until it has waited `hold` for a person.

        A `live` reply comes token by token, and cannot survive a model call that starts again.
        """
        release_at = time.monotonic() + hold

        def over(tx: Tx, run_id: str, now: datetime) -> bool:
            patient = time.monotonic() < release_at
            return (standstill.stopped if patient else standstill.needs_person)(tx, run_id, now)

        writer, after = _Writer(run_id, live), 0
        while True:
            async with contextlib.aclosing(self._engine.follow(run_id, after, over)) as events:
                async for event in events:
                    after = event.seq
                    for piece in writer.read(event):
                        yield piece
            if pending := await self._site.database.read(waits.holding_up, run_id):
                yield writer.paragraph("notice", notice(run_id, pending))
                break
            run = await self._site.database.read(runs.get, run_id)
            if run.status == "blocked" or (run.finished and writer.ended):
                _require_success(run)
                break
        yield Ending(writer.completion, writer.tokens)


class _Writer:
    """Joins the text of a run's turns into one reply."""

    def __init__(self, run_id: str, live: bool) -> None:
        self.tokens = Tokens()
        self.completion: Completion = "complete"
        self.ended = False
        self._run_id = run_id
        self._live = live
        self._writing: str | None = None
        self._from_model = False

    def read(self, event: object) -> list[Piece]:
        self.ended = getattr(event, "type", None) == "run_ended"
        match event:
            case Text() if self._live:
                return [self.paragraph(event.message_id, event.delta)]
            case Reasoning() if self._live:
                return [Piece(event.delta, is_reasoning=True)]
            case TurnRestarted() if event.message_id == self._writing:
                raise OutlastError(
                    "turn_restarted",
                    f"The model's reply broke off and is being written again. The run "
                    f"{self._run_id} goes on, and /api/runs/{self._run_id} will have its answer.",
                )
            case Usage(cost=cost):
                self._from_model = True  # The messages before this one are the client's own.
                self.tokens += cost.tokens
            case MessageAdded(message=message) if self._from_model:
                self.completion = message.completion or "complete"
                if message.text and message.id != self._writing:
                    return [self.paragraph(message.id, message.text)]
        return []

    def paragraph(self, id: str, text: str) -> Piece:
        gap = "" if self._writing in (None, id) else "\n\n"
        self._writing = id
        return Piece(gap + text)


def _require_success(run: Run) -> None:
    """A chat client is told of the model's failures. The details of others are for operators."""
    if run.status == "failed" and run.error:
        told = run.error.message if run.error.code != "run_failed" else run.error.type
        raise OutlastError(run.error.code, f"The run {run.id} failed: {told}")
    run.result()

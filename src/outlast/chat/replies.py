"""A run's events as one reply, for a client that shows text and can call tools of its own."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from datetime import datetime

from outlast.agents.notices import notice, sole_question
from outlast.chat.admission import AcceptedRun
from outlast.core.credentials import Credential
from outlast.core.documents import Citation
from outlast.core.errors import OutlastError
from outlast.core.events import Event, MessageAdded, Reasoning, RunEnded, Text, TurnRestarted
from outlast.core.messages import Completion, Message, Tokens, ToolCall
from outlast.core.runs import Run, Wait
from outlast.db.transaction import Tx
from outlast.engine.engine import Engine
from outlast.engine.store import runs, stop_conditions
from outlast.engine.store.stop_conditions import Until
from outlast.models import usage


@dataclass(frozen=True)
class TextDelta:
    """A piece of a reply's text."""

    text: str
    is_reasoning: bool = False
    is_notice: bool = False


@dataclass(frozen=True)
class ReplyEnd:
    """The last part of a reply: why it ended, and the tokens that it used."""

    completion: Completion
    tokens: Tokens
    calls: Sequence[ToolCall] = ()
    """The calls to the client's own tools."""
    stop_sequence: str | None = None
    waits: Sequence[Wait] = ()
    """The waits that the reply's notice mentions."""
    citations: Sequence[Citation] = ()


ReplyParts = AsyncGenerator[TextDelta | ReplyEnd]


class RunFollower:
    """Reads the events of a run that its client needs. Each `until` continues after the last."""

    def __init__(self, engine: Engine, run: Run) -> None:
        self._engine, self._run_id = engine, run.id
        self._inputs = len(run.input["messages"])
        self._seq = 0
        self._may_have_events = run.started_at is not None
        self._ending: RunEnded | None = None

    async def until(self, condition: Until) -> AsyncGenerator[Event]:
        stored = self._engine.follow(self._run_id, self._seq, stop_conditions.exists)
        past = [event async for event in stored] if self._may_have_events else []
        self._may_have_events = True
        restarts = {e.message_id: e.seq for e in past if isinstance(e, TurnRestarted)}
        for event in past:
            # Skip the text of a turn that has restarted since. The client has not seen it yet.
            is_void = isinstance(event, Text | Reasoning) and event.seq < restarts.get(
                event.message_id, 0
            )
            if self._concerns(event) and not is_void:
                yield event
        async with contextlib.aclosing(
            self._engine.follow(self._run_id, self._seq, condition)
        ) as live:
            async for event in live:
                if self._concerns(event):
                    yield event

    @property
    def has_completed(self) -> bool:
        return self._ending is not None and self._ending.status == "completed"

    async def stopped(self) -> Run | None:
        """Return the run if it is blocked, or if it has ended and its last event has been read."""
        run = await self._engine.context.database.read(runs.get, self._run_id)
        return run if run.status == "blocked" or (run.finished and self._ending) else None

    def _concerns(self, event: Event) -> bool:
        self._seq, self._ending = event.seq, event if isinstance(event, RunEnded) else None
        if not isinstance(event, MessageAdded):
            return True
        self._inputs -= 1
        return self._inputs < 0 and not event.message.is_internal


FOR_EVER = math.inf
"""A `hold` that only a question ends, because the client must answer that itself."""


def is_over(tx: Tx, run_id: str, now: datetime, credential: Credential, hold: float) -> bool:
    """Whether a reply ends now, if there are `hold` seconds left."""
    if 0 < hold < FOR_EVER:
        return stop_conditions.stopped(tx, run_id, now)
    if not stop_conditions.held_long(tx, run_id, now):
        return False
    pending = (
        [*map(credential.view_of, stop_conditions.long_waits(tx, run_id, now))] if hold > 0 else []
    )
    return not pending or bool(sole_question(pending))


async def reply(
    engine: Engine, accepted: AcceptedRun, credential: Credential, *, live: bool, hold: float = 0
) -> ReplyParts:
    """Yield a run's reply until the run ends, or is in a long wait after `hold` seconds.

    A `live` reply comes token by token, and fails if a model call restarts after sending text.
    """
    run, context, release_at = accepted.run, engine.context, time.monotonic() + hold

    if 0 < hold < FOR_EVER:  # It has no effect if the reply has ended by then.
        asyncio.get_running_loop().call_later(hold + 0.01, context.watcher.notify, run.id)

    def over(tx: Tx, run_id: str, now: datetime) -> bool:
        return is_over(tx, run_id, now, credential, release_at - time.monotonic())

    follower, writer = RunFollower(engine, run), _Writer(run.id, live)
    last, shown = Message(role="assistant"), list[Wait]()
    ended: Run | None = None
    while True:
        async with contextlib.aclosing(follower.until(over)) as events:
            async for event in events:
                last = event.message if isinstance(event, MessageAdded) else last
                for piece in writer.read(event) if event.seq > accepted.after else ():
                    yield piece
        if follower.has_completed:
            break
        if ended := await follower.stopped():
            if not ended.error or ended.error.code != "model_reply_incomplete":
                require_success(ended)  # The finish reason reports an incomplete reply.
            break
        if pending := await context.database.read(
            stop_conditions.long_waits, run.id, context.clock.now()
        ):
            told = writer.paragraph(
                "notice", notice(run.id, shown := [*map(credential.view_of, pending)])
            )
            yield TextDelta(told.text, is_notice=True)
            last = Message(role="assistant")
            break
    if ended and ended.error and last.completion in (None, "complete", "tool_calls"):
        require_success(ended)  # The incomplete reply was another agent's, so this is an error.
    tokens = (await context.database.read_small(usage.of_family, run.id)).tokens
    yield ReplyEnd(
        last.completion or "complete",
        tokens,
        [c for c in last.tool_calls if c.for_client],
        waits=shown,
        citations=writer.citations,
    )


class _Writer:
    """Joins the text of a run's turns."""

    def __init__(self, run_id: str, live: bool) -> None:
        self._run_id = run_id
        self._live = live
        self.citations: list[Citation] = []
        self._writing: str | None = None
        self._thinking: str | None = None

    def read(self, event: Event) -> list[TextDelta]:
        match event:
            case Text() if self._live:
                return [self.paragraph(event.message_id, event.delta)]
            case Reasoning() if self._live:
                self._thinking = event.message_id
                return [TextDelta(event.delta, is_reasoning=True)]
            case TurnRestarted() if event.message_id == self._writing:
                raise restarted(self._run_id)
            case MessageAdded(message=message):
                pieces = []
                self.citations += message.citations
                if message.reasoning_content and message.id != self._thinking:
                    pieces.append(TextDelta(message.reasoning_content, is_reasoning=True))
                if message.text and message.id != self._writing:
                    pieces.append(self.paragraph(message.id, message.text))
                return pieces
        return []

    def paragraph(self, id: str, text: str) -> TextDelta:
        gap = "" if self._writing in (None, id) else "\n\n"
        self._writing = id
        return TextDelta(gap + text)


def restarted(run_id: str) -> OutlastError:
    return OutlastError(
        "turn_restarted",
        f"The model's reply broke off and is being written again. The run {run_id} goes on, and "
        f"/api/runs/{run_id} will have its answer.",
    )


def require_success(run: Run) -> None:
    if run.status == "failed" and run.error:
        raise OutlastError(
            run.error.code, f"The run {run.id} failed: {run.error.for_client.message}"
        )
    run.result()

"""Admitting a chat request from any protocol: it starts a run, or joins the run it belongs to."""

import asyncio
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from weakref import WeakValueDictionary

from outlast.agents.notices import named_question, sole_question
from outlast.agents.program import AgentProgram, agent_program
from outlast.agents.records import AgentInput, ChatOptions
from outlast.chat import answers, belief, reconcile
from outlast.chat.branches import Place
from outlast.core.codec import Json
from outlast.core.credentials import CODE, Credential
from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError
from outlast.core.events import StepStarted, Text, TurnRestarted
from outlast.core.ids import checked_label, derived_id, digest, new_id
from outlast.core.messages import Message
from outlast.core.runs import Priority, Run, Wait
from outlast.db import markers
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.engine.engine import Engine
from outlast.engine.store import concurrency, journal, runs, stop_conditions
from outlast.engine.store.admission import Backlog, NewRun, admit
from outlast.engine.store.stop_conditions import Until
from outlast.services.platform import Platform
from outlast.sessions import message_history
from outlast.sessions.exchanges import Exchange, SessionRuns
from outlast.sessions.files import Upload
from outlast.sessions.session import SessionData

RETRY_WINDOW = timedelta(hours=1)


@dataclass(frozen=True, kw_only=True)
class ChatRequest:
    """A chat request in a form that does not depend on its protocol."""

    agent: str
    messages: Sequence[Message]
    asks: ChatOptions = field(default_factory=ChatOptions)
    credential: Credential = CODE
    session: str | None = None
    """The session's id as it is stored, including the caller's prefix."""
    previous: str | None = None
    """The id of the run whose conversation this goes on with. The sender must own that run."""
    previous_after: int = 0
    """Where in that run the reply began which the sender has seen."""
    state: Mapping[str, Json] = field(default_factory=dict)
    """Changes to the shared state.

    Keys that are not in the agent's `editable_state` are ignored.
    """
    idempotency_key: str | None = None
    priority: Priority | None = None
    steer: bool = False
    """Whether the message should reach the session's current run, if there is one."""
    is_retry: bool = False
    """Whether the client says that it has sent this request before."""
    has_ids: bool = False
    """Whether the client keeps every message with its id. If so, no message need be new."""
    is_resume: bool = False
    may_answer: bool = True
    """Whether the request's message may be taken as the answer to a question."""
    sees_only_replies: bool = False
    """Whether the sender learns of a question only when a reply shows it."""

    def __post_init__(self) -> None:
        if self.steer and self.session is None:
            raise OutlastError("request_invalid", "To steer an agent, name its session.")
        if (self.asks.system or self.asks.answer_schema) and not self.credential.trust.system_text:
            raise OutlastError(
                "forbidden",
                "A person may add to the agent's instruction, with system text, context or a "
                "response format, only with allow_system_text in [auth].",
            )

    @property
    def digest(self) -> str:
        said = [part.model_dump(exclude_defaults=True) for part in (self.asks, *self.messages)]
        said += [{"previous": [self.previous, self.previous_after]}] if self.previous else []
        return digest(self.credential.namespace, self.agent, self.session, said, self.state)


@dataclass(frozen=True)
class AcceptedRun:
    """The run that handles a request, and the point in its events where the reply starts."""

    run: Run
    after: int = 0
    """The run's events up to this `seq` had happened before the request."""
    is_reattached: bool = False
    """Whether the request had no new message."""

    @property
    def marker(self) -> str:
        return f"reply delivered {self.run.id} {self.after}"


class ChatService:
    def __init__(self, engine: Engine, platform: Platform) -> None:
        self._engine, self._platform = engine, platform
        self._admitting = WeakValueDictionary[tuple[str, str], asyncio.Lock]()
        """A lock for each session, so that its messages queue in the order of their arrival."""

    def program(self, agent: str) -> AgentProgram:
        return agent_program(self._engine, agent)

    async def send(self, request: ChatRequest) -> AcceptedRun:
        admission = _Admission(
            self.program(request.agent), request, self._engine.context.options.backlog
        )
        files = [file for message in request.messages for file in message.files]
        in_order = self._admitting.setdefault((request.agent, admission.data.area), asyncio.Lock())
        uploading = admission.data.files.uploading(self._platform, files)
        try:
            async with uploading as upload, in_order:
                return await self._engine.worker.dispatcher.admit(
                    lambda tx, now: admission.receive(tx, upload, now), admission.run_id
                )
        except answers.Unseen as unseen:
            await self.note_shown([unseen.wait])
            raise

    async def note_delivered(self, accepted: AcceptedRun) -> None:
        context = self._engine.context
        await context.database.write(
            markers.put, accepted.marker, True, context.clock.now() + RETRY_WINDOW
        )

    async def note_shown(self, waits: Sequence[Wait]) -> None:
        """Record that the user saw the question in these waits, so that a message can answer it."""
        if sole_question(waits):
            await self._engine.context.database.write(answers.note_shown, waits[0])

    async def has_reply(self, run_id: str, is_over: Until) -> bool:
        return await self._platform.store.read(is_over, run_id, self._platform.clock.now())

    async def messages_of(self, run: Run) -> list[Message]:
        return await self._platform.store.read(message_history.of_run, run)

    async def exchanges_before_storing(self, agent: str, session: str) -> list[Exchange]:
        """Return the runs of a session that has no stored message yet."""
        handled = await self._platform.store.read(SessionRuns, agent, session)
        return handled.exchanges([], with_left_out=True)

    async def draft(self, run_id: str) -> Message | None:
        """The text of the model's current turn, as far as it has been written."""
        after = await self._platform.store.read(journal.before_last, run_id, "step_started")
        pieces: list[Text] = []
        async for event in self._engine.follow(run_id, after, stop_conditions.exists):
            if isinstance(event, Text):
                pieces.append(event)
            elif isinstance(event, StepStarted | TurnRestarted):
                pieces.clear()
        text = "".join(piece.delta for piece in pieces)
        return Message(role="assistant", id=pieces[0].message_id, content=text) if pieces else None


class _Admission:
    """Decides in one transaction whether a request is a repeat, an answer or a new run."""

    def __init__(
        self, program: AgentProgram, request: ChatRequest, backlog: Backlog | None
    ) -> None:
        self._backlog = backlog
        self._program, self._request, self._asked = program, request, request.digest
        self._sent = reconcile.tidied(request.messages)
        key, session = request.idempotency_key, request.session
        sender = request.credential.namespace
        self.run_id = new_id("run") if key is None else derived_id("run", "chat", sender, key)
        self._token = f"chat:{digest(self._asked, key)}"
        self._concurrency_key = None
        if session is not None:
            checked_label("A session's name", session, "request_invalid")
            self._concurrency_key = concurrency.session_key(request.agent, session)
        self.data = SessionData.of_run(request.agent, self.run_id, session)

    def receive(self, tx: Tx, upload: Upload, now: datetime) -> AcceptedRun:
        # Another server may have the same session or request.
        lock(tx, [self._concurrency_key or self._token, self.run_id])
        if earlier := self._repeated(tx, now):
            return earlier
        request, agent = self._request, self._request.agent
        believed = functools.partial(belief.believed, tx, self.data, request.credential.trust)
        if request.has_ids and request.session:
            again = not request.is_resume
            located = reconcile.by_id(tx, agent, request.session, self._sent, again=again)
            after, new = believed(self._sent, located)
            found = self._answer(tx, new, now) if new else self._reattach(tx)
        elif request.previous:
            previous, sent = runs.get(tx, request.previous), [*reconcile.plain(self._sent)]
            if (found := self._answer(tx, sent, now, previous)) is None:
                after, new = reconcile.after_run(tx, previous, sent, request.credential.trust)
        else:
            sent = reconcile.vouched(tx, agent, request.credential, self._sent)
            if (found := self._answer(tx, sent, now)) is None:
                after, new = believed(sent, reconcile.by_text(tx, agent, request.session, sent))
        accepted = found or self._start(tx, after, new, now)
        if not found:
            upload.keep(tx, [file for message in new for file in message.files])
        editable = self._program.agent.editable_state & request.state.keys()
        if edits := {key: request.state[key] for key in editable}:
            data = SessionData.of_run(agent, accepted.run.id, request.session)
            data.state.change(tx, lambda _: edits)
        return accepted

    def _repeated(self, tx: Tx, now: datetime) -> AcceptedRun | None:
        """Return the run that handled an earlier copy of this request, if there is such a run."""
        is_keyed, since = self._request.idempotency_key is not None, now - RETRY_WINDOW
        if not is_keyed and not self._request.is_retry:
            return None
        if is_keyed:
            run = runs.repeated(tx, self.run_id, self._asked)
        elif run := runs.latest_for(tx, self._asked, since):
            since = run.created_at
        wait = answers.given_with(tx, self._token)
        wait = wait if wait and (is_keyed or (wait.closed_at or now) >= since) else None
        earlier = _following(tx, wait) if wait else AcceptedRun(run) if run else None
        if earlier is None or is_keyed:
            return earlier
        # A client that received the reply does not retry, so its request is new. But an answer that
        # is sent again must not answer a later question, which its sender may not have seen.
        was_delivered = wait is None and markers.get(tx, earlier.marker)
        return None if was_delivered or self._is_followed(tx, earlier.run, wait) else earlier

    def _is_followed(self, tx: Tx, run: Run, answered: Wait | None) -> bool:
        """Whether the conversation has gone on since, so that this is a new message."""
        last = runs.last_with_key(tx, self._concurrency_key) if self._concurrency_key else run
        return last is None or last.id != run.id or answers.last_given(tx, run) != answered

    def _answer(
        self, tx: Tx, sent: Sequence[Message], now: datetime, previous: Run | None = None
    ) -> AcceptedRun | None:
        """Use the message as the answer to a run's question, if it is meant as that.

        Raises if the run is blocked, or waits for a person and this message does not answer it.
        """
        before = sent[-2] if len(sent) > 1 and not self._request.has_ids else None
        if before and named_question(before) and (wait := answers.given_after(tx, *sent[-2:])):
            repeated = _following(tx, wait)  # The client only wants the same reply again.
            if self._request.credential.owns(repeated.run):
                return repeated
        holder = concurrency.holder(tx, self._concurrency_key) if self._concurrency_key else None
        run = (
            runs.get(tx, holder) if holder else previous or (before and reconcile.named(tx, before))
        )
        if not isinstance(run, Run) or not sent:
            return None
        may_answer = self._request.may_answer and not sent[-1].is_structured
        if previous:  # A message after an earlier reply must not answer a later question.
            last = answers.last_given(tx, run)
            seen = previous.id, self._request.previous_after
            is_meant = may_answer and seen == (run.id, last.answer.get("seq", 0) if last else 0)
        else:
            is_meant = may_answer and answers.is_meant_for(tx, run, sent)
        if is_meant and self._request.sees_only_replies and not (before and named_question(before)):
            answers.require_seen(tx, run, self._request.credential)
        if is_meant and (
            wait := answers.answer(tx, run, sent[-1], self._request.credential, self._token, now)
        ):
            return _following(tx, wait)
        # A structured message comes from a program, and queues. So does one that steers.
        if not sent[-1].is_structured and not (self._request.steer and run.status != "blocked"):
            reconcile.refuse_if_stuck(tx, run)
        return None

    def _reattach(self, tx: Tx) -> AcceptedRun:
        concurrency_key = self._concurrency_key or ""
        if run := next(
            iter(runs.unfinished_with_key(tx, concurrency_key)), None
        ) or runs.last_with_key(tx, concurrency_key):
            return AcceptedRun(run, journal.last_seq(tx, run.id), is_reattached=True)
        code: ErrorCode = "request_invalid" if self._sent else "run_not_found"
        raise OutlastError(code, "There is no new message of the user's to answer.")

    def _start(self, tx: Tx, after: Place, messages: list[Message], now: datetime) -> AcceptedRun:
        asks: dict[str, Json] = dict(self._request.asks, steer=self._request.steer)
        new = NewRun(
            id=self.run_id,
            kind="agent",
            name=self._request.agent,
            input=self._program.validate(
                AgentInput.model_construct(messages=messages, after=after, **asks)
            ).json,
            request=self._asked,
            session_id=self._request.session,
            key_id=self._request.credential.key_id,
            caller=self._request.credential.caller,
            priority=self._request.priority or "chat",
            concurrency_key=self._concurrency_key,
            is_id_random=self._request.idempotency_key is None,
        )
        return AcceptedRun(admit(tx, new, now, self._backlog))


def _following(tx: Tx, answered: Wait) -> AcceptedRun:
    return AcceptedRun(runs.get(tx, answered.answer["run_id"]), answered.answer["seq"])

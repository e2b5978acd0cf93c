"""`ctx`: what an agent's handler works with. All of this is body code, and is replayed."""

import enum
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar, overload

from outlast.agents import evaluation
from outlast.agents.conversation import MODEL_RETRIES, Conversation, Turn
from outlast.agents.handler import effects, followups, subtasks
from outlast.agents.handler.effects import AnalyticsSteps
from outlast.agents.handler.followups import Scheduled
from outlast.agents.handler.ledger import Ledger
from outlast.agents.handler.sandboxes import PoolSteps
from outlast.agents.handler.subtasks import Subtask
from outlast.agents.limits import Limits
from outlast.agents.model_step import claim_turn
from outlast.agents.run_context import AgentRunContext, TurnOptions
from outlast.agents.tools import AnyTool
from outlast.agents.transcript import as_text
from outlast.core import key_prefixes
from outlast.core.codec import Codec, Json
from outlast.core.durations import Duration
from outlast.core.errors import OutlastError, UsageError
from outlast.core.evaluation import Evaluation, Questions
from outlast.core.facts import Fact, HistoryView
from outlast.core.ids import checked_name, digest
from outlast.core.journal import Effect
from outlast.core.messages import Message
from outlast.durable.awaiting import must_be_awaited
from outlast.durable.hooks import listen
from outlast.durable.instance import WorkflowInstance

T = TypeVar("T")

_VALUE = Codec[Json](Json, "The state or the context")
_QUESTIONS = Codec[dict[str, evaluation.Question]](Questions, "The set of questions")


class Reference(enum.Enum):
    """What a turn's step looks up for itself, so that the journal never holds it."""

    HISTORY = enum.auto()
    TOOLS = enum.auto()


class Context:
    history = Reference.HISTORY
    """The conversation so far."""
    tools = Reference.TOOLS
    """All that this run has: the agent's own, the built-in ones and a chat client's."""

    def __init__(
        self, instance: WorkflowInstance, run_context: AgentRunContext, conversation: Conversation
    ) -> None:
        self._instance, self._run_context, self._conversation = instance, run_context, conversation
        self._subtasks: list[Subtask[Any]] = []
        self._message: Message | None = None
        """The one that the run handles."""
        self._rewritten: tuple[str, dict[str, Json]] | None = None
        self.run_id, self.session_id = instance.origin.run_id, instance.origin.session_id
        self.resources = run_context.setup.resources
        self.ledger = Ledger(run_context, conversation)
        self.analytics = AnalyticsSteps()

    @must_be_awaited
    async def turn(
        self,
        *,
        system: str | None = None,
        objective: str = "",
        context: object = None,
        history: Reference | HistoryView | None = None,
        tools: Reference | Sequence[AnyTool | str] = (),
        model: str | None = None,
        show: bool = False,
    ) -> Turn:
        """Call the model once, then the tools that it asks for, in parallel and behind gates.

        Args:
            system: In place of the agent's instruction.
            objective: What the turn is for. It and `context` follow the history as one message.
            history: With it, the turn sees the conversation and adds to it.
            show: Stream it to the client, as a part of the reply. That needs the history.
        """
        facts = history.facts if isinstance(history, HistoryView) else []
        given = {"facts": facts or None, "context": context}
        parts = (
            f"<{k}>\n{as_text(_VALUE.encode(v))}\n</{k}>" for k, v in given.items() if v is not None
        )
        request = "\n\n".join(filter(None, (objective, *parts)))
        if history is None and (show or not request):
            raise UsageError(
                "Give the turn history=ctx.history, or else an objective and no show=."
            )
        chosen = self._chosen(tools)
        options = TurnOptions(
            system=system,
            request=request,
            tools=chosen,
            model=self._model(model),
            is_shown=show,
            rewritten=self._rewritten,
        )
        run_context = replace(self._run_context, options=options)
        if (
            chosen is not None and "read_file" not in chosen
        ):  # It could not get at a spilled result.
            run_context = replace(
                run_context, setup=run_context.setup.model_copy(update={"spill_over": None})
            )
        conversation = self._conversation
        return await (conversation.aside if history is None else conversation.turn)(run_context)

    def _handle_as(self, message: object) -> None:
        """Have models get this in place of the run's message, in later runs too."""
        if (sent := self._message) and isinstance(message, str):
            message = sent.model_copy(update={"content": message})
        if sent and isinstance(message, Message):
            said = {"content", "images", "files", "kind", "payload"}
            if (members := message.model_dump(include=said)) != sent.model_dump(include=said):
                self._rewritten = sent.id, members

    def tell_model(self, text: str) -> None:
        """Add a message to the conversation that no client is shown."""
        self._conversation.add(Message(role="user", source="correction", content=text))

    def blame_last_turn(self, error: Exception) -> Exception:
        """Mark an error, so that a retry of the run that it ends calls the model again."""
        return self._conversation.blame_last_turn(error)

    @must_be_awaited
    async def evaluate(
        self,
        state: object,
        questions: Mapping[str, evaluation.Question],
        *,
        model: str | None = None,
    ) -> Evaluation:
        """Ask typed questions about a state, by default of `judge` or the agent's model."""
        name = self._model(model or ("judge" if "judge" in self.resources.models else None))
        run_context = replace(self._run_context, options=TurnOptions(model=name))
        asked, judged = _QUESTIONS.decode(questions), _VALUE.encode(state)
        number = next(self._conversation.model_calls)

        async def perform() -> Evaluation:
            await claim_turn(run_context, number)
            return await evaluation.evaluate(run_context.model, judged, asked)

        shown = {"state": judged, "questions": [*asked]}
        return await effects.as_step("evaluate", shown, perform, Evaluation, "read", MODEL_RETRIES)

    @must_be_awaited
    async def commit(self, value: object, *, kind: str | None = None) -> Fact:
        """Append a fact to the session, exactly once. A model's class gives its default `kind`."""
        return await self.ledger._commit(value, kind)

    @overload
    async def wait(self, name: str, type: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    async def wait(self, name: str, type: Any = ..., *, timeout: Duration | None = None) -> Any: ...
    @must_be_awaited
    async def wait(self, name: str, type: Any = Any, *, timeout: Duration | None = None) -> Any:
        """The next value for the hook `AGENT:SESSION:NAME`. Raises TimeoutError."""
        session = key_prefixes.name_of(self._run_context.setup.home.state)
        session = session if len(session) <= 70 else digest(session)
        token = f"{self._instance.origin.name}:{session}:{checked_name('a wait', name)}"
        return await listen(token, type, timeout, f"Waiting for {name}")

    def spawn(
        self,
        task: Callable[[Any, "Context"], Awaitable[T]],
        input: object = None,
        *,
        retries: int = 0,
        limits: Limits | None = None,
        tools: Sequence[AnyTool | str] = (),
        bindings: Sequence[str] = (),
    ) -> Subtask[T]:
        """Start `async def task(input, ctx)` as a child run. Await the handle for its result."""
        if (held := self._chosen(tools)) is None:
            raise UsageError("List a subtask's tools one by one.")
        role = self._run_context.role
        for name, tool in held.items():
            if tool and role.tools.get(name) is not tool:
                raise UsageError(f"To hand '{name}' to a subtask, list it in the agent's tools=.")
        for name in bindings:
            self._require(name, *(kind for kind, _ in self.resources))
        given = subtasks.input_for(
            task, input, [*held], [*bindings], limits, self._run_context.setup.home
        )
        self._subtasks.append(subtask := Subtask[T](task, given, retries))
        return subtask

    @must_be_awaited
    async def invoke(
        self,
        binding: str,
        operation: str,
        args: Mapping[str, object] | None = None,
        *,
        effect: Effect = "once",
    ) -> Any:
        """Call an operation of a declared connection, as a step."""
        self._require(binding, "connections")
        return await effects.invoke(binding, operation, args or {}, effect)

    def sandbox_pool(self, binding: str) -> PoolSteps:
        """A declared pool, whose operations are steps on this session's sandbox."""
        self._require(binding, "sandbox_pools")
        session = key_prefixes.name_of(self._run_context.setup.home.state)
        return PoolSteps(binding, self._instance.origin.name, session)

    @must_be_awaited
    async def schedule(
        self,
        name: str,
        *,
        after: Duration | None = None,
        at: datetime | None = None,
        every: Duration | None = None,
        input: object = None,
        agent: str | None = None,
    ) -> Scheduled:
        """Have this session sent a message later, whose `kind` is the name.

        It replaces the schedule with the same name.

        Args:
            every: Repeat it, beginning `after` or `at`, or else after one interval.
            agent: Send it to this agent's session of the same name instead.
        """
        when = followups.first_tick(self._instance.now, after, at, every)
        return await followups.put(self._run_context, name, when, every, input, agent)

    @must_be_awaited
    async def list_schedules(self) -> list[Scheduled]:
        return await followups.listed(self._run_context)

    @must_be_awaited
    async def cancel_schedule(self, name: str) -> bool:
        """Whether there was one of that name."""
        return await followups.cancel(self._run_context, name)

    def _chosen(
        self, tools: Reference | Sequence[AnyTool | str]
    ) -> dict[str, AnyTool | None] | None:
        task = self._run_context.given.task
        if isinstance(tools, Reference):
            return dict.fromkeys(task.tools) if task else None
        if isinstance(tools, str) or not all(isinstance(each, str | AnyTool) for each in tools):
            raise UsageError("tools= takes ctx.tools, or a list of tools or of their names.")
        chosen = {getattr(t, "name", str(t)): None if isinstance(t, str) else t for t in tools}
        if task and (more := chosen.keys() - {*task.tools}):
            raise UsageError(f"This subtask was not given the tool {min(more)!r}.")
        return chosen

    def _model(self, binding: str | None) -> str | None:
        if binding not in (None, self._run_context.agent.model):
            self._require(binding or "", "models")
        return binding

    def _require(self, binding: str, *kinds: str) -> None:
        if not any(binding in getattr(self.resources, kind) for kind in kinds):
            where = (
                "bindings= of its spawn"
                if self._run_context.given.task
                else f"Bindings({kinds[0]}=)"
            )
            problem = f"This run has no such binding as {binding!r:.100}. List it in {where}."
            raise OutlastError("binding_invalid", problem)

"""`ctx`: the API of an agent's handler. All of this is workflow code, and is replayed."""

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
from outlast.agents.middleware.evaluations import request_for
from outlast.agents.model_step import claim_turn
from outlast.agents.run_context import AgentRunContext, TurnOptions
from outlast.agents.tools import AnyTool
from outlast.agents.transcript import as_text
from outlast.core import key_prefixes
from outlast.core.budgets import Limits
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
    """A placeholder for data that the turn's step loads itself, to keep it out of the journal."""

    HISTORY = enum.auto()
    TOOLS = enum.auto()


class Context:
    """The `ctx` argument of an agent's handler, `async def handler(message, ctx)`.

    A handler is workflow code: it is replayed, and must do no I/O itself. It calls these methods,
    steps and waits instead.

    Attributes:
        run_id: The id of this run.
        session_id: The id of the run's session, or None if it has no session.
        resources: The names of the models, connections and sandbox pools that the run may use.
        ledger: Reads the session's facts and messages.
        analytics: Records analytics events.
    """

    history = Reference.HISTORY
    """Pass this as `turn(history=)` to give the model the conversation so far."""
    tools = Reference.TOOLS
    """Pass this as `turn(tools=)` for all tools: the agent's, built-in and a chat client's."""

    def __init__(
        self, instance: WorkflowInstance, run_context: AgentRunContext, conversation: Conversation
    ) -> None:
        self._instance, self._run_context, self._conversation = instance, run_context, conversation
        self._subtasks: list[Subtask[Any]] = []
        self._message: Message | None = None
        """The message that the run handles."""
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
        """Call the model once, then run the tools that it asks for, in parallel.

        A tool in the agent's `interrupt_on` first waits for approval.

        Args:
            system: A system prompt that replaces the agent's instruction.
            objective: What the model should do in this turn. It follows the history in one message
                together with `context`. That message is not stored.
            context: Any JSON data for the model to read.
            history: With `ctx.history`, the turn sees the conversation and adds to it. A history
                view from `ctx.ledger` does the same, and also shows its facts. Without either, the
                turn is separate from the conversation.
            tools: The tools that the model may call, or their names, or `ctx.tools` for all.
            model: A model from the agent's `bindings`. The default is the agent's own model.
            show: Stream the turn to the client as part of the reply. This needs `history`.

        Example:
            ```python
            async def handle(message: Message, ctx: Context) -> str:
                turn = await ctx.turn(history=ctx.history, objective="Answer briefly.")
                return turn.message.text
            ```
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
        if chosen is not None and not {"read_file", "read_result"} & {
            *chosen
        }:  # The model could not read a spilled result.
            run_context = replace(
                run_context, setup=run_context.setup.model_copy(update={"spill_over": None})
            )
        conversation = self._conversation
        return await (conversation.aside if history is None else conversation.turn)(run_context)

    def _handle_as(self, message: object) -> None:
        """Show models this message instead of the run's original, in later runs too."""
        if (sent := self._message) and isinstance(message, str):
            message = sent.model_copy(update={"content": message})
        if sent and isinstance(message, Message):
            said = {"content", "images", "files", "kind", "payload"}
            if (fields := message.model_dump(include=said)) != sent.model_dump(include=said):
                self._rewritten = sent.id, fields

    def tell_model(self, text: str) -> None:
        """Add a message to the conversation that the model sees and clients do not."""
        self._conversation.add(Message(role="user", source="correction", content=text))

    def blame_last_turn(self, error: Exception) -> Exception:
        """Mark an error as caused by the last turn, and return the error for you to raise.

        If the error fails the run, a retry calls the model again instead of replaying its reply.
        """
        return self._conversation.blame_last_turn(error)

    @must_be_awaited
    async def evaluate(
        self,
        state: object,
        questions: Mapping[str, evaluation.Question],
        *,
        model: str | None = None,
    ) -> Evaluation:
        """Ask a model typed questions about some data. This adds nothing to the conversation.

        Args:
            state: The text or JSON data to judge.
            questions: `Choice`, `Score` or `Noul` questions. The answers have the same keys.
            model: A model from the agent's `bindings`. The default is `judge` if the agent declares
                it, and otherwise the agent's own model.
        """
        name = self._model(model or ("judge" if "judge" in self.resources.models else None))
        run_context = replace(self._run_context, options=TurnOptions(model=name))
        asked, judged = _QUESTIONS.decode(questions), _VALUE.encode(state)
        number = next(self._conversation.model_calls)

        async def perform() -> Evaluation:
            await claim_turn(run_context, number)
            reply = await run_context.model_chain.reply(request_for(judged, asked))
            return Evaluation.model_validate_json(reply.message.content)

        shown = {"state": judged, "questions": [*asked]}
        return await effects.as_step(
            "evaluate", shown, perform, Evaluation, "read", MODEL_RETRIES, is_safe_in_trial=True
        )

    @must_be_awaited
    async def commit(self, value: object, *, kind: str | None = None) -> Fact:
        """Append a fact to the session, exactly once.

        Args:
            value: JSON data or a Pydantic model, of at most 64 KiB.
            kind: A label for the fact. For a Pydantic model, the default is its class name.
        """
        return await self.ledger._commit(value, kind)

    @overload
    async def wait(self, name: str, type: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    async def wait(self, name: str, type: Any = ..., *, timeout: Duration | None = None) -> Any: ...
    @must_be_awaited
    async def wait(self, name: str, type: Any = Any, *, timeout: Duration | None = None) -> Any:
        """Wait for the next value that is sent to the hook `AGENT:SESSION:NAME`.

        Args:
            name: The last part of the hook's token.
            type: The type that the value must have.
            timeout: How long to wait before raising `TimeoutError`.
        """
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
        """Start a function as a child run. Await the returned handle for its result.

        Args:
            task: An `async def task(input, ctx)` at the top level of a module.
            input: The task's first argument.
            retries: How many times to retry a failed child. A retry continues where it failed.
            limits: A narrower budget for the child, which also spends from this run's budget.
            tools: The agent's tools that the child may use, or their names.
            bindings: The names of the agent's bindings that the child may use.
        """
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
        """Call an operation of a connection, as a step. A result in bytes comes back as base64.

        Args:
            binding: A connection from the agent's `bindings`.
            operation: The name of the operation.
            args: The operation's arguments, by name.
            effect: `once` (never repeated after a crash), `idempotent` or `read`.
        """
        self._require(binding, "connections")
        return await effects.invoke(binding, operation, args or {}, effect)

    def sandbox_pool(self, binding: str) -> PoolSteps:
        """Return a pool from the agent's `bindings`.

        Its operations are steps on the session's sandbox.
        """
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
        """Schedule a message to this session. This replaces any schedule with the same name.

        Args:
            name: The name of the schedule, which is also the `kind` of the message.
            after: Send the message after this delay.
            at: Send the message at this time, which needs a time zone.
            every: Repeat at this interval, starting at `after` or `at`, or else after one interval.
            input: A string becomes the message's text. Any other value becomes its `payload`.
            agent: Send the message to this agent's session of the same name instead.
        """
        when = followups.first_tick(self._instance.now, after, at, every)
        return await followups.put(self._run_context, name, when, every, input, agent)

    @must_be_awaited
    async def list_schedules(self) -> list[Scheduled]:
        """Return the messages that this session has scheduled, the earliest first."""
        return await followups.listed(self._run_context)

    @must_be_awaited
    async def cancel_schedule(self, name: str) -> bool:
        """Cancel a scheduled message. Returns whether a schedule with that name existed."""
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

"""One run's workflow code in memory: journal entries go in, and commands and events come out.

The code never learns whether an entry is new or replayed. An entry identifies its call by name and
arguments, not by position, so a concurrent branch cannot get the result of another branch.
"""

import asyncio
import contextvars
import copy
import functools
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from outlast.core.codec import Encoded, Json
from outlast.core.durations import later
from outlast.core.errors import OutlastError, UsageError
from outlast.core.events import Event, RunStarted, StepEnded
from outlast.core.ids import digest
from outlast.core.journal import (
    Call,
    Cancelled,
    Completed,
    Dropped,
    Entry,
    Failed,
    Kept,
    Origin,
    Outcome,
    Patched,
    Started,
)
from outlast.core.runs import Concurrency, RunError, RunKind
from outlast.durable import scope
from outlast.durable.commands import LINGER, Command, OpenWait, RunStep, Timer, shortened
from outlast.durable.loop import WorkflowLoop
from outlast.durable.nondeterminism import NondeterminismError
from outlast.durable.playback import Playback, subagent_of
from outlast.durable.policy import RunPolicy

MAX_CALLS = 50_000
_AFTER_CLOSING, _MAX_AFTER_CLOSING = "", 1_000


class Program(Protocol):
    """Anything that can be a run: a workflow, or an agent."""

    @property
    def kind(self) -> RunKind: ...

    @property
    def name(self) -> str: ...

    @property
    def concurrency(self) -> Concurrency: ...

    @property
    def stamp(self) -> Mapping[str, str | None]:
        """The `version` and `digest` that a run records as it begins, if the program has them."""

    @property
    def policy(self) -> RunPolicy: ...

    def validate(self, input: object) -> Encoded:
        """Validate the input of a new run, and return it in its stored form."""

    def prepare(self, input: Encoded) -> Callable[[], Awaitable[Json | Encoded]]:
        """Return the function to run for a stored input.

        Raises OutlastError if the input no longer fits the program's parameters.
        """


class WorkflowInstance:
    """Runs one run's workflow code on a deterministic event loop, and collects its commands."""

    def __init__(self, program: Program, origin: Origin) -> None:
        self.origin = origin
        self.now = origin.started_at
        """When the latest entry arrived. Time stands still in between."""
        self.pending: dict[str, Command] = {}
        self.cancelled = False
        self.unread = 0
        """How many journal entries have yet to be replayed."""
        self.muted = False
        """Whether events and logs are suppressed, as they are during a replay and while closing."""

        # Output that the executor collects.
        self.dropped: list[Command] = []
        self.events: list[Event] = []
        self.patches: list[Patched] = []
        self.kept: dict[str, Outcome] = {}

        self.last_hooks: dict[str | None, OpenWait] = {}
        """The latest wait on each hook token."""

        self.loop = WorkflowLoop(self._start_timer)  # type: ignore[abstract]
        self.program = program
        self._playback = origin.trial and Playback(origin.trial.recording, subagent_of(origin))
        self._main: asyncio.Task[Json] | None = None
        self._history: Sequence[Entry] = ()
        self._guards: dict[str, bool] = {}
        self._known: set[str] = set()
        self._raised: dict[int, tuple[BaseException, tuple[str, ...]]] = {}
        self._counts: Counter[str] = Counter()
        self._calls = 0
        self._abandoned: set[str] = set()
        self._closed = False

    # Methods for the executor. It calls each from a plain callback of its own event loop.

    def replay(self, history: Sequence[Entry], *, muted: bool = True) -> None:
        """Start the code and replay a history. Raises NondeterminismError on a mismatch."""
        self._guards |= {entry.id: True for entry in history if isinstance(entry, Patched)}
        self.kept |= {e.call.id: e.outcome for e in history if isinstance(e, Kept)}
        if self.origin.is_first_format:
            self._known |= {e.call.id for e in history if not isinstance(e, Patched | Cancelled)}
        self._history, self.muted = history, muted
        past = [entry for entry in history if not isinstance(entry, Patched | Kept)]
        self.unread += len(past)
        if self._main is None:
            self._start()
        for entry in past:
            self.unread -= 1
            self.apply(entry)
        self._history, self.muted = (), False
        self.dropped.clear()

    def apply(self, entry: Started | Outcome | Dropped | Cancelled) -> None:
        """Deliver one entry, and run the workflow code until it has to wait again."""
        if isinstance(entry, Cancelled):
            self._deliver(entry, self._cancel)
        elif (command := self.pending.get(entry.call.id)) is None:
            # The code may have abandoned this call because of an earlier outcome in the same batch.
            if entry.call.id not in self._abandoned:
                raise self._diverged(entry.call)
        elif isinstance(entry, Started):
            command.started = True
        elif isinstance(entry, Dropped):
            if not self.finished:
                raise self._diverged(entry.call)
        else:
            self._deliver(entry, functools.partial(self._settle, command, entry))

    def close(self) -> None:
        """Cancel the workflow's tasks. Any command that they issue while unwinding is cancelled."""
        self._closed = self.muted = True
        self.loop.close()

    @property
    def finished(self) -> bool:
        return self._main is not None and (self._main.done() or self.loop.refusal is not None)

    @property
    def error(self) -> BaseException | None:
        if self.loop.refusal or self._main is None or not self._main.done():
            return self.loop.refusal
        return asyncio.CancelledError() if self._main.cancelled() else self._main.exception()

    @property
    def output(self) -> Encoded:
        is_done = self.finished and not self.error
        return Encoded.of(self._main.result() if self._main and is_done else None)

    def failure(self, error: BaseException) -> RunError:
        """Describe an error that ended the workflow code, and name the calls that raised it.

        An error that was only being handled at the time (`__context__`) is not blamed. The code may
        have compensated for that failed call, and a retry would then repeat the call as well.
        """
        blamed, chain = list[str](), [error]
        for cause in chain:
            if raised := self._raised.get(id(cause)):
                blamed += raised[1]
                continue
            members = cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
            chain += [
                e for e in (cause.__cause__, *members) if e and all(e is not c for c in chain)
            ]
        return RunError.of(error, blamed)

    # Methods for the workflow code.

    def issue(self, command: Command) -> "asyncio.Future[Any]":
        if asyncio.get_running_loop() is not self.loop:
            self.loop.refuse("start another event loop or thread")
        if self._playback and (stand_in := self._playback.in_place_of(command)):
            command.future = self.issue(stand_in)
            return command.future
        command.future = self.loop.create_future()
        if self._closed:
            # A loop that swallows each cancel would never yield, so in the end it is left waiting.
            if (refused := self._counts[_AFTER_CLOSING]) < _MAX_AFTER_CLOSING:
                self._counts[_AFTER_CLOSING] = refused + 1
                command.future.cancel()
            return command.future
        self._count_call()
        key = f"{command.name}:{command.fingerprint}"
        self._counts[key] += 1
        # The ids of waits derive from this, so it must differ in each generation.
        generation = f"{self.origin.generation}." if self.origin.generation else ""
        command.call = Call(
            id=f"{key}:{generation}{self._counts[key]}",
            kind=command.kind,
            name=command.name,
            input=shortened(command.input),
        )
        command.future.add_done_callback(functools.partial(self._abandon, command))
        self.pending[command.id] = command
        if isinstance(command, RunStep):
            command.context = contextvars.copy_context()
        elif isinstance(command, OpenWait) and command.kind == "hook":
            self.last_hooks[command.token] = command
        return command.future

    def journalled_as(self, name: str, fingerprints: Iterable[str]) -> str | None:
        """Return the first fingerprint under which the journal has the next call to `name`."""
        for each in fingerprints if self.unread or self.kept else ():
            if f"{name}:{each}:{self._counts[f'{name}:{each}'] + 1}" in self._known:
                return each
        return None

    def emit(self, event: Event) -> None:
        if not self.muted:
            self.events.append(event)

    def draw(self, stream: str) -> str:
        """Return the next 64 hex digits of a random stream that is the same on every replay."""
        self._counts[stream] += 1
        return digest(self.origin.seed, stream, self._counts[stream])

    def blame(self, error: BaseException, *call_ids: str) -> None:
        """Record the calls behind an error. If the error ends the run, a retry repeats them."""
        self._raised[id(error)] = error, call_ids

    def guard(self, patch: str) -> bool:
        """Whether a patch applies to this run. It does unless older code passed this point."""
        if patch not in self._guards:
            self._guards[patch] = self.unread == 0
            if self._guards[patch]:
                self.patches.append(Patched(at=self.now, id=patch))
        return self._guards[patch]

    # The rest is private.

    def _start(self) -> None:
        try:
            main = self.program.prepare(
                Encoded(copy.deepcopy(self.origin.input), self.origin.exact)
            )
        except OutlastError as error:
            raise NondeterminismError.input_changed(error) from None
        if not (origin := self.origin).generation:
            self.emit(RunStarted(run_id=origin.run_id, kind=origin.kind, name=origin.name))
        context = contextvars.Context()
        context.run(scope.current.set, self)

        async def run() -> Json:
            return await main()

        with self.loop.tick():
            self._main = self.loop.create_task(run(), context=context)
        self._check_progress()

    def _deliver(self, entry: Outcome | Cancelled, action: Callable[[], None]) -> None:
        self.now = max(self.now, entry.at)
        self.loop.elapsed = (self.now - self.origin.started_at).total_seconds()
        if not self.finished:
            with self.loop.tick():
                action()
            self._check_progress()

    def _cancel(self) -> None:
        assert self._main is not None
        self.cancelled = True
        self._main.cancel()

    def _settle(self, command: Command, outcome: Outcome) -> None:
        command.started = False
        if isinstance(command, RunStep):
            self.emit(_step_ended(outcome))
        # Pass copies, because the code may change a value before the entry is stored.
        if isinstance(outcome, Completed):
            try:
                value = copy.deepcopy(outcome.value)
                restore, stored = command.restore, Encoded(value, outcome.exact)
                command.future.set_result(restore(stored) if restore else command.decode(value))
            except OutlastError as error:
                raise NondeterminismError.result_changed(
                    self._history, command.call, error
                ) from None
        elif outcome.retry_at and isinstance(command, RunStep):
            command.postpone(outcome)
            return
        else:
            exception = outcome.error.model_copy(deep=True).exception()
            self.blame(exception, command.id)
            command.future.set_exception(exception)
        del self.pending[command.id]

    def _abandon(self, command: Command, future: "asyncio.Future[Any]") -> None:
        if future.cancelled() and command.id in self.pending:
            del self.pending[command.id]
            self._abandoned.add(command.id)
            self.dropped.append(command)

    def _start_timer(self, delay: float, is_sleep: bool) -> "asyncio.Future[Any]":
        # A sleep is identified only by its number, so its duration can change while runs wait.
        due = later(self.now, delay)
        if not is_sleep:
            return self.issue(
                Timer(kind="timeout", name="timeout", fingerprint=f"{delay:.3f}", due=due)
            )
        if delay < LINGER:
            return self.issue(Timer(kind="timer", name="sleep", due=due))
        title = f"Sleep until {due:%Y-%m-%d %H:%M:%S} UTC"
        return self.issue(OpenWait(kind="timer", name="sleep", title=title, due=due))

    def _count_call(self) -> None:
        self._calls += 1
        if self._calls > MAX_CALLS:
            self.loop.refusal = OutlastError(
                "step_limit_exceeded",
                f"A run may make {MAX_CALLS:,} steps and waits. Call continue_as_new() before "
                "that, or hand parts of the work to other runs.",
            )
            raise self.loop.refusal

    def _check_progress(self) -> None:
        if not self.finished and not self.pending:
            self.loop.fail_run(
                "The workflow code waits for something that no step, wait or timer will provide, "
                "such as "
                "a module-level lock or an event that nothing sets. Move this into a step."
            )

    def _diverged(self, expected: Call) -> NondeterminismError:
        asked = [command.call for command in self.pending.values()]
        return NondeterminismError.call_changed(
            self._history, expected, [] if self.finished else asked, self.error
        )


def current_workflow() -> WorkflowInstance | None:
    """The instance whose workflow code is calling. None inside a step, and outside any run."""
    found = scope.current.get()
    return found if isinstance(found, WorkflowInstance) else None


def require_workflow(what: str) -> WorkflowInstance:
    if instance := current_workflow():
        return instance
    if step := scope.current_step():
        raise UsageError(
            f"{what} was called inside the step '{step.step.name}', and a step cannot pause. "
            "Call it in the workflow function and pass its result to the step. To gate an "
            "agent's tool, list the tool in interrupt_on."
        )
    raise UsageError(
        f"{what} was called outside a run. Start the workflow through a runtime; in a test, "
        "use the `runtime` fixture of outlast.testing."
    )


def _step_ended(outcome: Outcome) -> StepEnded:
    failed = outcome if isinstance(outcome, Failed) else None
    return StepEnded(
        step_id=outcome.call.id,
        name=outcome.call.name,
        attempt=outcome.attempt,
        status="retrying" if failed and failed.retry_at else outcome.type,
        error=failed.error.message if failed else None,
        error_type=failed.error.kind if failed else None,
        retry_at=failed.retry_at if failed else None,
    )

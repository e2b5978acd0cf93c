"""Where the current code is running: in a body, in a step, or outside any run."""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from outlast.core.errors import UsageError
from outlast.core.events import Event
from outlast.core.ids import digest
from outlast.core.journal import Origin
from outlast.core.results import FailedWrite
from outlast.durable.runner import Runner


class WorkflowScope(Protocol):
    """What code that may run anywhere needs to know of a `WorkflowInstance`."""

    origin: Origin
    muted: bool

    def emit(self, event: Event) -> None: ...


@dataclass(frozen=True)
class ActiveStep:
    step_id: str
    name: str
    attempt: int
    """Counted from 1."""
    idempotency_key: str
    """The same on every attempt of this step, and different for every other step."""


async def _nothing() -> None:
    pass


@dataclass
class StepScope:
    origin: Origin
    step: ActiveStep
    repeated: bool
    """Whether this step may have begun before, in an earlier attempt or an earlier process."""
    emit: Callable[[Event], None]
    runner: Runner
    is_tool: bool = False
    before_write: Callable[[], Awaitable[None]] = _nothing
    """Call this before a write that has no key. It returns once a crash would not repeat it."""
    write_refused: Callable[[], None] = lambda: None
    """Call this if such a write has certainly had no effect."""
    failed_writes: list[FailedWrite] = field(default_factory=list)
    _counts: Counter[str] = field(default_factory=Counter)

    def raise_unread_error(self) -> None:
        """A write that failed must not pass for a success, only because nobody looked."""
        for result in self.failed_writes:
            if not result.is_read:
                raise result.error

    def key_for(self, *what: object) -> str:
        """A key for something that the step does, which its next attempt arrives at again."""
        label = digest(self.step.idempotency_key, *what)
        self._counts[label] += 1
        return digest(label, self._counts[label])


current: ContextVar[WorkflowScope | StepScope | None] = ContextVar("outlast_scope", default=None)


@dataclass(frozen=True)
class InvocationContext:
    run_id: str
    session_id: str | None

    @property
    def active_step(self) -> ActiveStep | None:
        """The step in which this is read, even if the context was obtained elsewhere."""
        scope = current.get()
        return scope.step if isinstance(scope, StepScope) else None


def invocation_context() -> InvocationContext | None:
    """The run that the calling code belongs to, or None outside any run."""
    scope = current.get()
    return InvocationContext(scope.origin.run_id, scope.origin.session_id) if scope else None


def current_step() -> StepScope | None:
    scope = current.get()
    return scope if isinstance(scope, StepScope) else None


def require_step() -> StepScope:
    scope = current.get()
    assert isinstance(scope, StepScope), "only a step's work calls this"
    return scope


open_runners: list[Runner] = []
"""The runtimes that this process has open, for calls from outside any run."""


def current_runner() -> Runner:
    if step := current_step():
        return step.runner
    if not open_runners:
        raise UsageError(
            "No runtime is open. Do this inside `async with Runtime(folder):`, or in a run."
        )
    return open_runners[-1]

"""Tracks where the current code is running: in workflow code, in a step, or outside any run."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from outlast.core.callers import Caller
from outlast.core.errors import OutlastError, UsageError
from outlast.core.events import Event
from outlast.core.ids import digest
from outlast.core.journal import Origin
from outlast.core.limits import Limit
from outlast.core.results import FailedWrite
from outlast.durable.runner import Runner


class WorkflowScope(Protocol):
    """The part of a `WorkflowInstance` that code outside this package may rely on."""

    origin: Origin
    muted: bool

    def emit(self, event: Event) -> None: ...


@dataclass(frozen=True)
class ActiveStep:
    """Identifies the step that is running, and its current attempt."""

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
    """The state that code can reach during one attempt of a step."""

    origin: Origin
    step: ActiveStep
    repeated: bool
    """Whether this step may have begun before, in an earlier attempt or an earlier process."""
    emit: Callable[[Event], None]
    runner: Runner
    is_tool: bool = False
    before_write: Callable[[], Awaitable[None]] = _nothing
    """Await this before a write that has no idempotency key.

    It returns when the journal has a `Started` marker, so that a crash cannot repeat the write.
    """
    write_refused: Callable[[], None] = lambda: None
    """Call this if such a write has certainly had no effect."""
    permit: Callable[[Sequence[Limit]], AbstractAsyncContextManager[object]] = nullcontext
    """Waits, in memory, until these limits let a part of the step go ahead."""
    block: Callable[[OutlastError, bool], None] = lambda why, is_repeated: None
    """Blocks the run when its steps have ended. If asked, this one is run again afterwards."""
    failed_writes: list[FailedWrite] = field(default_factory=list)
    _counts: Counter[str] = field(default_factory=Counter)

    def raise_unread_error(self) -> None:
        """Raise the error of a failed write whose result the step never checked."""
        for result in self.failed_writes:
            if not result.is_read:
                raise result.error

    def key_for(self, *what: object) -> str:
        """Return an idempotency key for an action of the step. Every attempt gets the same key."""
        label = digest(self.step.idempotency_key, *what)
        self._counts[label] += 1
        return digest(label, self._counts[label])


current: ContextVar[WorkflowScope | StepScope | None] = ContextVar("outlast_scope", default=None)


@dataclass(frozen=True)
class InvocationContext:
    """Identifies the run, the session and the person that the calling code belongs to."""

    run_id: str
    session_id: str | None
    caller: Caller | None = None
    """The person for whom the run, or the run at the top, was started. No model can set it."""
    tenant: str | None = None
    """The caller's tenant, or the tenant for which a run with no caller was started."""
    root_session_id: str | None = None
    """The session of the run at the top. A subagent or a child workflow has none of its own."""

    @property
    def active_step(self) -> ActiveStep | None:
        """The step that is reading this property, or None outside a step."""
        scope = current.get()
        return scope.step if isinstance(scope, StepScope) else None


def invocation_context() -> InvocationContext | None:
    """Return the current run's id, session and caller, or None outside any run."""
    if (scope := current.get()) is None:
        return None
    origin = scope.origin
    root_session_id = origin.root_session_id or origin.session_id
    return InvocationContext(
        origin.run_id, origin.session_id, origin.caller, origin.tenant, root_session_id
    )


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

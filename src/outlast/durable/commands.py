"""The commands that workflow code issues. The executor performs each and journals the outcome."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from outlast.core.codec import Encoded, Json, dumps
from outlast.core.journal import Call, CallKind, Effect, Failed
from outlast.core.limits import Limit
from outlast.core.outcomes import Fallback
from outlast.core.runs import ApprovalPolicy, Audience, Editable, Preview

T = TypeVar("T")

LINGER = 2.0
"""A pause shorter than this many seconds is spent in memory: suspending would cost more."""
FIRST_BACKOFF = 0.5
MAX_INPUT_SHOWN = 2_000


def _as_is(value: T) -> T:
    return value


@dataclass(kw_only=True, eq=False)
class Command:
    """A request from workflow code to the executor. The code awaits its `future`."""

    kind: CallKind
    name: str
    fingerprint: str = ""
    input: Json = None
    decode: Callable[[Json], Any] = _as_is
    """Converts the journalled value for the workflow code, on first execution and on replay."""
    restore: Callable[[Encoded], Any] | None = None
    """Used instead of `decode` when the value is stored with an exact form beside its JSON."""

    call: Call = field(init=False)
    future: "asyncio.Future[Any]" = field(init=False)
    started: bool = field(init=False, default=False)
    """Whether the journal has a `Started` marker for this command, and no outcome after it."""

    @property
    def id(self) -> str:
        return self.call.id


@dataclass(kw_only=True, eq=False)
class RunStep(Command):
    """Run a step."""

    kind: CallKind = "step"
    perform: Callable[[], Awaitable[Json | Encoded]]
    effect: Effect = "idempotent"
    is_effect_stated: bool = True
    """Whether the author set `effect`. If not, a write with no idempotency key makes it `once`."""
    retries: int = 3
    retry_any_error: bool = True
    """If false, only a `RetryableError` or a transient `OutlastError` is retried."""
    backoff: float | tuple[float, ...] = FIRST_BACKOFF
    """The first pause between attempts, which then doubles, or else each pause in turn."""
    timeout: float | None = None
    is_idle: bool = False
    """True if the step only keeps the run on its worker.

    With no other step, the run is `waiting`.
    """
    is_local: bool = False
    """True for a quick read that nobody can see. It need not wait for the commit before it."""
    is_safe_in_trial: bool = False
    """Whether it may run in a trial. Any other step is answered from the recording there."""
    stamp: Mapping[str, object] = field(default_factory=dict)
    """Columns of the run's row, which the commit before its first attempt sets."""

    limits: Callable[[], Sequence[Limit]] | None = None
    """What each attempt must pass before it starts. Called by the executor, never in a replay."""
    check_outcome: Callable[[], Awaitable[Json | Encoded]] | None = None
    """Asks whether an attempt in doubt had its effect. Gives the result, or raises `NotDone`."""
    accept: Callable[[Json], Encoded] = Encoded
    """Validates a result that an operator gives, and returns its stored form."""

    is_in_doubt: bool = field(init=False, default=False)
    """Whether its last attempt may have had its effect. The next must then check first."""
    context: Context = field(init=False)
    """The context variables of the code that called the step."""
    attempt: int = field(init=False, default=1)
    not_before: datetime | None = field(init=False, default=None)
    outage_attempts: int = field(init=False, default=0)
    """How many attempts failed because of an outage. These do not count against `retries`."""
    outage_since: datetime | None = field(init=False, default=None)

    writes: int = field(init=False, default=0)
    """How many writes with no idempotency key the current attempt has sent."""

    @property
    def is_once(self) -> bool:
        return self.effect == "once" or self.writes > 0

    def postpone(self, failure: Failed) -> None:
        """Prepare for the attempt that follows a failure."""
        self.attempt, self.not_before = failure.attempt + 1, failure.retry_at
        self.is_in_doubt = self.effect == "once" and failure.is_in_doubt
        self.outage_attempts += failure.is_outage
        self.outage_since = (self.outage_since or failure.started_at) if failure.is_outage else None


@dataclass(kw_only=True, eq=False)
class OpenWait(Command):
    """Open a wait, and resume with how it closed."""

    title: str
    topic: str | None = None
    token: str | None = None
    payload: Json = None
    schema: Json = None
    editable: Editable | None = None
    audience: Audience | None = None
    policy: ApprovalPolicy | None = None
    preview: Preview | None = None
    timeout: float | None = None
    """Seconds from when the wait opens."""
    due: datetime | None = None
    """A fixed deadline, in place of a timeout."""
    fallback: Fallback | None = None
    recorded: Json = None
    """Its answer in a trial, if that is known without the recording's list of waits."""
    check: Callable[[Encoded], Encoded] = _as_is
    """Validates an answer before the wait closes, so that an invalid answer leaves it open."""


@dataclass(kw_only=True, eq=False)
class Timer(Command):
    """Resume at a time. Timeouts and short sleeps need no row in the waits table."""

    due: datetime


def shortened(value: Json) -> Json:
    """Truncate a long input. Otherwise a loop that passes a growing list needs quadratic space."""
    text = dumps(value)
    return value if len(text) <= MAX_INPUT_SHOWN else f"{text[:MAX_INPUT_SHOWN]}..."

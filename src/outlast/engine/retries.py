"""Whether a step that has failed is tried again, and when."""

import random
from datetime import datetime

from pydantic import ValidationError

from outlast.core.durations import later
from outlast.core.errors import FatalError, OutlastError, RetryableError
from outlast.core.journal import IN_DOUBT
from outlast.durable.commands import FIRST_BACKOFF, RunStep

MAX_GROWTH = 120
"""A backoff doubles until it is this many times its first length."""
JITTER = 0.2
"""Random variation of each pause, so that runs that failed together do not retry together."""

_FINAL = (
    FatalError,
    # Mistakes in the code. Another attempt would repeat the step's effects, and fail the same way.
    *(ArithmeticError, AssertionError, AttributeError, ImportError, LookupError, NameError),
    *(NotImplementedError, RecursionError, SyntaxError, TypeError, ValidationError),
)


def patience_for(command: RunStep, error: BaseException) -> float | None:
    """Return for how many seconds to keep retrying an outage, or None if `retries` applies."""
    may_repeat = not command.is_once and command.retries > 0
    return error.patience if may_repeat and isinstance(error, OutlastError) else None


def next_attempt_at(command: RunStep, error: BaseException, now: datetime) -> datetime | None:
    """Return when to try the step again, or None if the failure is final."""
    asked = error.retry_after if isinstance(error, RetryableError | OutlastError) else None
    if (patience := patience_for(command, error)) is not None:
        waited = (now - (command.outage_since or now)).total_seconds()
        if (asked or 0) >= patience - waited:
            return None
        return later(now, min(_outage_pause(command, asked, waited), patience - waited))
    failures = command.attempt - command.outage_attempts
    if command.check_outcome and getattr(error, "code", None) in IN_DOUBT:
        # The next attempt checks first, and even a step with no retries gets one.
        is_due = failures <= command.retries + 1
        return later(now, _backoff(command.backoff, max(failures, 1))) if is_due else None
    if failures > command.retries or not _may_retry(command, error):
        return None
    return later(now, _backoff(command.backoff, failures) if asked is None else asked)


def _outage_pause(command: RunStep, asked: float | None, waited: float) -> float:
    if asked is None:
        return _backoff(FIRST_BACKOFF, command.outage_attempts + 1)
    # A service that keeps asking for one second would otherwise get 600 calls in ten minutes.
    pause = max(asked, waited / 10, FIRST_BACKOFF)
    return pause + random.uniform(0, min(pause * JITTER, 5))


def _backoff(pace: float | tuple[float, ...], failures: int) -> float:
    if isinstance(pace, tuple):
        pause = pace[min(failures, len(pace)) - 1]
    else:
        pause = pace * min(2 ** min(failures - 1, 20), MAX_GROWTH)
    return pause * random.uniform(1 - JITTER, 1 + JITTER)


def _may_retry(command: RunStep, error: BaseException) -> bool:
    if isinstance(error, RetryableError):
        return True
    if command.is_once or isinstance(error, _FINAL):
        return False
    if isinstance(error, BaseExceptionGroup):
        return all(_may_retry(command, member) for member in error.exceptions)
    return error.transient if isinstance(error, OutlastError) else command.retry_any_error

"""Paces the model calls of one process to stay under a provider's rate limit.

After a refusal, no call is made until the provider's wait is over. Calls then go one by one. The
interval between them doubles with each new refusal and shrinks with each success, down to zero.
"""

import asyncio

from outlast.core.clock import Clock
from outlast.core.errors import OutlastError
from outlast.models.errors import ModelError

FIRST_INTERVAL = 0.05
MAX_INTERVAL = 15.0
RECOVERY = 0.97
USUAL_PAUSE = 1.0
"""Seconds to pause after a refusal that does not say how long to wait."""
MAX_PAUSE = 60.0
"""The longest pause for all runs.

A limit may be raised at any time, so a longer wait applies only to the run that was refused.
"""
MAX_QUEUE = 30.0
"""The most seconds by which a run's retry is put off beyond the next free turn."""


class Pacer:
    """Decides when the next call to one model may be sent."""

    def __init__(self, clock: Clock) -> None:
        self.has_answered = False
        """Whether the provider's address has ever been reachable."""
        self._clock = clock
        self._interval = 0.0
        self._paused_until = 0.0
        self._next_call = 0.0
        self._last_return = 0.0
        """The retry time that was given to the most recently postponed run."""
        self._may_slow_down = True
        """False from a refusal until a success, so that calls refused together count only once."""
        self._refusal: OutlastError | None = None
        self._silence: tuple[float, OutlastError] | None = None

    async def admit(self, max_sleep: float) -> None:
        """Wait for this call's turn. If that is too far off, raise the last refusal."""
        while self._refusal:
            now = self._now()
            turn = max(now, self._paused_until, self._next_call)
            if turn - now > max_sleep:
                in_line = max(turn, self._last_return + self._interval)
                self._last_return = min(in_line, turn + MAX_QUEUE)
                wait = self._last_return - now
                raise OutlastError(self._refusal.code, self._refusal.message, retry_after=wait)
            self._next_call = turn + self._interval
            await asyncio.sleep(turn - now)
            if self._paused_until <= max(turn, self._now()):
                return

    def require_not_silent(self) -> None:
        """Raise if a call timed out recently, so that other runs use their fallback at once."""
        if self._silence and self._now() < self._silence[0]:
            raise OutlastError(self._silence[1].code, self._silence[1].message)

    def succeeded(self) -> None:
        self.has_answered = self._may_slow_down = True
        self._interval *= RECOVERY
        if self._interval < FIRST_INTERVAL / 10 and self._paused_until <= self._now():
            self._interval, self._refusal = 0.0, None

    def failed(self, error: OutlastError) -> None:
        self.has_answered |= not (isinstance(error, ModelError) and error.is_unreachable)
        if isinstance(error, ModelError) and error.is_slow:
            self._silence = self._now() + MAX_PAUSE, error
        # Any other failure may concern only this request, so it does not delay other calls.
        if error.code != "model_rate_limited" and error.retry_after is None:
            return
        pause = USUAL_PAUSE if error.retry_after is None else min(error.retry_after, MAX_PAUSE)
        self._paused_until, self._refusal = max(self._paused_until, self._now() + pause), error
        if self._may_slow_down:
            self._interval = min(max(self._interval * 2, FIRST_INTERVAL), MAX_INTERVAL)
            self._may_slow_down = False

    def _now(self) -> float:
        return self._clock.now().timestamp()

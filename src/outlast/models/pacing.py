"""Paces model calls to stay under a rate limit that a provider has made known by refusing.

After a refusal, no call is made until the provider's wait is over. Calls then go one by one. The
interval between them doubles with each new refusal and shrinks with each success, down to zero.
All the processes that have been refused take their turns from the one record of rates.
"""

import asyncio
from datetime import UTC, datetime, timedelta

from outlast.core.clock import Clock
from outlast.core.errors import OutlastError
from outlast.core.limits import Limit
from outlast.db.database import Database
from outlast.engine.store import rates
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

    def __init__(self, name: str, clock: Clock, database: Database | None) -> None:
        self.has_answered = False
        """Whether the provider's address has ever been reachable."""
        self._name, self._clock, self._database = name, clock, database
        self._interval = 0.0
        self._paused_until = 0.0
        self._last_return = 0.0
        """The retry time that was given to the most recently postponed run."""
        self._may_slow_down = True
        """False from a refusal until a success, so that calls refused together count only once."""
        self._refusal: OutlastError | None = None
        self._silence: tuple[float, OutlastError] | None = None

    async def admit(self, max_sleep: float) -> None:
        """Wait for this call's turn. If that is too far off, raise the last refusal."""
        while refusal := self._refusal:
            now = self._now()
            if (turn := self._paused_until) - now <= max_sleep:
                spacing = Limit(self._name, "", 1, timedelta(seconds=self._interval))
                turn = await self._book(spacing, max_sleep, not_before=turn)
            if turn - now > max_sleep + (self._now() - now):
                in_line = max(turn, self._last_return + self._interval)
                self._last_return = min(in_line, turn + MAX_QUEUE)
                wait = self._last_return - now
                raise OutlastError(refusal.code, refusal.message, retry_after=wait)
            await asyncio.sleep(turn - self._now())
            if self._paused_until <= max(turn, self._now()):
                return

    async def wait_for(self, limit: Limit) -> None:
        """Wait for a turn of a binding's own rate, unless that is far off."""
        wait = await self._book(limit, MAX_QUEUE) - self._now()
        if wait > MAX_QUEUE:
            raise OutlastError(
                "model_rate_limited", f"The call is over {limit.label}.", retry_after=wait
            )
        await asyncio.sleep(wait)

    async def _book(self, limit: Limit, patience: float, not_before: float = 0) -> float:
        """Return the time of the next turn, which is taken unless it is too far off."""
        now = self._now()
        start = max(now, not_before)
        if self._database is None:
            return start
        left = timedelta(seconds=now + patience - start)
        turn = await self._database.write(
            rates.book, limit, datetime.fromtimestamp(start, UTC), left
        )
        return turn.timestamp()

    def require_not_silent(self) -> None:
        """Raise if a call timed out recently, so that other runs use their fallback at once."""
        if self._silence and self._now() < self._silence[0]:
            raise OutlastError(self._silence[1].code, self._silence[1].message)

    def succeeded(self) -> None:
        self.has_answered = self._may_slow_down = True
        self._interval *= RECOVERY
        if self._interval < FIRST_INTERVAL / 10 and self._paused_until <= self._now():
            self._interval, self._refusal = 0.0, None

    async def failed(self, error: OutlastError) -> None:
        self.has_answered |= not (isinstance(error, ModelError) and error.is_unreachable)
        if isinstance(error, ModelError) and error.is_slow:
            self._silence = self._now() + MAX_PAUSE, error
        # Any other failure may concern only this request, so it does not delay other calls.
        if error.code != "model_rate_limited" and error.retry_after is None:
            return
        pause = USUAL_PAUSE if error.retry_after is None else min(error.retry_after, MAX_PAUSE)
        # A refusal during a pause is of a call that was sent before it, with those already counted.
        is_new = self._paused_until <= self._now()
        self._paused_until, self._refusal = max(self._paused_until, self._now() + pause), error
        if self._may_slow_down and is_new:
            self._interval = min(max(self._interval * 2, FIRST_INTERVAL), MAX_INTERVAL)
            self._may_slow_down = False
        if self._database:
            until = datetime.fromtimestamp(self._paused_until, UTC)
            await self._database.write(rates.add, self._name, until)

    def _now(self) -> float:
        return self._clock.now().timestamp()

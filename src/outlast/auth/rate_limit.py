"""Limiting how often each key or address may do something."""

import math
import time

from outlast.core.errors import OutlastError

MAX_REMEMBERED = 10_000


class RateLimiter:
    """A token bucket for each name, in this process. It holds at most one minute's allowance."""

    def __init__(self, per_minute: int, what: str) -> None:
        self._limit, self._what = per_minute, what
        self._left: dict[str, tuple[float, float]] = {}

    def take(self, name: str) -> None:
        now = time.monotonic()
        left, since = self._left.pop(name, (self._limit, now))
        left = min(left + (now - since) * self._limit / 60, self._limit)
        self._left[name] = (left - 1 if left >= 1 else left, now)
        if len(self._left) > MAX_REMEMBERED:
            del self._left[next(iter(self._left))]
        if left < 1:
            wait = math.ceil((1 - left) * 60 / self._limit)
            problem = f"There may be {self._limit:,} {self._what} a minute. Try again in {wait} s."
            raise OutlastError("rate_limited", problem, retry_after=wait)

    def give_back(self, name: str) -> None:
        if found := self._left.get(name):
            self._left[name] = (found[0] + 1, found[1])

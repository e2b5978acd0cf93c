"""Limiting how often each key, person or address may do something, across all processes."""

import asyncio
import contextlib
import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from weakref import WeakValueDictionary

from outlast.core.clock import Clock
from outlast.core.errors import OutlastError
from outlast.core.ids import digest
from outlast.core.limits import Limit
from outlast.db.database import Database
from outlast.engine.store import rates

MAX_REMEMBERED = 10_000
SHARES = 100
"""A process takes this part of a minute's allowance at once, so that few requests need a write."""

_MINUTE = timedelta(minutes=1)


@dataclass
class _Share:
    left: int
    until: datetime
    is_refusal: bool


class RateLimiter:
    def __init__(self, database: Database, clock: Clock, per_minute: int, what: str) -> None:
        self._database, self._clock = database, clock
        self._per_minute, self._what = per_minute, what
        self._shares: dict[str, _Share] = {}
        self._asking = WeakValueDictionary[str, asyncio.Lock]()

    async def take(self, name: str) -> None:
        async with self._asking.setdefault(name, asyncio.Lock()):
            share, now = self._shares.pop(name, None), self._clock.now()
            if share is None or share.until <= now or not (share.left or share.is_refusal):
                share = await self._new_share(name, now)
            self._shares[name] = share
        if len(self._shares) > MAX_REMEMBERED:
            del self._shares[next(iter(self._shares))]
        if share.is_refusal:
            wait = math.ceil((share.until - now).total_seconds())
            problem = f"There may be {self._per_minute:,} {self._what} a minute."
            raise OutlastError(
                "rate_limited", f"{problem} Try again in {wait} s.", retry_after=wait
            )
        share.left -= 1

    async def give_back(self, name: str) -> None:
        await self._database.write(rates.give_back, self._limit(name).name)

    async def _new_share(self, name: str, now: datetime) -> _Share:
        taken, first_back = max(self._per_minute // SHARES, 1), now
        with contextlib.suppress(OutlastError):  # With a full disk, reading must still work.
            taken, first_back = await self._database.write(
                rates.take, self._limit(name), taken, now
            )
        return _Share(taken, now + _MINUTE if taken else first_back, is_refusal=not taken)

    def _limit(self, name: str) -> Limit:
        return Limit(digest(self._what, name)[:32], self._what, self._per_minute, _MINUTE)

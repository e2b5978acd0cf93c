"""Schedules, and when a cron expression ticks."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import Field

from outlast.core.callers import Caller
from outlast.core.codec import Json, Record
from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError
from outlast.core.runs import RunKind

MAX_COUNTED = 10_000
"""The most missed ticks that are counted in one gap."""


_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class FollowUp(Record):
    """A message that an agent has scheduled."""

    name: str
    agent: str
    session_id: str | None
    key_id: str | None = None
    every: float | None = None
    """The interval in seconds. If None, the message is sent once."""


class Missed(Record):
    """The ticks that have started no run, because no worker was there or the run was refused."""

    count: int
    first_at: datetime
    last_at: datetime


class Schedule(Record):
    name: str
    workflow: str
    input: Json
    cron: str
    timezone: str
    follow_up: FollowUp | None = None
    """Set in place of `workflow` and `cron`, which are then empty."""
    declared: bool
    """Whether `@workflow(cron=)` created the schedule. A deploy changes only such schedules."""
    paused: bool = False
    next_at: datetime
    last_at: datetime | None = None
    last_run_id: str | None = None
    last_error: str | None = None
    """Why the latest tick started no run."""
    missed: Missed | None = None
    caller: Caller | None = None
    """The caller of the run that made the schedule. The runs that it starts are theirs too."""
    tenant: str | None = None
    exact_input: Json = Field(default=None, exclude=True, repr=False)

    @property
    def target(self) -> tuple[RunKind, str]:
        return ("agent", self.follow_up.agent) if self.follow_up else ("workflow", self.workflow)

    @property
    def in_words(self) -> str:
        if self.follow_up:
            return (
                f"Every {timedelta(seconds=every)}" if (every := self.follow_up.every) else "Once"
            )
        return CronSim(self.cron, self.next_at).explain()

    def tick_after(self, now: datetime) -> datetime | None:
        """Return the next tick. An interval counts from the first tick, so it never drifts."""
        if self.follow_up is None:
            return self._after(now)
        if self.next_at > now:
            return self.next_at
        if not self.follow_up.every:
            return None
        return self.latest_tick(now) + timedelta(seconds=self.follow_up.every)

    def latest_tick(self, now: datetime) -> datetime:
        """Return the latest tick that is due. `next_at` is the earliest."""
        if self.follow_up:
            every = timedelta(seconds=self.follow_up.every or 0)
            return self.next_at + every * ((now - self.next_at) // every if every else 0)
        window = timedelta(minutes=1)
        while now - window > self.next_at and self._after(now - window) > now:
            window *= 4
        tick = self.next_at if now - window <= self.next_at else self._after(now - window)
        while (following := self._after(tick)) <= now:
            tick = following
        return tick

    def having_missed(self, *, before: datetime, also_that: bool) -> Missed | None:
        """Return `missed`, plus the ticks from `next_at` until `before`.

        With `also_that`, the tick at `before` counts as missed too.
        """
        count, last, tick = 0, self.next_at, self.next_at
        every = timedelta(seconds=self.follow_up.every or 0) if self.follow_up else None
        while tick < before and count < MAX_COUNTED:
            count, last, tick = count + 1, tick, tick + every if every else self._after(tick)
        count, last = (count + 1, before) if also_that else (count, last)
        if not count:
            return self.missed
        earlier = self.missed or Missed(count=0, first_at=self.next_at, last_at=last)
        return Missed(count=earlier.count + count, first_at=earlier.first_at, last_at=last)

    def _after(self, moment: datetime) -> datetime:
        return next_tick(self.cron, self.timezone, moment)


def zone_named(name: str, code: ErrorCode = "schedule_invalid") -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        problem = f"{name[:100]!r} is not a time zone. Use a name such as 'Europe/Paris'."
        raise OutlastError(code, problem) from None


def next_tick(cron: str, timezone: str, after: datetime) -> datetime:
    """The first tick after a moment.

    When daylight saving time starts or ends, a tick at a fixed hour happens once, and hourly
    ticks follow real time.
    """
    zone, cron = zone_named(timezone), _NICKNAMES.get(cron.strip().lower(), cron)
    try:
        if len(cron) > 200:
            raise CronSimError("Over 200 characters")
        ticks = (tick.astimezone(UTC) for tick in CronSim(cron, after.astimezone(zone)))
        return next(tick for tick in ticks if tick > after)
    except (CronSimError, StopIteration) as error:
        cause = str(error) or "No such date"
        raise OutlastError(
            "schedule_invalid",
            f"{cron[:200]!r} is not a cron expression that ever ticks ({cause}). "
            "Write minute, hour, day, month and weekday, such as '30 9 * * MON-FRI'.",
        ) from None

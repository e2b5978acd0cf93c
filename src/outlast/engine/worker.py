"""The worker finds runs that are due, and gives each a driver.

It looks at state and not at notifications, so a lost nudge costs a moment and never a run.
"""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable
from datetime import datetime

from outlast.core.durations import later
from outlast.core.errors import OutlastError
from outlast.durable.runner import Runner
from outlast.engine import chores
from outlast.engine.driver import Driver
from outlast.engine.presence import Presence
from outlast.engine.site import POLL, Site, doze
from outlast.store import leases
from outlast.store.leases import Claim
from outlast.store.progress import LeaseLost

HEARTBEAT = 5.0

log = logging.getLogger("outlast")


class Worker:
    def __init__(self, site: Site, runner: Runner) -> None:
        self.drivers: dict[str, Driver] = {}
        self._site, self._runner = site, runner
        self._presence = Presence(site)
        self._tasks: dict[Driver, asyncio.Task[None]] = {}
        self._serving: asyncio.Task[None] | None = None
        self._stopping = False
        self._sweeping = asyncio.Lock()
        self._chores_at: dict[str, datetime] = {}
        self._housekeeping: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._presence.arrive()
        await self.sweep()
        self._serving = asyncio.create_task(self._serve(), context=contextvars.Context())
        self._housekeeping = asyncio.create_task(chores.keep_house(self._site))

    async def stop(self) -> None:
        """Let steps finish for the grace period. Nothing is recorded for one that does not."""
        if self._stopping:
            return
        self._stopping = True
        self._site.nudge.set()
        if self._serving and self._housekeeping:
            self._housekeeping.cancel()
            await asyncio.wait([self._serving, self._housekeeping])
        for driver in self._tasks:
            driver.drain()
        if self._tasks:
            log.info("Steps in flight get %g s to finish.", self._site.options.grace)
            await asyncio.wait(self._tasks.values(), timeout=self._site.options.grace)
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        await self._presence.depart()

    @property
    def active(self) -> int:
        """How many concurrency slots are taken."""
        return len(self.drivers.keys() - self._site.idle.keys())

    async def sweep(self) -> datetime | None:
        """Start whatever is due, and say when the next run will be."""
        site = self._site
        async with self._sweeping:
            beat = min(site.options.lease / 6, HEARTBEAT)
            await self._every(beat, "beat", lambda: self._presence.beat(list(self.drivers)))
            if site.options.folder is None:
                await self._every(
                    1, "schedules", lambda: chores.fire_schedules(site, self._presence.foreign)
                )
            due = await site.database.read(
                leases.due,
                self._presence.id,
                site.clock.now(),
                limit=max(site.options.concurrency - self.active, 0),
                foreign=self._presence.foreign,
                folder=site.options.folder,
                desks=[*site.open_sessions],
                suspects=not any(driver.suspect for driver in self.drivers.values()),
            )
            for run_id in due.with_news:
                if driver := self.drivers.get(run_id):
                    driver.notify()
            if due.unclaimed:
                claims = await site.database.write(
                    leases.claim, self._presence.id, due.unclaimed, site.clock.now()
                )
                for claim in claims:
                    self._launch(claim)
            return due.next_at

    async def _serve(self) -> None:
        site, trouble = self._site, None
        while not self._stopping:
            pause = POLL
            try:
                if next_at := await self.sweep():
                    pause = min(POLL, (next_at - site.clock.now()).total_seconds())
                trouble = None
            except Exception as error:
                if type(error) is not trouble:
                    expected = isinstance(error, OutlastError)
                    log.error("%s The worker keeps trying.", error, exc_info=not expected)
                trouble = type(error)
            await doze(site.nudge, pause)

    async def _every(self, seconds: float, name: str, chore: Callable[[], Awaitable[None]]) -> None:
        now = self._site.clock.now()
        last = self._chores_at.get(name)
        if last is None or not last <= now < later(last, seconds):
            await chore()
            self._chores_at[name] = now

    def _launch(self, claim: Claim) -> None:
        # An earlier driver of the same run is on its way out, or behind the fence.
        driver = self.drivers[claim.run_id] = Driver(self._site, self._runner, claim)
        self._tasks[driver] = asyncio.create_task(
            self._drive(claim.run_id, driver), context=contextvars.Context()
        )

    async def _drive(self, run_id: str, driver: Driver) -> None:
        try:
            await driver.drive()
        except LeaseLost:
            log.warning(
                "The run %s has gone to another worker, as this one was silent.",
                run_id,
                extra={"run_id": run_id},
            )
        except Exception:
            log.exception(
                "Driving the run %s failed. It will be picked up again.",
                run_id,
                extra={"run_id": run_id},
            )
        finally:
            del self._tasks[driver]
            if self.drivers.get(run_id) is driver:
                del self.drivers[run_id]
            self._site.announce(run_id)
            self._site.announce()

"""What a worker does when Temporal gives it an activation, a signal, or the relay's job."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import TypeVar

from outlast.core.runs import DEFAULT_QUEUE
from outlast.engine.dispatcher import Admit, WorkerParts
from outlast.engine.jobs import Loop, cancel_all, start_all
from outlast.engine.run_executor import RunExecutor
from outlast.engine.store import claims, dispatches
from outlast.engine.temporal.outbox import Outbox
from outlast.engine.temporal.pollers import Attempt, Pollers, TryAgain
from outlast.engine.temporal.settings import TemporalSettings
from outlast.engine.temporal.workflows import ACTIVATION, RELAY, SIGNAL

T = TypeVar("T")

MOMENT = 0.01
PATIENCE = 1.0
CLAIM_TRIES = 3
"""A claim or a release passes over a run whose row another transaction has locked."""
LAST_RESORT = 4
"""After this many silent leases a worker loses its runs, even if Temporal has forgotten them."""


class TemporalDispatcher:
    name = "temporal"

    def __init__(self, settings: TemporalSettings, worker: WorkerParts) -> None:
        self.reserved = 0
        self._worker, self._context, self._pool = worker, worker.context, worker.pool
        self._settings, self._outbox = settings, Outbox(worker, settings)
        self._in_turn = asyncio.Lock()
        self._looks_owed = 0
        """Above 0 if a run may be leased to this worker, and have no executor."""
        self._last_recovery: tuple[str | None, float] = None, 0.0

    def opened(self) -> AbstractAsyncContextManager[None]:
        return self._outbox.opened()

    async def admit(self, admit: Admit[T], run_id: str) -> T:
        result = await self._context.database.write(admit, self._context.clock.now())
        self._context.announce()
        return result

    async def start(self) -> list[Loop]:
        await self.recover()
        handlers = {ACTIVATION: self._activate, SIGNAL: self._signal, RELAY: self._relay}
        pollers = Pollers(self._worker, self._settings, handlers, self._queues, self._has_room)
        jobs, beat = self._worker.jobs, self._context.options.beat
        return [
            pollers.run(),
            jobs.repeat("Freeing dropped runs", self._free_dropped, beat),
            jobs.repeat("Doing what the relay cannot", self._help_relay, 60, wait_first=True),
        ]

    async def sweep(self) -> datetime | None:
        context = self._context
        while True:
            await self._outbox.flush()
            async with self._worker.claiming:
                eligible = self._worker.eligible
                due = await context.database.read(claims.due, eligible, context.clock.now())
            if not due.claimable or not self._has_room() or self._pool.is_draining:
                return due.next_at
            await asyncio.sleep(MOMENT)

    async def finish(self) -> None:
        pass

    async def recover(self, suspect: str | None = None) -> None:
        """Free the runs of a worker that Temporal has found silent, unless the database hears it.

        After an outage of its own, Temporal finds every worker silent.
        """
        await asyncio.shield(self._recover(suspect))  # The lock must outlast the transaction.

    async def _recover(self, suspect: str | None) -> None:
        async with self._worker.claiming:
            last, at = self._last_recovery
            if suspect and suspect == last and time.monotonic() - at < self._context.options.beat:
                return  # Temporal has asked for another of the same worker's runs.
            await self._worker.detector.recover(
                self._pool.executors.__contains__, lambda id: 1 if id == suspect else LAST_RESORT
            )
            self._last_recovery = suspect, time.monotonic()

    async def _activate(self, attempt: Attempt) -> None:
        """Execute the run, and return when it has left this worker or needs no attempt."""
        for _ in range(CLAIM_TRIES):
            run = await self._context.database.read(dispatches.find, attempt.run_id)
            if run and run.holder and not attempt.is_first:
                await self.recover(suspect=run.holder)
                continue
            if run is None or run.holder or not run.is_due(self._context.clock.now()):
                return None
            if (run.kind, run.name) not in self._context.programs:
                await self.recover()  # To learn whether another worker has it.
            elif self._outbox.task_queue_of(run) != attempt.task_queue:
                # A deploy has moved it. Until that is over, the other queue may send it back.
                await asyncio.sleep(PATIENCE)
                return await self._outbox.tell(run)
            if ended := await asyncio.shield(self._claim(run.id)):
                await ended.wait()
                return None
            await asyncio.sleep(MOMENT)
        raise TryAgain("A living worker has the run, or only another worker has its code.")

    async def _claim(self, run_id: str) -> asyncio.Event | None:
        """Launch the run. A poll may have been open since before the last slot was taken."""
        self.reserved += 1
        give_up_at = time.monotonic() + PATIENCE
        try:
            async with self._in_turn:
                while not self._pool.is_draining and self._pool.active >= self._size:
                    if time.monotonic() > give_up_at:
                        raise TryAgain("The worker is full.")
                    await asyncio.sleep(MOMENT)
                async with self._worker.claiming:
                    if self._pool.is_draining:
                        raise TryAgain("The worker is stopping.")
                    return await self._launch(run_id)
        finally:
            self.reserved -= 1

    async def _launch(self, run_id: str) -> asyncio.Event | None:
        context, worker, ended = self._context, self._worker, asyncio.Event()

        def on_exit(executor: RunExecutor) -> None:
            ended.set()
            if executor.has_failed:
                self._looks_owed = CLAIM_TRIES
            if not executor.writer.has_ended_alone:
                context.announce()

        try:
            asked = worker.id, worker.eligible, 1, context.clock.now(), run_id
            claimed = await context.database.write(claims.claim, *asked)
        except Exception:
            self._looks_owed = CLAIM_TRIES  # Perhaps only the reply was lost.
            raise
        for claim in claimed:
            self._pool.launch(claim, on_exit)
        return ended if claimed else None

    async def _signal(self, attempt: Attempt) -> None:
        await self._outbox.signal(attempt.run_id)

    async def _relay(self, attempt: Attempt) -> None:
        """Do the deployment's polling, until this worker drains or Temporal chooses another."""
        context, jobs = self._context, self._worker.jobs
        if attempt.is_first:  # There was no relay, so Temporal is new or has lost its state.
            await context.database.write(dispatches.give_back, None)
        recovering = jobs.repeat("Finding forgotten runs", self.recover, context.options.beat)
        tasks = start_all([recovering, *jobs.of_deployment()])
        self._outbox.relays += 1
        context.announce()
        try:
            while not self._pool.is_draining:  # noqa: ASYNC110
                await asyncio.sleep(10 * MOMENT)
        finally:
            self._outbox.relays -= 1
            await cancel_all(tasks)
        raise TryAgain("The worker is stopping.")

    async def _free_dropped(self) -> None:
        if self._looks_owed:
            await self.recover()
            self._looks_owed -= 1

    async def _help_relay(self) -> None:
        """The relay passes over the schedules and the outcomes of programs that it lacks."""
        await self.recover()
        await self._worker.jobs.fire_schedules()
        await self._worker.jobs.apply_resolved()

    def _queues(self) -> set[str]:
        declared = {program.policy.queue for program in self._context.programs.values()}
        return {*(self._context.options.queues or {DEFAULT_QUEUE, *declared})}

    @property
    def _size(self) -> int:
        return self._context.options.concurrency

    def _has_room(self) -> bool:
        return self._pool.active + self.reserved < self._size

"""Executes one run, from the end of its journal until it finishes or has to wait.

The executor replays the journal, and then loops in `_cycle`. Workflow code has no side effects, and
steps start only after a commit. So no side effect depends on a result that is not yet stored.
"""

import asyncio
import time
from datetime import datetime, timedelta

from outlast.core import limits
from outlast.core.codec import Encoded
from outlast.core.errors import OutlastError
from outlast.core.journal import Origin
from outlast.durable.commands import RunStep
from outlast.durable.loop import between_tasks
from outlast.durable.nondeterminism import NondeterminismError
from outlast.durable.replay import replay
from outlast.durable.runner import Runner
from outlast.engine import transitions
from outlast.engine.activation import Activation
from outlast.engine.active_run import ActiveRun
from outlast.engine.context import EngineContext
from outlast.engine.crash_record import CrashRecord
from outlast.engine.handover import hand_over
from outlast.engine.instance_cache import CachedRun
from outlast.engine.loaded_run import LoadedRun
from outlast.engine.outcome_resolver import store_late_results
from outlast.engine.permit_tracker import PermitTracker
from outlast.engine.quarantine import Need
from outlast.engine.run_writer import FLUSH, RunWriter
from outlast.engine.step_executor import StepExecutor
from outlast.engine.store.claims import Claim
from outlast.engine.store.commit import CommitBatch, Signals, Transition
from outlast.engine.store.permits import RUN, PermitChanges
from outlast.engine.wait_tracker import WaitTracker
from outlast.engine.wakeups import Wakeups

BUSY = timedelta(seconds=1)
"""How soon a run is tried again, if there was no room for a process of its release."""


class RunExecutor:
    """Executes one claimed run until the run leaves this worker."""

    def __init__(self, context: EngineContext, runner: Runner, claim: Claim) -> None:
        self.wakeups = Wakeups()
        self.writer = RunWriter(context, claim, self.wakeups.wake)
        self.release: str | None = None
        """That of the code which it executes in this process."""
        self.has_failed = False
        """Whether it has raised, and so may have left the run leased to this worker."""
        self._crashes = CrashRecord(claim, context.clock.now())
        self._context, self._runner, self.claim = context, runner, claim
        self._run: ActiveRun | None = None
        self._is_draining = False

    async def execute(self) -> None:
        context, run_id, programs = self._context, self.claim.id, self._context.programs
        async with context.instances.lock(run_id):
            loaded = LoadedRun(context, run_id)
            if loaded.cached:
                context.instances.executing[run_id] = loaded.cached.instance
        try:
            async with loaded:
                await self._execute(loaded)
        finally:
            context.instances.executing.pop(run_id, None)
            context.quarantine.settle(run_id, Need(), is_waiting=False)
        if context.programs is not programs:  # That deploy woke only what was blocked by then.
            await self.writer.wake_if_blocked()

    async def _execute(self, loaded: LoadedRun) -> None:
        signals = await self.writer.open(loaded)
        transition = transitions.before_replay(self.claim, signals, self._crashes)
        transition = transition or await self._pass_limits(loaded.history.origin, signals)
        if transition := transition or await self._begin_trial():
            await self.writer.commit(CommitBatch().ending_in(transition))
            return
        try:
            cached = await loaded.replay(muted=self.claim.begun)
        except NondeterminismError as divergence:
            if transition := await self._go_on_elsewhere(divergence, signals):
                await self.writer.commit(CommitBatch().ending_in(transition))
            return
        run, batch = await self._resume(cached, signals)
        self.release = cached.release
        batch.columns |= {"release": self.release} if self.release != self.claim.release else {}
        last = await self._cycle(run, batch, signals)
        await run.steps.close()
        cached.position, cached.waits = self.writer.position, run.waits
        loaded.is_reusable = last.suspends and not run.instance.cancelled

    async def _cycle(
        self, run: ActiveRun, batch: CommitBatch, signals: Signals | None
    ) -> CommitBatch:
        """Repeat until the run leaves this worker, and return the batch with which it has."""
        resumed = set(run.instance.pending) if self.claim.begun else set()
        was_idle, on_trial = False, bool(self._crashes.trial.crashes)
        while True:
            # 1. Give the code what has happened, and let it run until it waits again.
            activation = Activation(run, batch, self._context.clock.now())
            if signals:
                run.held_by = None if signals.cancelled_at else signals.held_by
            arrivals = activation.arrivals(signals)
            try:
                await between_tasks(activation.deliver, arrivals)
            except NondeterminismError as divergence:
                # If it has not moved to this code yet, the next replay finds out where it goes on.
                has_moved = "release" not in batch.columns
                batch.columns.pop("release", None)
                again = Transition("queued", wake_at=activation.now)
                leaving = transitions.blocked(divergence) if has_moved else again
                await self.writer.commit(batch.ending_in(leaving))
                return batch

            # 2. Record abandoned calls, new commands, and whether the run leaves this worker.
            run.is_draining = self._is_draining
            activation.drop_abandoned()
            run.crashes.update(batch, () if run.instance.finished else run.instance.pending)
            ready = activation.begin_commands(signals is not None)
            if on_trial != bool((need := run.need(ready)).crashes):
                on_trial = batch.columns["on_trial"] = not on_trial
            is_idle = run.is_idle(ready)
            # A signal sets the status to `queued`, so set it again.
            if is_idle != was_idle or (is_idle and signals):
                batch.columns |= {"status": "waiting" if is_idle else "running", "retry_at": None}
            if not ready and not batch.permits.wanted:
                batch.ending_in(run.transition(activation.now, self._context.options.linger))

            # 3. Store all of that in one transaction.
            held_at, following = time.monotonic(), CommitBatch()
            if ready and all(step.is_local for step in ready) and batch.can_wait:
                following = self.writer.postpone(batch)
            elif not await self._commit(batch):
                return batch
            is_waiting = bool(run.held_back) or run.steps.has_markers
            run.quarantine.settle(self.claim.id, need, is_waiting=is_waiting)

            # 4. Only now start the steps.
            run.steps.markers_stored()
            run.permits.committed(batch.permits, ready := await self._unless_cancelled(run, ready))
            for step in ready:
                run.steps.launch(step, held_at, resumed=step.id in resumed)

            # 5. Sleep until a step ends, a signal arrives or a deadline passes.
            signals, batch, was_idle = await self._sleep(run), following, is_idle

    def drain(self) -> None:
        """Start no more steps, and release the run once its running steps have finished."""
        self._is_draining = True
        self.wakeups.wake()

    @property
    def next_at(self) -> datetime | None:
        """The run's next deadline. None if it has none, or if the executor is awake."""
        now = self._context.clock.now()
        return self._run.deadline(now) if self._run and self.wakeups.is_quiet else None

    async def close(self, *, has_lost_lease: bool) -> None:
        """Cancel the steps. After a lost lease, `once` steps finish and report late results."""
        if (run := self._run) is None:
            return
        try:
            if has_lost_lease:
                outcomes = [
                    *self.writer.unstored,
                    *await run.steps.finish(marked := run.steps.marked),
                ]
                await store_late_results(self._context, run.instance.origin, outcomes, marked)
        finally:
            await run.steps.close()

    async def _go_on_elsewhere(
        self, divergence: NondeterminismError, signals: Signals
    ) -> Transition | None:
        """Execute the run on its own release, or else return how it leaves."""
        context, later = (
            self._context,
            Transition("queued", wake_at=self._context.clock.now() + BUSY),
        )
        context.quarantine.settle(self.claim.id, Need(), is_waiting=False)
        try:
            if context.old_code is None:
                raise divergence
            async with context.old_code.process_for(self.claim.id, divergence) as process:
                if self._is_draining:
                    return later
                self.has_failed = await hand_over(
                    context, process, self.writer.claim, self.wakeups, lambda: self._is_draining
                )
        except NondeterminismError as refusal:
            return Transition("cancelled") if signals.cancelled_at else transitions.blocked(refusal)
        except OutlastError as error:
            if error.code != "busy":
                raise
            return later
        return None

    async def _pass_limits(self, origin: Origin, signals: Signals) -> Transition | None:
        """Return how the run leaves if a pause or a limit holds it back. A cancel passes all."""
        claim, program = self.claim, self._context.programs.get((origin.kind, origin.name))
        input = Encoded(origin.input, origin.exact)
        wanted = program.policy.limits(input, origin.partition) if program else []
        if claim.started_at:  # A pause and a rate are only for beginning.
            wanted = [limit for limit in wanted if limit.period is None]
        elif claim.is_paused:
            wanted.insert(0, limits.paused(origin.name))
        if signals.cancelled_at or not (wanted or claim.has_permits):
            return None
        changes = PermitChanges(wanted={RUN: wanted})
        while RUN not in changes.answers:  # Ask again if only the commit's reply was lost.
            await self.writer.commit(CommitBatch(permits=changes))
        if held := changes.answers[RUN]:
            return Transition("queued", wake_at=held.until, held_back=held.label)
        return None

    async def _begin_trial(self) -> Transition | None:
        """A suspect replays only on trial, because its own code may be what kills the worker."""
        if not (trial := self._crashes.trial).crashes:
            return None
        while not self._context.quarantine.request(self.claim.id, trial):
            if self._is_draining:
                return Transition("queued", wake_at=self._context.clock.now())
            await asyncio.sleep(FLUSH / 5)
        await self.writer.commit(CommitBatch(columns={"on_trial": True}))
        return None

    async def _resume(self, cached: CachedRun, signals: Signals) -> tuple[ActiveRun, CommitBatch]:
        context, claim, instance, batch = self._context, self.claim, cached.instance, CommitBatch()
        origin, now = instance.origin, context.clock.now()
        context.instances.executing[claim.id] = instance
        emit, wake = self.writer.emit, self.wakeups.wake
        permits = PermitTracker(wake, has_rows=claim.has_permits)
        steps = StepExecutor(
            origin, context.clock, context.lease, self._runner, emit, wake, permits
        )
        waits = cached.waits or WaitTracker(cached.instance.origin)
        run = self._run = ActiveRun(
            instance, steps, waits, self._crashes, context.quarantine, permits
        )
        if cached.waits is None:
            waits.resume(instance.pending, signals, batch)
        if not claim.begun:
            began = {"started_at": claim.started_at or now, "epoch": origin.started_at}
            batch.columns = {**began, **instance.program.stamp}
        else:
            run.crashes.note_in_flight(instance.pending.values(), now)
        if any(isinstance(each, RunStep) and each.started for each in instance.pending.values()):
            run.resolved = await self.writer.resolved_outcomes()
        return run, batch

    async def _commit(self, batch: CommitBatch) -> bool:
        """Commit a batch, and return whether this worker still holds the run."""
        if self._context.options.rehearse and batch.suspends:
            await self._rehearse(batch)
        is_held = await self.writer.commit(batch)
        if is_held and batch.transition:
            self.wakeups.signal()  # The run was not suspended, because a signal arrived meanwhile.
        elif batch.opened:
            # An early hook value or a finished child may have closed a new wait already.
            self._context.alerts.due.set()
        return is_held

    async def _rehearse(self, batch: CommitBatch) -> None:
        """Replay the run now, so that its author learns at once if it cannot be resumed."""
        history = self.writer.history_with(batch)
        try:
            await replay(self._context.program(history.origin.kind, history.origin.name), history)
        except NondeterminismError as divergence:
            batch.ending_in(transitions.blocked(divergence))

    async def _unless_cancelled(self, run: ActiveRun, ready: list[RunStep]) -> list[RunStep]:
        """Return the steps to launch, or none if the run has just been cancelled.

        A signal from another process can arrive late, and no `once` step may begin after a cancel.
        So this asks the database before such a step.
        """
        has_once_step = any(step.started for step in ready)
        if not has_once_step or run.instance.cancelled or not await self.writer.is_cancelled():
            return ready
        for step in ready:
            step.started = False
        self.wakeups.signal()
        return []

    async def _sleep(self, run: ActiveRun) -> Signals | None:
        """Sleep until there is work. Return fresh signals after a signal or a deadline.

        A deadline needs fresh signals too, because an answer may have arrived just before it.
        """
        clock = self._context.clock
        deadline = run.deadline(clock.now()) if run.may_start_steps else None
        seconds = FLUSH if deadline is None else (deadline - clock.now()).total_seconds()
        has_signals = await self.wakeups.sleep(min(seconds, FLUSH, self.writer.flush_in))
        if has_signals or (deadline and deadline <= clock.now()):
            return await self.writer.fetch_signals()
        return None

"""Executes one run, from the end of its journal until it finishes or has to wait.

The executor replays the journal, and then loops in `_cycle`. Workflow code has no side effects, and
steps start only after a commit. So no side effect depends on a result that is not yet stored.
"""

import contextlib
from collections.abc import AsyncIterator
from datetime import datetime

from outlast.core.journal import History
from outlast.durable.commands import RunStep
from outlast.durable.instance import WorkflowInstance
from outlast.durable.loop import between_tasks
from outlast.durable.nondeterminism import NondeterminismError
from outlast.durable.replay import replay
from outlast.durable.runner import Runner
from outlast.engine import transitions
from outlast.engine.activation import Activation
from outlast.engine.active_run import ActiveRun
from outlast.engine.context import EngineContext
from outlast.engine.run_writer import FLUSH, RunWriter
from outlast.engine.step_executor import StepExecutor
from outlast.engine.store.commit import CommitBatch, Signals, Transition
from outlast.engine.store.leases import Claim
from outlast.engine.wait_tracker import WaitTracker
from outlast.engine.wakeups import Wakeups


class RunExecutor:
    """Executes one claimed run until the run leaves this worker."""

    def __init__(self, context: EngineContext, runner: Runner, claim: Claim) -> None:
        self.writer, self.wakeups = RunWriter(context, claim), Wakeups()
        self.crashes = claim.crashes
        """How many workers have died with this run since it last made progress."""
        self._context, self._runner, self._claim = context, runner, claim
        self._run: ActiveRun | None = None
        self._is_draining = False

    async def execute(self) -> None:
        history, signals = await self.writer.open()
        if transition := transitions.before_replay(self._claim, signals):
            await self.writer.commit(CommitBatch().ending_in(transition))
            return
        try:
            async with self._replayed(history) as run:
                await self._cycle(run, signals)
        except NondeterminismError as divergence:
            blocked = transitions.blocked(divergence)
            transition = Transition("cancelled") if signals.cancelled_at else blocked
            await self.writer.commit(CommitBatch().ending_in(transition))

    async def _cycle(self, run: ActiveRun, first_signals: Signals) -> None:
        resumed = set(run.instance.pending) if self._claim.begun else set()
        batch, was_idle = self._first_batch(run, first_signals), False
        signals: Signals | None = first_signals
        while True:
            # 1. Give the code what has happened, and let it run until it waits again.
            activation = Activation(run, batch, self._context.clock.now())
            if signals:
                run.held_by = None if signals.cancelled_at else signals.held_by
            arrivals = activation.arrivals(signals)
            try:
                await between_tasks(activation.deliver, arrivals)
            except NondeterminismError as divergence:
                await self.writer.commit(batch.ending_in(transitions.blocked(divergence)))
                return
            if arrivals and self.crashes:
                self.crashes = batch.columns["crashes"] = 0

            # 2. Record abandoned calls, new commands, and whether the run leaves this worker.
            run.is_draining = self._is_draining
            activation.drop_abandoned()
            ready = activation.begin_commands()
            is_idle = run.is_idle(ready)
            # A signal sets the status to `queued`, so set it again.
            if is_idle != was_idle or (is_idle and signals):
                batch.columns["status"] = "waiting" if is_idle else "running"
            if not ready:
                batch.ending_in(run.transition(activation.now, self._context.options.linger))

            # 3. Store all of that in one transaction.
            if not await self._commit(batch):
                return

            # 4. Only now start the steps.
            run.steps.markers_stored()
            for step in await self._unless_cancelled(run, ready):
                run.steps.launch(step, resumed=step.id in resumed)

            # 5. Sleep until a step ends, a signal arrives or a deadline passes.
            signals, batch, was_idle = await self._sleep(run), CommitBatch(), is_idle

    def drain(self) -> None:
        """Start no more steps, and release the run once its running steps have finished."""
        self._is_draining = True
        self.wakeups.wake()

    @property
    def next_at(self) -> datetime | None:
        """The run's next deadline. None if it has none, or if the executor is awake."""
        now = self._context.clock.now()
        return self._run.deadline(now) if self._run and self.wakeups.is_quiet else None

    @contextlib.asynccontextmanager
    async def _replayed(self, history: History) -> AsyncIterator[ActiveRun]:
        origin, context = history.origin, self._context
        instance = WorkflowInstance(context.program(origin.kind, origin.name), origin)
        steps = StepExecutor(
            origin, context.clock, self._runner, self.writer.emit, self.wakeups.wake
        )
        self._run = ActiveRun(instance, steps, WaitTracker(origin.run_id))
        try:
            await between_tasks(instance.replay, history.journal, muted=self._claim.begun)
            yield self._run
        finally:
            await steps.close()
            await between_tasks(instance.close)

    def _first_batch(self, run: ActiveRun, signals: Signals) -> CommitBatch:
        batch, instance = CommitBatch(), run.instance
        if not self._claim.begun:
            now, epoch = self._context.clock.now(), instance.origin.started_at
            batch.columns = {"started_at": now, "epoch": epoch, **instance.program.stamp}
        run.waits.resume(instance.pending, signals, batch)
        return batch

    async def _commit(self, batch: CommitBatch) -> bool:
        """Commit a batch, and return whether this worker still holds the run."""
        if self._context.options.rehearse and batch.suspends:
            await self._rehearse(batch)
        is_held = await self.writer.commit(batch)
        if is_held and batch.transition:
            self.wakeups.signal()  # The run was not suspended, because a signal arrived meanwhile.
        elif batch.opened:
            # An early hook value or a finished child may have closed a new wait already.
            self._context.work_due.set()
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
        has_signals = await self.wakeups.sleep(min(seconds, FLUSH))
        if has_signals or (deadline and deadline <= clock.now()):
            return await self.writer.fetch_signals()
        return None

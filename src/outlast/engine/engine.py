"""The engine's interface for higher layers: start runs, control them and follow their events."""

import asyncio
import dataclasses
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Unpack
from urllib.parse import quote

from outlast.core.codec import Json, dumps, loads
from outlast.core.durations import later
from outlast.core.errors import OutlastError
from outlast.core.events import ChildEnded, ChildStarted, Event, WaitClosed, WaitOpened
from outlast.core.ids import new_id, wait_id
from outlast.core.runs import Run, RunKind, Wait
from outlast.core.signed_urls import UrlSigner
from outlast.core.timeline import timeline
from outlast.db.transaction import Tx
from outlast.durable.commands import OpenWait
from outlast.durable.instance import Program
from outlast.durable.scope import current_step, require_step
from outlast.engine import history_reset, logs, recovery
from outlast.engine.context import EngineContext, wait_or_timeout
from outlast.engine.dispatcher import DispatcherFactory
from outlast.engine.new_runs import StartOptions, new_run, new_runs
from outlast.engine.run_writer import RunWriter
from outlast.engine.store import (
    admission,
    holds,
    journal,
    permits,
    run_admin,
    runs,
    stop_conditions,
    waits,
)
from outlast.engine.store.admission import NewRun
from outlast.engine.store.concurrency import key_for
from outlast.engine.store.stop_conditions import Until
from outlast.engine.wait_tracker import wait_for
from outlast.engine.worker import Worker


class Engine:
    def __init__(
        self, context: EngineContext, links: UrlSigner, new_dispatcher: DispatcherFactory
    ) -> None:
        self.context = context
        self.links = links
        self.services = context.services
        self.worker = Worker(context, self, new_dispatcher)
        self._database = context.database
        logs.install()

    async def deploy(
        self, programs: Mapping[tuple[RunKind, str], Program], release: str | None
    ) -> None:
        """Use these programs from each run's next replay on, and wake blocked runs to try them."""
        self.context.programs, self.context.release = programs, release
        await self.context.instances.evict(0)
        await self.worker.show_deploy()
        for wake in (runs.wake_blocked, permits.wake_one_of_each):
            await self._database.write(wake, self.context.clock.now())
        self.context.announce()

    def find(self, kind: RunKind, name: str) -> Program:
        if program := self.context.programs.get((kind, name)):
            return program
        problem = f"The workspace has no {kind} {name[:200]!r}."
        other: RunKind = "workflow" if kind == "agent" else "agent"
        if (other, name) in self.context.programs:
            problem += f" That is the name of one of its {other}s."
        raise OutlastError(
            "agent_not_found" if kind == "agent" else "workflow_not_found",
            f"{problem} `outlast doctor` and /api/manifest list what it has.",
        )

    async def admit(self, new: NewRun) -> Run:
        """Queue a run. A run started by another run is exempt from the backlog limit.

        The run that starts it may be the one that is clearing the backlog.
        """
        backlog = None if current_step() else self.context.options.backlog
        new = self._from_here(new)
        return await self.worker.dispatcher.admit(
            lambda tx, now: admission.admit(tx, new, now, backlog), new.id
        )

    async def start_many(
        self, name: str, inputs: Sequence[object], key: str | None, **options: Unpack[StartOptions]
    ) -> list[str]:
        """Start root runs of a workflow, all or none. A repeat with the same `key` starts none."""
        batch = await asyncio.to_thread(new_runs, self.find("workflow", name), inputs, key, options)
        batch = [*map(self._from_here, batch)]
        now, backlog = self.context.clock.now(), self.context.options.backlog
        ids = await self._database.write(admission.admit_many, batch, now, backlog) if batch else []
        self.context.announce()
        return ids

    def _from_here(self, new: NewRun) -> NewRun:
        context = self.context
        return dataclasses.replace(new, folder=context.options.folder, release=context.release)

    # The `Runner` protocol, for steps and scripts.

    async def start(
        self,
        kind: RunKind,
        name: str,
        input: object,
        *,
        id: str | None,
        **options: Unpack[StartOptions],
    ) -> Run:
        return await self.admit(new_run(self.find(kind, name), input, id, current_step(), options))

    async def cancel(self, run_id: str) -> Run:
        run = await self._database.write(holds.cancel, run_id, self.context.clock.now())
        self.context.announce()
        return run

    async def join(self, run_id: str) -> Run:
        if (step := current_step()) is None:
            return await self.until(stop_conditions.finished, run_id)
        child = await self._database.read(runs.get, run_id)
        step.emit(ChildStarted(run_id=run_id, kind=child.kind, name=child.name))
        command = OpenWait(
            kind="child", name="join", title=f"Waiting for {child.name}", token=run_id
        )
        await self._wait_in_step(
            command, step.step.step_id + run_id, stop_conditions.finished, run_id
        )
        child = await self._database.read(runs.get, run_id)
        step.emit(ChildEnded(run_id=run_id, status=child.status))
        return child

    async def hold(self, command: OpenWait) -> Wait:
        step = require_step()
        key, holder = step.key_for(command.title, command.payload), step.origin.run_id

        def closed(tx: Tx, run_id: str, now: datetime) -> bool:
            return waits.get(tx, wait_id(holder, key)).status != "pending"

        return await self._wait_in_step(command, key, closed, holder)

    async def _wait_in_step(self, command: OpenWait, key: str, over: Until, watched: str) -> Wait:
        step, context = require_step(), self.context
        holder = step.origin.run_id
        wait = wait_for(
            command, wait_id(holder, key), holder, step.origin.tenant, context.clock.now()
        )

        def open_it(tx: Tx) -> None:
            waits.hold(tx, wait)
            if command.kind == "child":
                permits.lend(tx, holder, step.step.step_id, wait.created_at)

        await self._database.write(open_it)
        context.announce()
        step.emit(WaitOpened(wait=wait))
        try:
            with context.idling(holder):
                await self.until(over, watched)
        except asyncio.CancelledError:
            await self._database.write(waits.settle, [wait.id], context.clock.now())
            raise
        wait = await self._database.read(waits.get, wait.id)
        step.emit(WaitClosed(wait=wait))
        return wait

    def idling(self) -> AbstractContextManager[None]:
        return self.context.idling(require_step().origin.run_id)

    def hook_url(self, token: str, lifetime: float) -> str:
        path = f"/api/hooks/{quote(token, safe='')}/resume"
        step, expires_at = current_step(), later(self.context.clock.now(), lifetime)
        query = {"tenant": step.origin.tenant} if step and step.origin.tenant else {}
        return self.links.sign(path, ["hook", token, *query.values()], expires_at, **query)

    # Runs that have stopped.

    async def retry(self, run_id: str, *, may_repeat: bool = False) -> Run:
        return await recovery.retry(self.context, run_id, may_repeat=may_repeat)

    async def fork(self, run_id: str, step: int) -> Run:
        """Start a new run that reuses the results before `step`, and executes the rest again."""
        now = self.context.clock.now()
        history = await self._database.read(journal.history, run_id, now)
        origin, rows = history.origin, timeline(history.journal)
        if not 1 <= step <= len(rows) + 1:
            problem = f"The run {run_id} has {len(rows)} steps, so it cannot fork from step {step}."
            raise OutlastError("step_not_found", problem)
        program = self.find(origin.kind, origin.name)
        source = await self._database.read(runs.get, run_id)
        if origin.trial:
            raise OutlastError("run_state_conflict", "A run of an eval cannot be forked.")
        if source.parent_id and source.session_id:
            raise OutlastError("run_state_conflict", "A subtask is forked by forking its parent.")
        fork_id, afresh = new_id("run"), {row.id for row in rows[step - 1 :]}
        # Replay with the fork's id, to detect now any step whose arguments held the source's id.
        history = history.model_copy(
            update={"origin": origin.model_copy(update={"run_id": fork_id})}
        )
        entries = await history_reset.without(program, history, afresh, uncancel=True)
        concurrency_key = key_for(origin.name, program.concurrency, origin.session_id)
        new = NewRun(
            id=fork_id,
            request=fork_id,
            forked_from=run_id,
            release=self.context.release,
            exact_input=origin.exact,
            key_id=source.key_id,
            caller=source.caller,
            tenant=source.tenant,
            priority=source.priority,
            folder=source.folder,
            pinned_to=concurrency_key if source.folder and source.session_id else None,
            concurrency_key=concurrency_key,
            **origin.model_dump(include={"kind", "name", "input", "session_id"}),
        )
        if entries:
            new = dataclasses.replace(
                new, seed=origin.seed, epoch=origin.started_at, generation=origin.generation
            )
        run = await self._database.write(run_admin.fork, new, entries, now)
        self.context.announce()
        return run

    # Following a run.

    async def until(self, condition: Until, run_id: str) -> Run:
        def look(tx: Tx, now: datetime) -> Run | None:
            return runs.get(tx, run_id) if condition(tx, run_id, now) else None

        with self.context.watcher.listen(run_id) as changed:
            while True:
                if self._may_hold(condition, run_id) and (
                    run := await self._database.read(look, self.context.clock.now())
                ):
                    return run
                self.context.watcher.ask(run_id)
                await wait_or_timeout(changed, None)

    async def result(self, run_id: str) -> Json:
        """Wait for a run's output. That of a run which completes here needs no query."""
        with self.context.watcher.listen(run_id) as changed:
            while self.context.is_at_work(run_id):
                writer = self.worker.executors[run_id].writer
                await wait_or_timeout(changed, None)
                if writer.completion:
                    return loads(dumps(writer.completion.output))
        return (await self.until(stop_conditions.stopped, run_id)).result()

    async def follow(
        self, run_id: str, after: int = 0, until: Until = stop_conditions.finished
    ) -> AsyncGenerator[Event]:
        """Yield a run's events after a `seq`, first stored and then live, until `until` holds."""

        def look(tx: Tx, now: datetime) -> tuple[bool, list[Event]]:
            # Check the condition first, so that the events committed with it are also read.
            return until(tx, run_id, now), journal.events_after(tx, run_id, after)

        writer: RunWriter | None = None
        with self.context.watcher.listen(run_id, for_events=True) as changed:
            while True:
                if run_id in self.context.executing:
                    writer = self.worker.executors[run_id].writer
                elif writer and not writer.completion:
                    writer = None
                events = writer.events_after(after) if writer else None
                over = bool(writer and writer.completion)  # Then every condition holds.
                if events is None or (not (events or over) and self._may_hold(until, run_id)):
                    over, events = await self._database.read(look, self.context.clock.now())
                for event in events:
                    after = event.seq
                    yield event
                if not events:
                    if over:
                        return
                    if self.context.is_closing:
                        problem = f"This server is stopping. The run {run_id} goes on."
                        raise OutlastError("not_ready", problem)
                    self.context.watcher.ask(run_id)
                    await wait_or_timeout(changed, None)

    def _may_hold(self, condition: Until, run_id: str) -> bool:
        """Whether the condition could be true, and so is worth a database query.

        A run that is executing in this process notifies its listeners when it leaves the worker.
        """
        return not self.context.is_at_work(run_id) or condition is stop_conditions.exists

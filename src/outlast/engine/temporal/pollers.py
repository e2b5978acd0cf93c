"""Polling Temporal's task queues, on a thread and an event loop of their own.

So a step that blocks the worker's loop does not stop the activities' heartbeats. They stop when
the worker's own heartbeat does: after `max_block`, or when it cannot reach the database.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio import worker as sdk
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from outlast.core.errors import OutlastError
from outlast.engine.dispatcher import WorkerParts
from outlast.engine.temporal import workflows
from outlast.engine.temporal.connection import calling, connect
from outlast.engine.temporal.settings import TemporalSettings
from outlast.engine.temporal.workflows import RELAY, Order

POLLING = "Polling Temporal"
LOOK_EVERY = 0.1
BLOCKED_AFTER = 2.0
MAX_RELAY_TIMEOUT = 10.0
"""No timer fires for this many seconds after the relay's worker has died."""
SHUTDOWN = 2.0
"""The seconds for which a worker that has stopped waits until Temporal has its last replies."""


class TryAgain(Exception):
    """Raised by a handler, to have Temporal give the activity to a worker again. It is shown."""


@dataclass(frozen=True)
class Attempt:
    run_id: str
    """Empty for the relay."""
    task_queue: str
    is_first: bool


Handler = Callable[[Attempt], Coroutine[Any, Any, None]]


class Pollers:
    def __init__(
        self,
        worker: WorkerParts,
        settings: TemporalSettings,
        handlers: Mapping[str, Handler],
        queues: Callable[[], Collection[str]],
        has_room: Callable[[], bool],
    ) -> None:
        """`handlers` are by activity, and run on the worker's loop. `queues` may grow."""
        self._worker, self._context, self._settings = worker, worker.context, settings
        self._activities = [self._activity(name, handler) for name, handler in handlers.items()]
        self._queues, self._has_room = queues, has_room
        self._signals = settings.own(worker.id)
        self._loop_seen_at = time.monotonic()
        self._stopping = threading.Event()

    async def run(self) -> None:
        """Poll until the worker drains, and serve what was begun until this is cancelled."""
        self._workers_loop, ended = asyncio.get_running_loop(), Future[None]()

        def run() -> None:
            try:
                with ThreadPoolExecutor(1, "outlast-temporal-workflows") as self._executor:
                    asyncio.run(self._supervise())
            finally:
                ended.set_result(None)

        threading.Thread(target=run, name="outlast-temporal", daemon=True).start()
        try:
            while True:
                self._loop_seen_at = time.monotonic()
                await asyncio.sleep(BLOCKED_AFTER / 4)
        finally:
            self._stopping.set()
            await asyncio.to_thread(wait, [ended], SHUTDOWN)

    def _is_wanted(self, task_queue: str) -> bool:
        """A worker that drains still takes the signals for its runs."""
        is_open = task_queue == self._signals or not self._worker.pool.is_draining
        return is_open and not self._stopping.is_set()

    @property
    def _is_blocked(self) -> bool:
        return time.monotonic() - self._loop_seen_at > BLOCKED_AFTER

    async def _supervise(self) -> None:
        """Keep a poller on each task queue, and keep the relay's workflow open."""
        settings, loop = self._settings, asyncio.get_running_loop()
        timeout = min(self._context.options.lease, MAX_RELAY_TIMEOUT)
        pollers: dict[str, asyncio.Task[None]] = {}
        client, check_at = None, 0.0
        while self._is_wanted(settings.for_any_worker):
            if loop.time() >= check_at:
                check_at = loop.time() + 1
                with self._context.problems.watching(POLLING):
                    for name in [name for name, task in pollers.items() if task.done()]:
                        pollers.pop(name).result()
                    async with calling(settings):
                        client = client or await connect(settings, self._worker.id)
                        await workflows.start(
                            client,
                            RELAY,
                            Order("", timeout),
                            id=settings.own("relay"),
                            task_queue=settings.for_any_worker,
                        )
                    check_at = loop.time() + timeout
            for name, has_room in self._task_queues().items():
                if client and name not in pollers:
                    pollers[name] = asyncio.create_task(self._poll(client, name, has_room))
            await asyncio.sleep(LOOK_EVERY)
        await asyncio.gather(*pollers.values(), return_exceptions=True)

    def _task_queues(self) -> dict[str, Callable[[], bool]]:
        """Each with the function that says whether to take an activity from it now."""
        of_runs = map(self._settings.task_queue_of, self._queues())
        return {
            **dict.fromkeys(of_runs, lambda: self._has_room() and not self._is_blocked),
            self._settings.for_any_worker: lambda: not self._is_blocked,
            self._signals: lambda: True,
        }

    async def _poll(self, client: Client, task_queue: str, has_room: Callable[[], bool]) -> None:
        few, two = sdk.FixedSizeSlotSupplier(10), sdk.PollerBehaviorSimpleMaximum(2)
        poller = sdk.Worker(
            client,
            task_queue=task_queue,
            workflows=[workflows.Activation, workflows.Signal, workflows.Relay],
            activities=self._activities,
            workflow_runner=sdk.UnsandboxedWorkflowRunner(),
            workflow_task_executor=self._executor,
            build_id="outlast",
            # A cached workflow would wait for its own worker, even if that has died.
            max_cached_workflows=0,
            # Or an activity would pass by the task queue, with its priorities and its fairness.
            disable_eager_activity_execution=True,
            tuner=sdk.WorkerTuner.create_composite(
                workflow_supplier=few,
                activity_supplier=_Slots(has_room),
                local_activity_supplier=few,
                nexus_supplier=few,
            ),
            activity_task_poller_behavior=two,
            workflow_task_poller_behavior=two,
            max_heartbeat_throttle_interval=timedelta(seconds=self._context.options.beat / 2),
            graceful_shutdown_timeout=timedelta(seconds=self._context.options.grace + SHUTDOWN),
        )
        running = asyncio.create_task(poller.run())
        while self._is_wanted(task_queue) and not running.done():
            await asyncio.wait([running], timeout=LOOK_EVERY)
        await poller.shutdown()
        await running

    def _activity(self, name: str, handler: Handler) -> Callable[[str], Awaitable[None]]:
        @activity.defn(name=name)
        async def perform(run_id: str) -> None:
            info = activity.info()
            try:
                await self._hand_over(handler, Attempt(run_id, info.task_queue, info.attempt == 1))
                return
            except TryAgain as request:
                reason = str(request)
            except Exception as error:  # Its text stays here, because Temporal would store it.
                reason = "The worker met an error, which is in its log."
                trace = not isinstance(error, OutlastError)
                problem = "Temporal's activity %s failed, and will be tried again. %s"
                logging.getLogger("outlast").warning(problem, name, error, exc_info=trace)
            raise ApplicationError(reason, category=ApplicationErrorCategory.BENIGN)

        return perform

    async def _hand_over(self, handler: Handler, attempt: Attempt) -> None:
        if not self._is_wanted(attempt.task_queue):
            raise TryAgain("The worker is stopping.")
        has_begun = False

        async def handle() -> None:
            nonlocal has_begun
            has_begun = True
            await handler(attempt)

        handed = asyncio.run_coroutine_threadsafe(handle(), self._workers_loop)
        handling = asyncio.wrap_future(handed)
        try:
            while not (await asyncio.wait([handling], timeout=self._context.options.beat / 2))[0]:
                if self._is_blocked and not (has_begun and attempt.run_id):
                    raise TryAgain(
                        "The worker's event loop is blocked, and it has no run for this."
                    )
                if self._context.lease.is_beating:
                    activity.heartbeat()
            if handling.cancelled():
                raise TryAgain("The worker has stopped.")
            handling.result()
        finally:
            handling.cancel()


class _Slots(sdk.CustomSlotSupplier):
    """Polls only while the worker has room. It counts for itself, as a run may give its slot up."""

    def __init__(self, has_room: Callable[[], bool]) -> None:
        self._has_room = has_room

    async def reserve_slot(self, ctx: sdk.SlotReserveContext) -> sdk.SlotPermit:
        while not self._has_room():  # noqa: ASYNC110
            await asyncio.sleep(LOOK_EVERY / 10)
        return sdk.SlotPermit()

    def try_reserve_slot(self, ctx: sdk.SlotReserveContext) -> None:
        return None

    def mark_slot_used(self, ctx: sdk.SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: sdk.SlotReleaseContext) -> None:
        pass

"""Our three workflows on Temporal. Each runs one activity, of its own name, until that succeeds."""

from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import Priority, RetryPolicy, WorkflowIDConflictPolicy

ACTIVATION, SIGNAL, RELAY = "outlast.activation", "outlast.signal", "outlast.relay"

_NO_LIMIT = timedelta(days=3_650)
_SIGNAL_LIFETIME = timedelta(minutes=1)
"""The task queue of a worker that has died is never polled again."""


@dataclass(frozen=True)
class Order:
    """All that Temporal stores of ours."""

    run_id: str
    timeout: float
    """The seconds without a heartbeat after which the activity goes to another worker."""


async def start(
    client: Client,
    kind: str,
    order: Order,
    *,
    id: str,
    task_queue: str,
    priority: Priority = Priority.default,
) -> None:
    """Start a workflow, unless one with this id is open."""
    await client.start_workflow(
        kind,
        order,
        id=id,
        task_queue=task_queue,
        priority=priority,
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        task_timeout=timedelta(seconds=min(max(order.timeout, 1), 5)),
        execution_timeout=_SIGNAL_LIFETIME if kind == SIGNAL else None,
    )


async def _perform(activity: str, order: Order) -> None:
    timeout = timedelta(seconds=order.timeout)
    await workflow.execute_activity(
        activity,
        order.run_id,
        start_to_close_timeout=_NO_LIMIT,
        heartbeat_timeout=timeout,
        retry_policy=RetryPolicy(initial_interval=timeout / 100, maximum_interval=timeout / 6),
    )


@workflow.defn(name=ACTIVATION)
class Activation:
    """Executes a run, on any worker of its queue."""

    @workflow.run
    async def run(self, order: Order) -> None:
        await _perform(ACTIVATION, order)


@workflow.defn(name=SIGNAL)
class Signal:
    """Tells the worker that executes a run to fetch its signals, such as a cancel."""

    @workflow.run
    async def run(self, order: Order) -> None:
        await _perform(SIGNAL, order)


@workflow.defn(name=RELAY)
class Relay:
    """Has one worker of the fleet watch the clock and the outbox."""

    @workflow.run
    async def run(self, order: Order) -> None:
        await _perform(RELAY, order)

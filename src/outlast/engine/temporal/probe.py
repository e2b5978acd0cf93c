"""Checking a Temporal server. No call of its API says if fairness is on."""

import asyncio
from datetime import timedelta

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    DescribeNamespaceRequest,
    GetSystemInfoRequest,
    PollWorkflowTaskQueueRequest,
)
from temporalio.client import Client
from temporalio.common import Priority

from outlast.core.ids import new_id
from outlast.engine.temporal.connection import calling, connect
from outlast.engine.temporal.settings import TemporalSettings

MANY, FEW, TAKEN = 64, 16, 10
SETTLE = 1.5
"""The seconds for a workflow's first task to reach its task queue."""
LIFETIME = timedelta(minutes=1)


async def reach(settings: TemporalSettings) -> tuple[Client, str]:
    """Return a client and the server's version."""
    async with calling(settings):
        client = await connect(settings, "outlast doctor")
        found = await client.workflow_service.get_system_info(GetSystemInfoRequest())
    return client, found.server_version


async def require_namespace(client: Client, settings: TemporalSettings) -> None:
    async with calling(settings):
        request = DescribeNamespaceRequest(namespace=settings.namespace)
        await client.workflow_service.describe_namespace(request)


async def is_fair(client: Client, settings: TemporalSettings) -> bool:
    """Queue many workflows with one fairness key and then few with another, and see which come.

    They are on a task queue of their own, execute nothing, and time out after a minute.
    """
    queue = settings.own(new_id("probe"))

    async def start(key: str, number: int) -> None:
        async with calling(settings):
            await client.start_workflow(
                key,
                id=f"{queue}/{key}-{number}",
                task_queue=queue,
                priority=Priority(fairness_key=key),
                execution_timeout=LIFETIME,
                task_timeout=LIFETIME,
            )

    async def take() -> str:
        async with calling(settings):
            asked = TaskQueue(name=queue)
            request = PollWorkflowTaskQueueRequest(namespace=settings.namespace, task_queue=asked)
            task = await client.workflow_service.poll_workflow_task_queue(request)
        return task.workflow_type.name

    for key, count in {"many": MANY, "few": FEW}.items():
        await asyncio.gather(*(start(key, number) for number in range(count)))
        await asyncio.sleep(SETTLE)
    return [await take() for _ in range(TAKEN)].count("few") > 1

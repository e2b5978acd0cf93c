"""A workflow that is written for Temporal itself, with an activity for each step."""

import time
import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.ours import WARM_UP


@activity.defn
async def add_one(number: int) -> int:
    return number + 1


@workflow.defn
class Sequential:
    @workflow.run
    async def run(self, count: int) -> int:
        total, limit = 0, timedelta(minutes=1)
        for _ in range(count):
            total = await workflow.execute_activity(add_one, total, start_to_close_timeout=limit)
        return total


async def sequential(address, count):
    client, queue = await Client.connect(address), uuid.uuid4().hex
    code = {"workflows": [Sequential], "activities": [add_one]}
    async with Worker(
        client, task_queue=queue, workflow_runner=UnsandboxedWorkflowRunner(), **code
    ):
        for steps in (WARM_UP, count):
            began, id = time.perf_counter(), f"{queue}-{steps}"
            done = client.execute_workflow(Sequential.run, steps, id=id, task_queue=queue)
            assert await done == steps
        return time.perf_counter() - began

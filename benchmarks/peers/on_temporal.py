import asyncio
import shutil
import sys
import time
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

TUNED = """
--sqlite-pragma journal_mode=WAL
--dynamic-config-value history.transferProcessorMaxPollRPS=1000
"""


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


async def main(count):
    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=shutil.which("temporal"),
        dev_server_database_filename="peer.db",
        dev_server_extra_args=TUNED.split(),
    )
    code = {
        "workflows": [Sequential],
        "activities": [add_one],
        "workflow_runner": UnsandboxedWorkflowRunner(),
    }
    async with server, Worker(server.client, task_queue="q", **code):
        for steps in (10, count):
            began = time.perf_counter()
            done = server.client.execute_workflow(
                Sequential.run, steps, id=str(steps), task_queue="q"
            )
            assert await done == steps
        took = time.perf_counter() - began
    print(took / count)


asyncio.run(main(int(sys.argv[1])))

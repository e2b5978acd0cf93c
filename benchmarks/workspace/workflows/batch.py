import asyncio

from outlast import request_approval, step, workflow
from outlast.flow import MaxConcurrent


@step
async def wait_on_io(seconds: float) -> None:
    await asyncio.sleep(seconds)


@workflow
async def batch(seconds: float) -> None:
    await wait_on_io(seconds)


@workflow(concurrency=MaxConcurrent(1, hold_while_waiting=True))
async def one_at_a_time() -> None:
    await request_approval()

import asyncio
import time

from outlast import request_approval, step, workflow


@step
async def increment(number: int) -> int:
    return number + 1


@workflow
async def sequential(count: int) -> int:
    number = 0
    for _ in range(count):
        number = await increment(number)
    return number


@workflow
async def parallel(count: int) -> int:
    return max(await asyncio.gather(*map(increment, range(count))))


@workflow
async def paused(count: int) -> int:
    number = await sequential(count)
    await request_approval(timeout="30d")
    return number


@step
async def fetch() -> None:
    await asyncio.sleep(0.5)


@workflow
async def waiting_on_io() -> None:
    await fetch()


@step
async def clock() -> float:
    return time.perf_counter()


@workflow
async def stamped() -> float:
    await request_approval()
    return await clock()

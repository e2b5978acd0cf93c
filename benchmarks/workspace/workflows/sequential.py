import asyncio
import time

from pydantic import BaseModel

from outlast import request_approval, step, wait_for_hook, workflow


@step
async def increment(number: int) -> int:
    return number + 1


@workflow
async def sequential(count: int) -> int:
    number = 0
    for _ in range(count):
        number = await increment(number)
    return number


class Order(BaseModel):
    number: int
    customer: str = "c_1"
    items: list[str] = ["tea", "cups"]


@step
async def next_order(number: int) -> Order:
    return Order(number=number + 1)


@workflow
async def with_models(count: int) -> int:
    number = 0
    for _ in range(count):
        number = (await next_order(number)).number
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
async def compute() -> None:
    until = time.thread_time() + 0.02
    while time.thread_time() < until:
        pass


@workflow
async def computing() -> None:
    await compute()


@step
async def clock() -> float:
    return time.perf_counter()


@workflow
async def stamped() -> float:
    await request_approval()
    return await clock()


@workflow
async def listening() -> None:
    while True:
        await wait_for_hook("listening", int)


@workflow
async def importing(rows: list[dict[str, int | str]]) -> int:
    return len(rows)

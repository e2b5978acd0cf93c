"""Runs that are hard on their workers."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

from outlast import NotDone, OutcomeUnknown, invocation_context, sleep, step, workflow

HERE = Path(__file__).parents[1]


def note(what: str, mark: str = "-") -> None:
    with (HERE / "executions").open("a") as executions:
        executions.write(f"{what} {mark} {os.getpid()} {time.time()}\n")


@step(effect="once")
async def gated(n: int) -> int:
    note(f"gated-{n}")
    while not (HERE / "open").exists():
        await asyncio.sleep(0.02)
    return os.getpid()


@workflow
async def trouble(n: int = 0) -> int:
    return await gated(n)


@step
async def block(seconds: float) -> None:
    note("block")
    time.sleep(seconds)


@workflow
async def blocker(seconds: float) -> None:
    await block(seconds)


async def die(n: int) -> None:
    await asyncio.sleep(0.3)
    note("die")
    os._exit(9)


die_again, die_once = step(die), step(effect="once")(die)


@step
async def harmless(n: int) -> None:
    pass


@workflow
async def killer(style: str) -> None:
    """Each style makes progress of some kind between its crashes."""
    if style == "polls":
        dying = asyncio.create_task(die_again(0))
        while not dying.done():
            await asyncio.wait([dying], timeout=0.05)
    for n in range(1_000):
        await harmless(n)
        with contextlib.suppress(OutcomeUnknown, TimeoutError):
            async with asyncio.timeout(0.5 if style == "abandons" else None):
                await (die_once if style == "catches" else die_again)(n)
        await sleep(0.01)


@step
async def work(n: int, seconds: float) -> int:
    note(f"work-{n}")
    await asyncio.sleep(seconds)
    note(f"worked-{n}")
    return n


def key() -> str:
    return invocation_context().active_step.idempotency_key


async def find_transfer(n: int, seconds: float) -> str:
    if f"transfer-{n} {key()} " not in (HERE / "executions").read_text():
        raise NotDone
    return key()


@step(effect="once", check=find_transfer)
async def transfer(n: int, seconds: float) -> str:
    note(f"transferring-{n}")
    await asyncio.sleep(seconds / 2)
    note(f"transfer-{n}", key())
    await asyncio.sleep(seconds / 2)
    return key()


@workflow
async def checked(n: int, seconds: float = 0.6) -> str:
    return await transfer(n, seconds)


@workflow
async def worker_of(n: int, seconds: float) -> int:
    return await work(n, seconds)


@workflow
async def fan_out(count: int) -> int:
    children = await asyncio.gather(*(worker_of.start(n, 0) for n in range(count)))
    return sum(await asyncio.gather(*(child.result() for child in children)))

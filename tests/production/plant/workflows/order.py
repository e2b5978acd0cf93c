"""Every real execution leaves a line in a file, which no crash can take back."""

import asyncio
import logging
import os
import time
import uuid
from pathlib import Path

from outlast import OutcomeUnknown, request_approval, step, workflow


def note(file: str, what: str, mark: str) -> None:
    with (Path(__file__).parents[1] / file).open("a") as lines:
        lines.write(f"{what} {mark} {os.getpid()} {time.time()}\n")


async def execute(what: str, seconds: float = 0.3) -> str:
    note("executions", what, mark := uuid.uuid4().hex)
    await asyncio.sleep(seconds)
    note("endings", what, mark)
    return mark


@step
async def reserve(n: int) -> str:
    return await execute(f"reserve-{n}")


@step(effect="once")
async def pay(n: int, reservation: str, seconds: float = 0.3) -> str:
    logging.getLogger("plant").info("Paying")
    return await execute(f"pay-{n}", seconds)


@workflow
async def order(n: int, seconds: float = 0.3) -> dict[str, object]:
    reservation = await reserve(n)
    decision = await request_approval(payload={"n": n})
    try:
        payment = await pay(n, reservation, seconds)
    except OutcomeUnknown:
        payment = None
    return {"reserve": reservation, "pay": payment, "answer": decision.reason}


@workflow(concurrency="serial")
async def audit(n: int) -> dict[str, object]:
    return {"reserve": await reserve(n)}


@workflow
async def slow(seconds: float) -> list[str]:
    return [await pay(0, "", seconds), await reserve(0)]

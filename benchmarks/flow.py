"""What other runs cost a run, while they are queued or held back."""

import asyncio
import random
import statistics
import time

import sqlalchemy as sa

from benchmarks import chat
from benchmarks.ours import WARM_UP, opened
from outlast import Caller
from outlast.engine.store import claims
from tests.kit.provider import Provider, says

SAMPLES = 60
BIG, SMALL = Caller("u1", "big"), Caller("u1", "small")


async def _median(runtime, start):
    times = []
    for _ in range(WARM_UP + SAMPLES):
        await asyncio.sleep(0.05)
        began = time.perf_counter()
        await runtime.runs.result((await start()).id)
        times.append(time.perf_counter() - began)
    return statistics.median(times[WARM_UP:])


async def beside_a_batch(url, count, seconds):
    """The seconds of a chat reply in the batch's own tenant, and of a small tenant's run."""
    provider, chance = Provider(), random.Random(1)
    provider.respond = lambda request: says(*chat.WORDS)
    async with opened(url, **provider.env) as runtime:
        inputs = [{"seconds": seconds * chance.uniform(0.5, 1.5)} for _ in range(count)]
        ids = await runtime.start_many("batch", inputs, caller=BIG)
        await asyncio.sleep(seconds)
        reply = await _median(runtime, lambda: runtime.send("echo", "Hi", caller=BIG))
        run = await _median(runtime, lambda: runtime.start("batch", {"seconds": 0}, caller=SMALL))
        assert not ids or (await runtime.runs.get(ids[-1])).status == "queued"
        return reply, run


async def claim(url, held_back):
    """The seconds in which a worker finds and leases one run."""
    async with opened(url) as runtime, opened(url, worker=False) as front:
        for _ in range(held_back // 10_000):
            ids = await runtime.start_many("one_at_a_time", [{}] * 10_000)
        assert not held_back or (await runtime.runs.get(ids[-1])).held_back
        if url.startswith("postgres"):  # As its autovacuum soon would.
            await runtime.platform.store.write(lambda tx: tx.execute(sa.text("ANALYZE")))
        looks, leases = _timing("due"), _timing("claim")
        await _median(runtime, lambda: front.start("batch", {"seconds": 0}))
        return statistics.median(looks) + statistics.median(leases)


def _timing(name):
    function, times = getattr(claims, name), []

    def timed(*arguments):
        began = time.perf_counter()
        found = function(*arguments)
        if getattr(found, "claimable", found):
            times.append(time.perf_counter() - began)
        return found

    setattr(claims, name, timed)
    return times

"""What a run and a worker cost Postgres, and what an activation costs, on each dispatcher."""

import asyncio
import contextlib
import statistics
import time
from typing import NamedTuple

import sqlalchemy as sa

from benchmarks.ours import WARM_UP, opened

RUNS = 100
IDLE = 10
_BYTES = "SELECT pg_current_wal_insert_lsn() - '0/0', pg_database_size(current_database())"


class Costs(NamedTuple):
    per_run: float
    """Statements, less what is sent in the same time while nothing runs."""
    idle: float
    """Statements a second, of all the workers."""


async def _one_run(runtime, steps=1):
    assert await runtime.runs.result((await runtime.start("sequential", {"count": steps})).id)


async def activation(url, env):
    """The median seconds from starting a run of one step until its result is there."""
    async with opened(url, **env) as runtime:
        times = []
        for _ in range(WARM_UP + 40):
            began = time.perf_counter()
            await _one_run(runtime)
            times.append(time.perf_counter() - began)
            await asyncio.sleep(0.05)
        return statistics.median(times[WARM_UP:])


async def statements(url, env, count):
    """A process with no worker starts each run and waits for it. Heartbeats are counted too."""
    sent, env = [], env | {"OUTLAST_POOL_SIZE": "4"}  # Postgres allows 100 connections in all.
    sa.event.listen(sa.Engine, "after_cursor_execute", lambda *_: sent.append(None))
    async with contextlib.AsyncExitStack() as exits:
        for _ in range(count):
            await exits.enter_async_context(opened(url, **env))
        front = await exits.enter_async_context(opened(url, worker=False, **env))
        await asyncio.sleep(6)  # Each learns of the others within a heartbeat.
        sent.clear()
        await asyncio.sleep(IDLE)
        idle, began = len(sent) / IDLE, time.perf_counter()
        sent.clear()
        for _ in range(RUNS):
            await _one_run(front)
        return Costs((len(sent) - idle * (time.perf_counter() - began)) / RUNS, idle)


async def written(url, env, steps, runs):
    """The bytes of write-ahead log, and of tables and indexes, for a run of so many steps."""
    async with opened(url, **env) as runtime:

        async def size():
            return await runtime.platform.store.read(lambda tx: tx.exec_driver_sql(_BYTES).one())

        await _one_run(runtime)
        before = await size()
        for _ in range(runs // 10):
            await asyncio.gather(*(_one_run(runtime, steps) for _ in range(10)))
        return [
            float(late - early) / runs for early, late in zip(before, await size(), strict=True)
        ]

"""What runs cost while they wait."""

import asyncio
import time

import psutil
import sqlalchemy as sa

from benchmarks.ours import opened
from outlast.engine import tables

IDLE = 10
BATCH = 2_000


def _copy(tx, run_id, numbers):
    """Every row of a run, under other ids. Starting each for real would take half an hour."""
    for table in (tables.runs, tables.leases, tables.journal, tables.events, tables.waits):
        owner = "id" if table is tables.runs else "run_id"
        columns = [column for column in table.c if column.name != "number"]
        for row in tx.execute(sa.select(*columns).where(table.c[owner] == run_id)).mappings():
            ids = {name: row[name] for name in ("id", "run_id") if name in row}
            copies = [{**row, **{k: f"{id}-{n}" for k, id in ids.items()}} for n in numbers]
            tx.execute(table.insert(), copies)
    if tx.dialect.name == "postgresql":
        tx.execute(sa.text("ANALYZE"))  # As its autovacuum soon would.


async def park(url, count):
    async with opened(url) as runtime:
        if count:
            run = await runtime.runs.settle((await runtime.start("paused", {"count": 1})).id)
            assert run.status == "waiting"
            for start in range(1, count, BATCH):
                numbers = range(start, min(start + BATCH, count))
                await runtime.platform.store.write(_copy, run.id, numbers)


async def start(url):
    began = time.perf_counter()
    async with opened(url):
        return time.perf_counter() - began


async def idle(url):
    """A worker's resident memory, and the share of a core that it uses with nothing to do."""
    async with opened(url):
        await asyncio.sleep(2)
        began = time.process_time()
        await asyncio.sleep(IDLE)
        return psutil.Process().memory_info().rss, (time.process_time() - began) / IDLE

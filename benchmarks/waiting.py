"""What runs cost while they wait."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time

import psutil
import sqlalchemy as sa

from benchmarks.ours import WORKSPACE, opened
from outlast.engine import tables

IDLE = 40
KEY = "a key for the benchmark alone"
BATCH = 50_000


def _copy(tx, run_id, numbers):
    """Every row of a run, under other ids. Starting each for real would take hours."""
    series = sa.select(sa.literal(numbers.start).label("n")).cte(recursive=True)
    series = series.union_all(sa.select(series.c.n + 1).where(series.c.n < numbers[-1]))
    for table in (tables.runs, tables.leases, tables.journal, tables.events, tables.waits):
        owner = table.c["id" if table is tables.runs else "run_id"]
        columns = [column for column in table.c if column.name != "number"]
        suffix = "-" + sa.cast(series.c.n, sa.Text)
        copied = [each + suffix if each.name in ("id", "run_id") else each for each in columns]
        rows = sa.select(*copied).select_from(table.join(series, sa.true())).where(owner == run_id)
        tx.execute(table.insert().from_select(columns, rows))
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
    """The resident memory of `outlast worker`, and its share of a core with nothing to do."""
    with tempfile.TemporaryDirectory() as data:
        env = {"OUTLAST_DATABASE_URL": url, "OUTLAST_DATA_DIR": data, "OUTLAST_SECRET_KEY": KEY}
        command = [sys.executable, "-m", "outlast", "worker", WORKSPACE]
        worker = psutil.Popen(command, env=os.environ | env, stderr=subprocess.DEVNULL)
        try:
            await asyncio.sleep(10)
            began = sum(worker.cpu_times()[:2])
            await asyncio.sleep(IDLE)
            return worker.memory_info().rss, (sum(worker.cpu_times()[:2]) - began) / IDLE
        finally:
            worker.terminate()
            worker.wait()

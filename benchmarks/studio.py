"""The Studio's pages, over HTTP and in Chromium."""

import statistics
import time

import httpx2
import sqlalchemy as sa

from benchmarks.ours import opened
from outlast.engine import tables
from tests.kit.browser import browsing
from tests.kit.servers import serving

REQUESTS = 30


def _copy_run(tx, numbers):
    [run] = tx.execute(tables.runs.select().limit(1)).mappings()
    row = {name: value for name, value in run.items() if name != "number"}
    tx.execute(tables.runs.insert(), [row | {"id": f"run_{n}"} for n in numbers])
    if tx.dialect.name == "postgresql":
        tx.execute(sa.text("ANALYZE"))  # As its autovacuum soon would.


async def run_list(url, counts):
    """The median seconds for the page of runs, with each count of them in the database."""
    medians, stored = [], 1
    async with opened(url) as runtime, serving(runtime) as base, httpx2.AsyncClient() as client:
        await runtime.runs.result((await runtime.start("sequential", {"count": 1})).id)
        for count in counts:
            for start in range(stored, count, 5_000):
                await runtime.platform.store.write(
                    _copy_run, range(start, min(start + 5_000, count))
                )
            stored, times = count, []
            for _ in range(REQUESTS):
                began = time.perf_counter()
                assert (await client.get(f"{base}/runs")).text.count("count: 1") == 50
                times.append(time.perf_counter() - began)
            medians.append(statistics.median(times))
    return medians


async def run_page(url, counts):
    """The median seconds until Chromium has loaded the last step of a run of each length."""
    medians = []
    async with opened(url) as runtime, serving(runtime) as base, browsing(base) as visit:
        page = await visit()
        for count in counts:
            run, times = await runtime.start("sequential", {"count": count}), []
            await runtime.runs.result(run.id)
            for _ in range(7):
                began = time.perf_counter()
                await page.goto(f"/runs/{run.id}/steps/{count}")
                await page.get_by_text(f"Step {count}: increment").wait_for()
                times.append(time.perf_counter() - began)
            medians.append(statistics.median(times))
    return medians

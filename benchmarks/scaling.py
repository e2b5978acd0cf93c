"""The throughput of runs that keep a core busy, by the number of worker processes."""

import asyncio
import time

from benchmarks.ours import WORKSPACE
from outlast import Runtime
from tests.kit import eventually
from tests.kit.processes import spawn

CAP = 8
RUNS = 320


async def throughput(url, folder, count):
    """Runs a second, from the start of the first to the end of the last."""
    env = {"OUTLAST_DATABASE_URL": url, "OUTLAST_DATA_DIR": folder, "OUTLAST_CONCURRENCY": str(CAP)}
    async with Runtime(WORKSPACE, env=env, worker=False) as runtime:
        workers = [spawn(WORKSPACE, env) for _ in range(count)]

        async def all_there():
            return len(await runtime.monitor.workers()) == count

        try:
            await eventually(all_there)
            began = time.perf_counter()
            await runtime.start_many("computing", [{}] * RUNS)
            while (await runtime.monitor.backlog()).total():
                await asyncio.sleep(0.1)
            return RUNS / (time.perf_counter() - began)
        finally:
            for worker in workers:
                worker.kill()

"""The scenarios on Outlast. Each gives the seconds that it took, after a short warm-up."""

import asyncio
import contextlib
import os
import re
import tempfile
import time
from pathlib import Path

import psutil

from outlast import Runtime

WORKSPACE = Path(__file__).with_name("workspace")
WARM_UP = 10
AT_ONCE = 200


@contextlib.asynccontextmanager
async def opened(url, *, worker=True, **more):
    with tempfile.TemporaryDirectory() as data:
        env = {"OUTLAST_DATABASE_URL": url, "OUTLAST_DATA_DIR": data, **more}
        async with Runtime(WORKSPACE, env=env, worker=worker) as runtime:
            yield runtime


async def timed(url, workflow, count, env=None):
    async with opened(url, **env or {}) as runtime:
        for steps in (WARM_UP, count):
            began = time.perf_counter()
            run = await runtime.start(workflow, {"count": steps})
            assert await runtime.runs.result(run.id) == steps
        return time.perf_counter() - began


async def sequential(url, count, env=None):
    return await timed(url, "sequential", count, env)


async def with_models(url, count):
    return await timed(url, "with_models", count)


async def short_runs(url, count):
    """Runs of three steps, one after another."""
    async with opened(url) as runtime:
        for runs in (WARM_UP, count):
            began = time.perf_counter()
            for _ in range(runs):
                await runtime.runs.result((await runtime.start("sequential", {"count": 3})).id)
        return time.perf_counter() - began


async def _many(runtime, count):
    async def one_after_another():
        for _ in range(count // AT_ONCE):
            run = await runtime.start("sequential", {"count": 1})
            assert await runtime.runs.result(run.id) == 1

    await asyncio.gather(*(one_after_another() for _ in range(AT_ONCE)))


async def many(url, count):
    """Runs of one step, from `AT_ONCE` clients."""
    async with opened(url) as runtime:
        await _many(runtime, AT_ONCE)
        began = time.perf_counter()
        await _many(runtime, count)
        return time.perf_counter() - began


async def memory(url, count):
    """A worker's resident bytes at its start, and after so many runs."""
    async with opened(url) as runtime:
        before = psutil.Process().memory_info().rss
        await _many(runtime, count)
        return before, psutil.Process().memory_info().rss


async def parallel(url, count):
    return await timed(url, "parallel", count)


async def wake(url, count):
    """From the approval of a parked run to its result."""
    async with opened(url) as runtime:
        for steps in (WARM_UP, count):
            run = await runtime.runs.settle((await runtime.start("paused", {"count": steps})).id)
            [wait] = (await runtime.waits.list(run_id=run.id)).data
            began = time.perf_counter()
            await runtime.waits.approve(wait.id)
            assert await runtime.runs.result(run.id) == steps
        return time.perf_counter() - began


async def stream(url, env, size):
    """The bytes by which a streamed upload and download raise the process's peak memory."""
    async with opened(url, **env) as runtime:
        bucket = runtime.client.storage.bucket("bench")
        (await bucket.upload("warm-up", b"x")).unwrap()
        before = psutil.Process().memory_info().rss
        (
            await bucket.upload_stream("big", (os.urandom(2**20) for _ in range(size // 2**20)))
        ).unwrap()
        assert (
            sum([len(chunk) async for chunk in (await bucket.download_stream("big")).unwrap()])
            == size
        )
        peak = re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())
        return int(peak[1]) * 1024 - before

"""What long lives and many clients cost."""

import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import httpx2

from benchmarks.ours import opened
from benchmarks.values import ROOT, portable_workspace
from tests.kit import eventually, free_port
from tests.kit.release import released_source
from tests.kit.servers import serving
from tests.kit.statements import statements

SAMPLES = 30


async def wakes(url, marks):
    """The CPU seconds from a hook's value until its run waits again, after so many wakes."""
    async with opened(url) as runtime:
        run, times = await runtime.runs.settle((await runtime.start("listening")).id), []
        for number in range(max(marks) + SAMPLES):
            began = time.process_time()
            await runtime.waits.resume_hook("listening", number)
            await runtime.runs.settle(run.id)
            times.append(time.process_time() - began)
        return [statistics.median(times[mark : mark + SAMPLES]) for mark in marks]


async def _rate(*runtimes):
    with statements(*runtimes) as sent:
        await asyncio.sleep(10)
    return len(sent) / 10


async def idle_streams(url, count):
    """All the statements of a server and its worker, with so many open streams and with none."""
    async with (
        opened(url) as runtime,
        serving(runtime) as address,
        httpx2.AsyncClient(base_url=address, limits=httpx2.Limits(), timeout=None) as client,
        contextlib.AsyncExitStack() as streams,
    ):
        runs = [
            await runtime.runs.settle((await runtime.start("stamped")).id) for _ in range(count)
        ]
        idle = await _rate(runtime)
        for run in runs:
            opening = client.stream(
                "GET", f"/api/runs/{run.id}/events", headers={"accept": "text/event-stream"}
            )
            response = (await streams.enter_async_context(opening)).raise_for_status()
            assert response.headers["content-type"].startswith("text/event-stream")
        await asyncio.sleep(2)
        return await _rate(runtime), idle


async def stall(url, is_released):
    """The slowest answer of `/health`, while a server refuses an input of 18 MB of rows."""
    rows = [{"id": n, "name": "teapot"} for n in range(610_000)]
    body = json.dumps({"rows": rows}, separators=(",", ":")).encode()
    with tempfile.TemporaryDirectory() as folder:
        source, port = released_source(folder) if is_released else ROOT / "src", free_port()
        env = {"PYTHONPATH": str(source), "OUTLAST_DATABASE_URL": url, "OUTLAST_DATA_DIR": folder}
        command = [
            sys.executable,
            "-m",
            "outlast",
            "dev",
            portable_workspace(folder),
            "--no-reload",
            "--port",
            str(port),
        ]
        server = subprocess.Popen(command, env=os.environ | env, stdout=subprocess.DEVNULL)
        try:
            async with httpx2.AsyncClient(
                base_url=f"http://127.0.0.1:{port}", timeout=60
            ) as client:
                return await _slowest(client, body)
        finally:
            server.kill()


async def _slowest(client, body):
    async def health():
        with contextlib.suppress(httpx2.ConnectError):
            return (await client.get("/health")).raise_for_status().elapsed.total_seconds()

    await eventually(health)
    await client.post("/api/workflows/importing/start", json={"rows": []})
    headers, times = {"content-type": "application/json"}, []
    refusal = asyncio.ensure_future(
        client.post("/api/workflows/importing/start", content=body, headers=headers)
    )
    while not refusal.done():
        times.append(await health())
    assert refusal.result().json()["error"]["code"] == "value_too_large"
    return max(times)

"""Random limits, three workers and real kills: no limit is exceeded, and every run ends."""

import asyncio
import itertools
import json
import random
import time
from collections import defaultdict

import pytest

from outlast import Runtime
from tests.kit import write
from tests.kit.processes import spawn

SOURCE = """
import asyncio, json, os, time
from outlast import sleep, step, workflow
from outlast.flow import MaxConcurrent, Rate

async def stay(kind, key, run):
    def note(edge):
        with open({log!r}, "a") as log:
            log.write(json.dumps([time.time(), os.getpid(), edge, kind, key, run]) + "\\n")
    note("in")
    await asyncio.sleep(0.04)
    note("out")

@step(concurrency=MaxConcurrent({steps}))
async def shared(run, n):
    await stay("step", "", f"{{run}} {{n}}")

@step(rate=Rate("{rate}/s"))
async def paced(run):
    await stay("rate", "", run)

@step
async def own(key, run):
    await stay("run", key, run)

@workflow(concurrency=MaxConcurrent({runs}, key="key", hold_while_waiting={holds}))
async def job(key: str, run: str, width: int, pause: float, has_child: bool):
    await own(key, run)
    await asyncio.gather(paced(run), *(shared(run, n) for n in range(width)))
    await sleep(pause)
    if has_child:
        await (await job.start(key, run + "'", 1, 0, False)).result()
    await own(key, run)
"""


def most_at_once(entries, deaths):
    """A stay ends when it says so, or when its process was killed."""
    stays = {}
    for at, pid, edge, *_, run in entries:
        if edge == "in":
            stays.setdefault((pid, run), []).append([at, deaths.get(pid)])
        else:
            stays[pid, run][-1][1] = at
    edges = [e for each in stays.values() for a, b in each for e in ((a, 1), (max(a, b), -1))]
    return max(itertools.accumulate(change for _, change in sorted(edges)))


@pytest.mark.process
@pytest.mark.contract
@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(n, marks=pytest.mark.ci) for n in (3, 4))])
async def test_no_limit_is_exceeded_and_every_run_ends(workspace, database, tmp_path, seed):
    chance, log = random.Random(seed), tmp_path / "log"
    limits = {"runs": chance.randint(1, 3), "steps": chance.randint(1, 4)}
    limits |= {"rate": chance.randint(6, 12), "holds": seed % 2 == 0}
    write(workspace, {"workflows/job.py": SOURCE.format(log=str(log), **limits)})
    env = database | {"OUTLAST_CONCURRENCY": str(chance.randint(3, 9)), "OUTLAST_LEASE": "10s"}
    inputs = [
        {
            "key": chance.choice("abc"),
            "run": str(n),
            "width": chance.randint(0, 4),
            "pause": chance.choice([0, 0, 0.1, 2.2]) if n < 6 else 0,
            "has_child": chance.random() < 0.25,
        }
        for n in range(30)
    ]
    deaths = {}
    async with Runtime(workspace, env=env, worker=False) as runtime:
        workers = [spawn(workspace, env) for _ in range(3)]
        try:
            ids = await runtime.start_many("job", inputs)
            log.touch()
            for lines in sorted(chance.sample(range(5, 200), 4)):
                async with asyncio.timeout(60):
                    while len(written := log.read_text().splitlines()) < lines:
                        await asyncio.sleep(0.005)
                busy = [w for w in workers if w.pid == json.loads(written[-1])[1]] or workers
                deaths[(victim := busy[0]).pid] = time.time()
                victim.kill()
                workers[workers.index(victim)] = spawn(workspace, env)
            async with asyncio.timeout(90):
                for id in ids:
                    await runtime.runs.result(id)
        finally:
            for worker in workers:
                worker.kill()
    entries = defaultdict(list)
    for entry in map(json.loads, log.read_text().splitlines()):
        entries[tuple(entry[3:5])].append(entry)
    assert most_at_once(entries["step", ""], deaths) <= limits["steps"]
    assert max(most_at_once(entries["run", key], deaths) for key in "abc") <= limits["runs"]
    starts = sorted(entry[0] for entry in entries["rate", ""] if entry[2] == "in")
    # A turn is taken in the commit before its step starts, and a busy machine delays that start.
    assert min(b - a for a, b in zip(starts, starts[limits["rate"] :], strict=False)) > 0.5

"""Three workers on Postgres, killed and frozen while the database restarts.

`python -m tests.production.chaos` is the long form.
"""

import argparse
import asyncio
import itertools
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from outlast import OutlastError, Runtime
from outlast.chat.admission import ChatRequest
from outlast.core.messages import Message
from tests.kit.postgres import Postgres, find_binaries
from tests.kit.processes import spawn
from tests.kit.provider import Provider, calls, says

LEASE = 2
SESSIONS = 8
FAULTS = ("kill", "freeze", "kill", "database", "kill")


def plant(folder):
    ignore = shutil.ignore_patterns("__pycache__")
    return Path(shutil.copytree(Path(__file__).with_name("plant"), folder / "plant", ignore=ignore))


def clerk(request):
    """It pays, and then says how many of the user's messages it has seen."""
    messages = request["messages"]
    if messages[-1]["role"] == "user":
        return calls("pay", {"n": int(messages[-1]["content"])})
    return says("Seen ", str(sum(message["role"] == "user" for message in messages)))


async def insist(operation, *arguments, **options):
    """As a client does that is told to try again."""
    while True:
        try:
            return await operation(*arguments, **options)
        except OutlastError as error:
            if not error.transient:
                raise
        await asyncio.sleep(0.1)


class Chaos:
    def __init__(self, workspace, database, env, seed):
        self.workspace, self.database, self.env = workspace, database, env
        self.random, self.faults = random.Random(seed), Counter()
        self.workers = [self.worker() for _ in range(3)]
        self.thawed, self.runs, self.answers = [], {}, {}

    def worker(self):
        """With a data folder of its own, as on another machine, so that only the lease tells."""
        folder = tempfile.mkdtemp(dir=self.workspace.parent)
        return spawn(self.workspace, self.env | {"OUTLAST_DATA_DIR": folder})

    async def strike(self, fault):
        index = self.random.randrange(3)
        victim = self.workers[index]
        self.faults[fault] += 1
        if fault == "kill":
            victim.kill()
        elif fault == "freeze" and victim.is_alive():
            os.kill(victim.pid, signal.SIGSTOP)
            await asyncio.sleep(2 * LEASE)
            self.thawed.append((victim.pid, time.time()))
            os.kill(victim.pid, signal.SIGCONT)
        elif fault == "database":
            await asyncio.to_thread(self.database.crash)
            await asyncio.to_thread(self.database.start)
        await asyncio.sleep(self.random.uniform(0.1, 0.3))
        # One that was starting while the database was away has given up, as it should.
        self.workers = [worker if worker.is_alive() else self.worker() for worker in self.workers]

    async def submit(self, runtime, n):
        if n % 2:
            message = Message(role="user", content=str(n))
            session = str(n // 2 % SESSIONS)
            request = ChatRequest(
                agent="clerk", messages=[message], session=session, idempotency_key=str(n)
            )
            self.runs[n] = (await insist(runtime.chat.send, request)).run
        else:
            name = "order" if n % 20 else "audit"
            self.runs[n] = await insist(runtime.start, name, {"n": n}, id=f"run-{n}")

    async def approve(self, runtime):
        while True:
            for wait in (await insist(runtime.waits.list, status="pending")).data:
                self.answers[wait.payload["n"]] = reason = f"for {wait.payload['n']}"
                try:
                    await insist(runtime.waits.approve, wait.id, reason=reason)
                except OutlastError as error:
                    assert error.code == "wait_closed"  # Only the reply to an earlier try was lost.
            await asyncio.sleep(0.2)

    async def play(self, runtime, runs, faults):
        approving, numbers = asyncio.create_task(self.approve(runtime)), iter(range(runs))
        for fault in itertools.islice(itertools.cycle(FAULTS), faults):
            for n in itertools.islice(numbers, -(-runs // faults)):
                await self.submit(runtime, n)
            await asyncio.sleep(self.random.uniform(0.5, 1.5))
            await self.strike(fault)
        outputs = {n: await insist(runtime.runs.result, run.id) for n, run in self.runs.items()}
        assert not approving.done(), approving.exception()
        approving.cancel()
        return outputs


async def verify(chaos, runtime, outputs):
    executions = defaultdict(list)
    for what, mark, pid, at in map(
        str.split, (chaos.workspace / "executions").read_text().splitlines()
    ):
        executions[what].append((mark, int(pid), float(at)))
    tally = Counter(runs=len(outputs), **chaos.faults)
    for n, output in outputs.items():
        paid = [mark for mark, _, _ in executions[f"pay-{n}"]]
        assert len(paid) <= 1, f"pay-{n} happened twice"
        rows = await runtime.runs.steps(chaos.runs[n].id)
        for row in (row for row in rows if row.name in ("pay", "reserve")):
            if row.status != "completed":
                assert (row.name, row.error.type.endswith("OutcomeUnknown")) == ("pay", True)
                tally["outcomes unknown"] += 1
                continue
            done = executions[f"{row.name}-{n}"]
            assert row.output in [mark for mark, _, _ in done]
            assert n % 2 or output[row.name] == row.output
            tally["cut off and run again"] += len(done) - 1
            for _, pid, at in (late for late in done if late[2] > row.ended_at.timestamp()):
                # A worker that froze just as it launched a step cannot know that it lost the run.
                assert any(
                    pid == frozen and 0 < at - since < LEASE for frozen, since in chaos.thawed
                ), f"{row.name}-{n} was repeated"
                tally["begun by a worker as it thawed"] += 1
        if n % 2:
            assert output == f"Seen {n // 2 // SESSIONS + 1}", f"the session of {n} is out of order"
        elif n % 20:
            assert output["answer"] == chaos.answers[n]
    serial = [await runtime.runs.get(run.id) for run in chaos.runs.values() if run.name == "audit"]
    assert all(a.ended_at <= b.started_at for a, b in itertools.pairwise(serial))
    return tally


async def run(folder, runs, faults, seed):
    workspace, database, provider = plant(folder), Postgres(find_binaries()), Provider()
    provider.respond = clerk
    env = {
        **provider.env,
        "OUTLAST_DATABASE_URL": database.new_database(),
        "OUTLAST_LEASE": str(LEASE),
        "OUTLAST_STORAGE_URL": (folder / "objects").as_uri(),
    }
    chaos = Chaos(workspace, database, env, seed)
    try:
        async with Runtime(workspace, env=env, worker=False) as runtime:
            return await verify(chaos, runtime, await chaos.play(runtime, runs, faults))
    finally:
        for worker in chaos.workers:
            worker.kill()
        provider.close()
        database.remove()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"runs": 1_000, "faults": 100, "seed": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as scratch:
        began, tally = (
            time.monotonic(),
            asyncio.run(run(Path(scratch), **vars(parser.parse_args()))),
        )
    print(f"Every check held, in {time.monotonic() - began:.0f} s: {dict(tally)}")

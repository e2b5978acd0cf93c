"""Three workers behind a pooler, which are killed, frozen, stopped and given harmful runs.

`python -m tests.production.chaos` is the long form, on each dispatcher in turn.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from outlast import OutlastError, Runtime
from outlast.chat.admission import ChatRequest
from outlast.core.messages import Message
from tests.kit.pgbouncer import PgBouncer
from tests.kit.postgres import Postgres, find_binaries
from tests.kit.processes import Command
from tests.kit.provider import Provider, calls, says
from tests.kit.temporal import Temporal, find_temporal
from tests.production.chaos_checks import LEASE, SESSIONS, executions, verify

FAULTS = ("kill", "freeze", "drain", "database", "block", "kill", "fan_out", "pooler", "killer")
DISPATCHERS = ("database", "temporal")
CHILDREN = 100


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
    def __init__(self, workspace, database, pooler, temporal, env, seed):
        self._temporal = temporal
        self.workspace, self._database, self._pooler, self._env = workspace, database, pooler, env
        self._random, self.faults = random.Random(seed), Counter()
        self.started = []
        self._workers = [self._worker() for _ in range(3)]
        self.runs, self.answers, self.harmful = {}, {}, []
        self.struck, self.thawed, self.outages = [], [], []
        """Pairs of a process id and a time, twice, and then pairs of two times."""

    def _worker(self):
        """With a data folder of its own, as on another machine, so that only the lease tells."""
        own = {"OUTLAST_DATA_DIR": tempfile.mkdtemp(dir=self.workspace.parent)}
        streams = [os.devnull, *[self.workspace.parent / "log"] * 2]
        self.started.append(Command(["worker"], self.workspace, self._env | own, streams))
        return self.started[-1]

    def _victim(self):
        victim = self._random.choice(self._workers)
        self.struck.append((victim.pid, time.time()))
        return victim

    async def kill(self, runtime):
        self._victim().kill()

    async def freeze(self, runtime):
        with contextlib.suppress(ProcessLookupError):
            (victim := self._victim()).send_signal(signal.SIGSTOP)
            await asyncio.sleep(2 * LEASE)
            self.thawed.append((victim.pid, time.time()))
            victim.send_signal(signal.SIGCONT)

    async def drain(self, runtime):
        """Stop the worker of a payment that takes longer than the lease."""
        n = 10**6 + 20 * self.faults["drain"] + 2
        self.runs[n] = await insist(
            runtime.start, "order", {"n": n, "seconds": 3 * LEASE}, id=str(n)
        )
        while not (begun := executions(self.workspace)[f"pay-{n}"]):
            if (await insist(runtime.runs.get, str(n))).finished:
                return
            await asyncio.sleep(0.1)
        for index, worker in enumerate(self._workers):
            if worker.pid == begun[0].pid:
                worker.terminate()
                self._workers[index] = self._worker()

    async def database(self, runtime):
        await self._restart(self._database)

    async def pooler(self, runtime):
        await self._restart(self._pooler)

    async def _restart(self, server):
        began = time.time()
        await asyncio.to_thread(server.crash)
        await asyncio.to_thread(server.start)
        self.outages.append((began, time.time()))

    async def temporal(self, runtime):
        """Every other time it loses all its state. Nothing is excused by it."""
        self._temporal.crash(loses_state=self.faults["temporal"] % 2 == 0)
        await asyncio.sleep(LEASE)
        await asyncio.to_thread(self._temporal.start)

    async def block(self, runtime):
        await self._harm(runtime, "blocker", seconds=2 * LEASE)

    async def fan_out(self, runtime):
        await self._harm(runtime, "fan_out", count=CHILDREN)

    async def killer(self, runtime):
        await self._harm(runtime, "killer", style=self._random.choice(["polls", "catches"]))

    async def _harm(self, runtime, name, **input):
        """The next fault waits for it, because a run that meets five crashes is rightly stopped."""
        run = await insist(runtime.start, name, input, id=f"harmful-{len(self.harmful)}")
        while not (run := await insist(runtime.runs.get, run.id)).finished:
            await asyncio.sleep(0.2)
        self.harmful.append(run)

    async def _submit(self, runtime, n):
        if n % 2:
            message = Message(role="user", content=str(n))
            session = str(n // 2 % SESSIONS)
            request = ChatRequest(
                agent="clerk", messages=[message], session=session, idempotency_key=str(n)
            )
            self.runs[n] = (await insist(runtime.chat.send, request)).run
        else:
            name = "audit" if n % 20 == 0 else "checked" if n % 4 == 0 else "order"
            self.runs[n] = await insist(runtime.start, name, {"n": n}, id=str(n))

    async def _approve(self, runtime):
        while True:
            for wait in (
                await insist(runtime.waits.list, status="pending", kinds=["approval"])
            ).data:
                self.answers[wait.payload["n"]] = reason = f"for {wait.payload['n']}"
                try:
                    await insist(runtime.waits.approve, wait.id, reason=reason)
                except OutlastError as error:
                    assert error.code == "wait_closed"  # Only the reply to an earlier try was lost.
            await asyncio.sleep(0.2)

    async def _supervise(self):
        while True:
            self._workers = [w if w.poll() is None else self._worker() for w in self._workers]
            await asyncio.sleep(0.2)

    async def play(self, runtime, runs, faults):
        numbers, kinds = iter(range(runs)), FAULTS
        if self._temporal:
            kinds = (*FAULTS[:2], "temporal", *FAULTS[2:6], "temporal", *FAULTS[6:])
        async with asyncio.TaskGroup() as group:
            helpers = [*map(group.create_task, (self._approve(runtime), self._supervise()))]
            for fault in itertools.islice(itertools.cycle(kinds), faults):
                for n in itertools.islice(numbers, -(-runs // faults)):
                    await self._submit(runtime, n)
                await asyncio.sleep(self._random.uniform(0.2, 1.5))
                self.faults[fault] += 1
                await getattr(self, fault)(runtime)
            outputs = {n: await insist(runtime.runs.result, run.id) for n, run in self.runs.items()}
            for helper in helpers:
                helper.cancel()
        return outputs


async def run(folder, runs, faults, seed, dispatcher):
    with contextlib.ExitStack() as exits:
        workspace, database, provider = plant(folder), Postgres(find_binaries()), Provider()
        exits.callback(database.remove)
        exits.callback(provider.close)
        provider.respond = clerk
        pooler = PgBouncer(url := database.new_database(), connections=30)
        exits.callback(pooler.close)
        env = {
            **provider.env,
            "OUTLAST_DATABASE_URL": pooler.url,
            "OUTLAST_DIRECT_DATABASE_URL": url,
            "OUTLAST_LEASE": str(LEASE),
            "OUTLAST_GRACE": "60",
            "OUTLAST_SECRET_KEY": "a key for the tests alone",
            "OUTLAST_STORAGE_URL": (folder / "objects").as_uri(),
        }
        if temporal := dispatcher == "temporal" and Temporal(find_temporal()):
            exits.callback(temporal.remove)
            env |= temporal.env()
        async with Runtime(workspace, env=env, worker=False) as runtime:
            chaos = Chaos(workspace, database, pooler, temporal, env, seed)
            exits.callback(lambda: [worker.kill() for worker in chaos.started])
            return await verify(chaos, runtime, await chaos.play(runtime, runs, faults))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"runs": 1_000, "faults": 90, "seed": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--dispatcher", choices=DISPATCHERS)
    given = vars(parser.parse_args())
    for dispatcher in [chosen] if (chosen := given.pop("dispatcher")) else DISPATCHERS:
        with tempfile.TemporaryDirectory() as scratch:
            began = time.monotonic()
            tally = asyncio.run(run(Path(scratch), **given, dispatcher=dispatcher))
        print(
            f"On {dispatcher}, every check held, in {time.monotonic() - began:.0f} s: {dict(tally)}"
        )

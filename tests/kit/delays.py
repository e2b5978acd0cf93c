"""Finds races, by making some queries slow: `pytest -p tests.kit.delays`.

Each test gets its own choice of slow queries, which changes the order in which its tasks get on.
A failed test shows that choice. Set `DELAYS_SEED` to slow the same queries again.
"""

import asyncio
import os
import random

import pytest

from outlast.db.database import Database

SEED = os.environ.setdefault("DELAYS_SEED", f"{random.randrange(10**6)}")


def pytest_report_header():
    return f"DELAYS_SEED={SEED}"


@pytest.fixture(autouse=True)
def _delays(request):
    seed, chosen = f"{SEED} {request.node.nodeid}", {}
    share = random.Random(seed).choice([0.05, 0.15, 0.3])

    async def pause(*where):
        if where not in chosen:
            chance = random.Random(f"{seed} {where}")
            chosen[where] = chance.choice([0.004, 0.02, 0.06]) if chance.random() < share else 0
        if chosen[where]:
            await asyncio.sleep(random.uniform(0, chosen[where]))

    def slowed(transact):
        async def slowly(database, query, *args, **kwargs):
            await pause("before", name := getattr(query, "__qualname__", ""))
            result = await transact(database, query, *args, **kwargs)
            await pause("after", name)
            return result

        return slowly

    with pytest.MonkeyPatch.context() as patch:
        for method in ("read", "write"):
            patch.setattr(Database, method, slowed(getattr(Database, method)))
        yield
    print("Slow queries:", {" ".join(where): most for where, most in chosen.items() if most})

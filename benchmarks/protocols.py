"""What a message and a token cost on each provider's own protocol."""

import contextlib
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks import alone
from benchmarks.ours import WARM_UP, WORKSPACE
from benchmarks.peers.work import LONG, QUESTION, SHORT, words
from outlast import Runtime
from tests.kit.stand_ins import STAND_INS, Says

MESSAGES = 30


def costs(url, name):
    """The CPU seconds for a message and for a token. The stand-in is in another process."""
    with contextlib.closing(STAND_INS[name]()) as stand_in:
        stand_in.brain, stand_in.pieces = _model, lambda text: text.splitlines(keepends=True)
        short, long = alone(_cpu, url, stand_in.binding(), {"STAND_IN_KEY": stand_in.KEY})
    return short, (long - short) / (LONG - SHORT)


def _model(seen):
    if not seen.results:
        return Says(calls=[("price", {"item": "tea"}), ("stock", {"item": "tea"})])
    return Says("\n".join(words(seen.said[-1])))


async def _cpu(url, binding, env):
    async def cpu(text, count):
        began = time.process_time()
        for _ in range(count):
            run = await runtime.send("shop", text)
            events = runtime.runs.events(run.id)
            assert "word19" in "".join([e.delta async for e in events if e.type == "text"])
        return (time.process_time() - began) / count

    with tempfile.TemporaryDirectory() as folder:
        workspace = shutil.copytree(WORKSPACE, Path(folder, "workspace"))
        (workspace / "outlast.toml").write_text(binding)
        async with Runtime(workspace, env=env | {"OUTLAST_DATABASE_URL": url}) as runtime:
            await cpu(QUESTION, WARM_UP)
            return await cpu(QUESTION, MESSAGES), await cpu(f"{QUESTION} Answer at length.", 10)

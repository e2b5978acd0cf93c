"""Write the fixture of this version of the tables: `python -m tests.promises.record`."""

import asyncio
import contextlib
import gzip
import shutil
import sqlite3
import tempfile
from pathlib import Path

from outlast.db.schema import HEAD
from outlast.testing import ScriptedModel, TestRuntime, call

HERE = Path(__file__).parent
KEY = "a key that guards nothing but a fixture"


def opened(folder, *replies):
    env = {"OUTLAST_DATABASE_URL": f"sqlite:///{folder}/outlast.db", "OUTLAST_SECRET_KEY": KEY}
    workspace = shutil.copytree(HERE / "workspace", folder / "workspace")
    return TestRuntime(workspace, model=ScriptedModel(*replies), env=env)


async def fill(folder):
    async with opened(folder, "Hello.", call("refund", amount=5)) as runtime:
        clerk = runtime.client.for_agent("clerk")
        (await clerk.secrets.set("BANK_KEY", "twelve chars")).unwrap()
        (await clerk.prompts.update("clerk", "You pay refunds, kindly.")).unwrap()
        (await clerk.prompts.publish("clerk")).unwrap()
        (await runtime.client.rag.ingest(id="returns", text="Returns take 30 days.")).unwrap()
        await runtime.result(await runtime.send("clerk", "Hi", session="s"))
        await runtime.settle(await runtime.send("clerk", "Refund me", session="s"))
        await runtime.settle(await runtime.start("order", {"item": "tea"}, id="order"))
        await runtime.settle(await runtime.start("review", {"intent": "A poem"}, id="review"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(fill(folder := Path(name)))
        with contextlib.closing(sqlite3.connect(folder / "outlast.db")) as database:
            database.execute("VACUUM INTO ?", [str(folder / "whole.db")])
        with (HERE / f"tables_{HEAD}.db.gz").open("xb") as fixture:
            fixture.write(gzip.compress((folder / "whole.db").read_bytes(), mtime=0))

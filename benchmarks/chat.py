"""Chat scenarios: the official client, a server process and a scripted provider."""

import asyncio
import contextlib
import shutil
import statistics
import tempfile
import threading
import time
from pathlib import Path

import httpx2
import openai
import sqlalchemy as sa

from benchmarks.ours import WORKSPACE, opened
from tests.kit.provider import Provider, says
from tests.kit.schema import metadata
from tests.kit.servers import DevServer

WORDS = ["word "] * 50


@contextlib.asynccontextmanager
async def served(url, respond):
    provider = Provider()
    provider.respond = respond
    env = {**provider.env, "OUTLAST_DATABASE_URL": url, "OUTLAST_SECRET_KEY": "for the benchmark"}
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(provider):
        server = DevServer(shutil.copytree(WORKSPACE, Path(folder, "w")), env, ["--no-reload"])
        http = httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None), timeout=120)
        options = {"api_key": "any", "max_retries": 0, "http_client": http}
        try:
            async with openai.AsyncOpenAI(base_url=f"{server.url}/openai/v1", **options) as client:
                yield client
        finally:
            server.kill()


async def _say(client, session):
    stream = await client.chat.completions.create(
        model="echo",
        messages=[{"role": "user", "content": "".join(WORDS)}],
        extra_headers={"x-outlast-session": session},
        stream=True,
    )
    choices = [chunk.choices[0] async for chunk in stream]
    assert choices[-1].finish_reason == "stop"
    assert "".join(choice.delta.content or "" for choice in choices) == "".join(WORDS)


def _stored_bytes(url):
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.connect() as tx:
        rows = (row for table in metadata.sorted_tables for row in tx.execute(sa.select(table)))
        size = sum(len(repr(tuple(row))) for row in rows)
    engine.dispose()
    return size


async def storage(url, counts):
    """The bytes stored after each count of a user's messages in one session."""
    sizes = []
    async with served(url, lambda request: says(*WORDS)) as client:
        for sent in range(1, max(counts) + 1):
            await _say(client, "long")
            sizes += [_stored_bytes(url)] if sent in counts else []
    return sizes


async def streams(url, count):
    """How many fail, and the seconds for all. No reply goes on until all of them have begun."""
    arrivals, all_open = [], threading.Event()

    def respond(request):
        arrivals.append(request)
        if len(arrivals) == count:
            all_open.set()
        first, *rest = says(*WORDS)
        return [first, all_open, *rest]

    async with served(url, respond) as client:
        began = time.perf_counter()
        ends = await asyncio.gather(
            *(_say(client, str(n)) for n in range(count)), return_exceptions=True
        )
        return sum(end is not None for end in ends), time.perf_counter() - began


async def views(url, counts):
    """The median seconds of a view's step after one more fact, over each count of facts."""
    times = {count: [] for count in counts}
    async with opened(url) as runtime:
        for more in (None, *[1] * 21):
            for count in counts:
                run = await runtime.send("counter", payload=more or count, session=str(count))
                assert await runtime.runs.result(run.id) >= count
                view = (await runtime.runs.steps(run.id))[-1]
                times[count].append((view.ended_at - view.started_at).total_seconds())
    return [statistics.median(each[1:]) for each in times.values()]

"""The delays that Outlast adds, each beside the least that it could be."""

import asyncio
import sqlite3
import statistics
import time

import openai
import psycopg
import sqlalchemy as sa

from benchmarks import chat
from benchmarks.ours import WARM_UP, opened
from benchmarks.peers.contenders import model
from benchmarks.peers.work import QUESTION
from tests.kit.provider import Provider, says

SAMPLES = 40


async def _median(measure):
    return statistics.median([await measure(n) for n in range(WARM_UP + SAMPLES)][WARM_UP:])


async def commit(url):
    """The seconds of one durable commit of one row, with the bare driver."""
    if url.startswith("sqlite"):
        database = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
        database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
    else:
        database = psycopg.connect(url, autocommit=True)
    database.execute("CREATE TABLE bare (n INTEGER)")
    began = time.perf_counter()
    for _ in range(1_000):
        database.execute("INSERT INTO bare VALUES (1)")
    return (time.perf_counter() - began) / 1_000


async def commits_per_message(url):
    provider, commits = Provider(), []
    provider.respond = model
    async with opened(url, **provider.env) as runtime:
        sa.event.listen(runtime.platform.store.engine, "commit", commits.append)

        async def count(number):
            commits.clear()
            await runtime.runs.result(
                (await runtime.send("shop", QUESTION, session=f"s{number}")).id
            )
            return len(commits)

        return await _median(count)


async def answer_to_step(url):
    """From the call that approves a parked run to the first line of its next step."""
    async with opened(url) as runtime:

        async def measure(_):
            run = await runtime.runs.settle((await runtime.start("stamped", {})).id)
            [wait] = (await runtime.waits.list(run_id=run.id)).data
            began = time.perf_counter()
            await runtime.waits.approve(wait.id)
            return await runtime.runs.result(run.id) - began

        return await _median(measure)


async def first_token(url):
    """For the `openai` client: through a server of ours, and straight from the provider."""

    async def through(client, number):
        began = time.perf_counter()
        stream = await client.chat.completions.create(
            model="echo",
            messages=[{"role": "user", "content": QUESTION}],
            extra_headers={"x-outlast-session": f"s{number}"},
            stream=True,
        )
        texts = (c async for c in stream if c.choices and c.choices[0].delta.content)
        return min([time.perf_counter() async for _ in texts]) - began

    provider = Provider()
    provider.respond = lambda request: says(*chat.WORDS)
    async with (
        chat.served(url, provider.respond) as ours,
        openai.AsyncOpenAI(base_url=provider.env["MODEL_PROVIDER_BASE_URL"], api_key="any") as bare,
    ):
        return await _median(lambda n: through(ours, n)), await _median(lambda n: through(bare, n))


async def remote_text(url):
    """From when the model writes a token, to when a process with no worker has it."""
    written = []

    def slowly(request):
        for number in range(10 * SAMPLES):
            time.sleep(0.013)
            written.append(time.perf_counter())
            yield says(f"word{number} ")[0]
        yield from says()

    provider = Provider()
    provider.respond = slowly
    async with (
        opened(url, **provider.env),
        opened(url, worker=False) as front,
    ):
        await asyncio.sleep(1)
        run = await front.send("echo", QUESTION)
        events = front.runs.events(run.id)
        read = [time.perf_counter() async for event in events if event.type == "text"]
    delays = sorted(end - start for start, end in zip(written, read, strict=True))
    return statistics.median(delays), delays[len(delays) * 99 // 100]

"""The same scenarios on bare DBOS, with the same durability settings."""

import asyncio
import contextlib
import time

import sqlalchemy as sa

from benchmarks.ours import AT_ONCE, WARM_UP


@contextlib.contextmanager
def _launched(url):
    from dbos import DBOS

    config = {"name": "yardstick", "system_database_url": url, "log_level": "ERROR"}
    if url.startswith("sqlite"):
        options = {"isolation_level": "IMMEDIATE", "timeout": 30}
        engine = config["system_database_engine"] = sa.create_engine(
            url, connect_args=options, pool_size=20
        )

        @sa.event.listens_for(engine, "connect")
        def configure(connection, _):
            for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
                connection.execute(f"PRAGMA {pragma}")

    DBOS(config=config)
    body_times = []

    @DBOS.step()
    async def increment(number):
        return number + 1

    @DBOS.workflow()
    async def in_a_row(count):
        began, number = time.perf_counter(), 0
        for _ in range(count):
            number = await increment(number)
        body_times.append(time.perf_counter() - began)
        return number

    @DBOS.workflow()
    async def at_once(count):
        return max(await asyncio.gather(*map(increment, range(count))))

    DBOS.launch()
    try:
        yield DBOS, in_a_row, at_once, body_times
    finally:
        DBOS.destroy()


async def _timed(workflow, count):
    for steps in (WARM_UP, count):
        began = time.perf_counter()
        assert await workflow(steps) == steps
    return time.perf_counter() - began


async def sequential(url, count):
    with _launched(url) as (_, in_a_row, _, _):
        return await _timed(in_a_row, count)


async def parallel(url, count):
    with _launched(url) as (_, _, at_once, _):
        return await _timed(at_once, count)


async def many(url, count):
    """Its queue and its results are polled ten times as often as they are by default."""

    async def one_after_another(runs):
        for _ in range(runs):
            handle = await queue.enqueue_async(in_a_row, 1)
            assert await handle.get_result(polling_interval_sec=0.1) == 1

    with _launched(url) as (dbos, in_a_row, _, _):
        queue = await dbos.register_queue_async("runs", polling_interval_sec=0.1)
        for runs in (1, count // AT_ONCE):
            began = time.perf_counter()
            await asyncio.gather(*(one_after_another(runs) for _ in range(AT_ONCE)))
        return time.perf_counter() - began


async def wake(url, count):
    """The replay alone, timed inside the workflow, so no queue's delay counts against DBOS."""
    with _launched(url) as (dbos, in_a_row, _, body_times):
        handle = await dbos.start_workflow_async(in_a_row, count)
        await handle.get_result()
        again = await dbos.rewind_workflow_async(handle.workflow_id, start_step=count + 1)
        assert await again.get_result() == count
        [_, replay] = body_times
        return replay

"""Random concurrent programs: nested lists that one workflow interprets with plain asyncio."""

import asyncio

from hypothesis import strategies as st

from outlast import FatalError, invocation_context, request_approval, sleep, step, workflow

executions = []
"""The idempotency key of each step that really ran in this process."""
traces = []
"""What each execution of the body saw, replays included."""

_leaves = st.one_of(
    st.tuples(st.just("step"), st.sampled_from([0, 0, 1, 3, 8])),
    st.tuples(st.just("fail"), st.sampled_from([0, 2])),
    st.tuples(st.just("sleep"), st.sampled_from([0, 0.001, 0.004, 60, 3600])),
    st.tuples(st.just("approval"), st.sampled_from([30, 7200])),
)
_GROUPS = ("sequence", "gather", "group", "race", "completed", "semaphore", "queue", "timeout")
programs = st.recursive(
    _leaves,
    lambda parts: st.tuples(st.sampled_from(_GROUPS), st.lists(parts, min_size=1, max_size=4)),
    max_leaves=16,
)


@step
async def work(milliseconds: int, fails: bool) -> str:
    key = invocation_context().active_step.idempotency_key
    await asyncio.sleep(milliseconds / 1000)
    executions.append(key)
    if fails:
        raise FatalError(key)
    return key


@step
async def report(trace: list) -> list:
    return trace


@workflow
async def main(program: list) -> list:
    """Its steps have few distinct arguments, so a swapped result could hide nowhere but here."""
    trace = []
    await _run(program, "", trace)
    # The trace is the step's argument, so a replay that saw anything else blocks the run.
    await report(trace)
    await sleep(0.01)
    traces.append(trace)
    return trace


async def _run(node, path, trace):
    kind, argument = node
    try:
        if kind in ("step", "fail"):
            result = await work(argument, kind == "fail")
        elif kind == "sleep":
            result = await asyncio.sleep(argument)
        elif kind == "approval":
            result = (await request_approval(timeout=argument)).status
        else:
            parts = [_later(part, f"{path}.{n}", trace) for n, part in enumerate(argument)]
            result = await _COMBINE[kind](parts)
    except (FatalError, TimeoutError) as error:
        result = repr(error)
    trace.append([path, result])
    return path


def _later(node, path, trace):
    return lambda: _run(node, path, trace)


async def _sequence(parts):
    return [await part() for part in parts]


async def _gather(parts):
    return await asyncio.gather(*(part() for part in parts))


async def _group(parts):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(part()) for part in parts]
    return [task.result() for task in tasks]


async def _race(parts):
    tasks = [asyncio.create_task(part()) for part in parts]
    done, losers = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for loser in losers:
        loser.cancel()
    return [task.result() for task in done]


async def _completed(parts):
    return [await task for task in asyncio.as_completed([asyncio.create_task(p()) for p in parts])]


async def _semaphore(parts):
    slots = asyncio.Semaphore(2)

    async def limited(part):
        async with slots:
            return await part()

    return await asyncio.gather(*map(limited, parts))


async def _queue(parts):
    queue, taken = asyncio.Queue(), []
    for part in parts:
        queue.put_nowait(part)

    async def consumer(name):
        while not queue.empty():
            taken.append([name, await queue.get_nowait()()])

    await asyncio.gather(consumer("a"), consumer("b"))
    return taken


async def _timeout(parts):
    async with asyncio.timeout(0.005 if len(parts) % 2 else 100):
        return await _gather(parts)


_COMBINE = {name: globals()[f"_{name}"] for name in _GROUPS}

"""The system workflow of an eval. Each trial is a step, and its journal holds only numbers."""

import asyncio
import functools
from collections.abc import Awaitable, Callable

from outlast.core.codec import Json
from outlast.core.runs import EVAL
from outlast.durable.commands import RunStep
from outlast.durable.instance import require_workflow
from outlast.durable.progress import progress
from outlast.durable.scope import require_step
from outlast.durable.workflows import workflow
from outlast.evals import store
from outlast.evals.trials import ATTEMPTS, Trials, trial_id
from outlast.services.scope import step_platform

AT_ONCE = 8


@workflow
async def eval_run() -> None:
    """Try a prompt or a model on a dataset, or on real conversations."""
    numbers: list[int] = await _step("plan", None, _plan)
    todo, under_way, done = numbers[::-1], set[int](), 0

    async def work() -> None:
        nonlocal done
        while todo:
            under_way.add(number := todo.pop())
            if await _step("trial", number, functools.partial(_perform, number)):
                progress(done := done + 1, len(numbers))
            else:
                todo.clear()
            under_way.remove(number)

    progress(0, len(numbers))
    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(AT_ONCE):
                group.create_task(work())
    finally:
        if under_way:
            await _step("clean up", None, functools.partial(_delete, sorted(under_way)))


eval_run.name = EVAL


async def _step(name: str, input: Json, perform: Callable[[], Awaitable[Json]]) -> Json:
    step = RunStep(
        name=name, fingerprint=str(input), input=input, perform=perform, retries=ATTEMPTS + 2
    )
    return await require_workflow("An eval").issue(step)


def _trials() -> Trials:
    platform = step_platform()
    assert platform.engine
    return Trials(platform, platform.engine)


async def _plan() -> Json:
    return await step_platform().store.read(store.numbers_of, require_step().origin.run_id)


async def _perform(number: int) -> Json:
    return await _trials().perform(require_step().origin.run_id, number)


async def _delete(numbers: list[int]) -> None:
    for number in numbers:
        await _trials().delete(trial_id(require_step().origin.run_id, number))

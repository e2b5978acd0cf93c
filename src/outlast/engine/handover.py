"""Handing a run that the deployed code does not fit to the process of its own release."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar, TypeVarTuple

from outlast.durable.nondeterminism import NondeterminismError
from outlast.engine.context import EngineContext
from outlast.engine.old_code import ReleaseProcess
from outlast.engine.run_watcher import POLL
from outlast.engine.store.claims import Claim
from outlast.engine.wakeups import Wakeups

T = TypeVar("T")
Rest = TypeVarTuple("Rest")


def on_own_code(
    function: Callable[[EngineContext, str, *Rest], Awaitable[T]],
) -> Callable[[EngineContext, str, *Rest], Coroutine[Any, Any, T]]:
    """For a function that replays a run, and must do so on its own release if it has to."""

    @functools.wraps(function)
    async def either(context: EngineContext, run_id: str, /, *rest: *Rest) -> T:
        try:
            return await function(context, run_id, *rest)
        except NondeterminismError as divergence:
            if context.old_code is None:
                raise
            async with context.old_code.process_for(run_id, divergence) as process:
                return await process.call(either, run_id, *rest)

    return either


async def hand_over(
    context: EngineContext,
    process: ReleaseProcess,
    claim: Claim,
    wakeups: Wakeups,
    is_draining: Callable[[], bool],
) -> bool:
    """Have a process execute a run, and pass its signals on. Return whether that has failed."""
    context.executing.pop(claim.id, None)  # Its followers must now read the database.
    context.watcher.notify(claim.id)
    executing, was_idle = asyncio.create_task(process.execute(claim)), False
    executing.add_done_callback(lambda _: wakeups.wake())
    try:
        with contextlib.ExitStack() as idling:
            while not executing.done():
                has_signals = await wakeups.sleep(POLL)
                is_idle = await process.steer(claim.id, has_signals, is_draining())
                if is_idle and not was_idle:
                    idling.enter_context(context.idling(claim.id))
                elif was_idle and not is_idle:
                    idling.close()
                was_idle = is_idle
    finally:
        executing.cancel()
        await asyncio.gather(executing, return_exceptions=True)
    return executing.result()

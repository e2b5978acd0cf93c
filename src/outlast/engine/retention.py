"""Deleting what has expired: old runs, kept hook values and markers."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from outlast.db import markers
from outlast.engine.context import EngineContext
from outlast.engine.store import hooks, rates, run_admin


async def prune(context: EngineContext, before: datetime, *, dry_run: bool = False) -> int:
    """Delete families of runs that all ended before a time, in short transactions."""
    total = 0
    after: int | None = 0
    while after is not None:
        count, cleanups, after = await context.database.write(
            run_admin.prune, before, after, context.hooks.on_delete, dry_run
        )
        total += count
        for cleanup in cleanups:
            await cleanup()
    return total


def hourly_jobs(context: EngineContext) -> dict[str, Callable[[], Awaitable[object]]]:
    async def expire() -> None:
        await context.database.write(hooks.expire, context.clock.now())
        await context.database.write(markers.expire, context.clock.now())
        await context.database.write(rates.expire, context.clock.now())

    async def prune_old() -> None:
        if (retention := context.options.retention) is not None:
            await prune(context, context.clock.now() - timedelta(seconds=retention))

    return {"Deleting what has expired": expire, "Pruning runs": prune_old, **context.hooks.hourly}

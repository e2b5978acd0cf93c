"""Deleting what has expired: old runs, kept hook values and markers."""

import asyncio
import logging
from datetime import datetime, timedelta

from outlast.core.errors import OutlastError
from outlast.db import markers
from outlast.engine.context import EngineContext
from outlast.engine.store import hooks, run_admin

HOUSEKEEPING = 3_600

log = logging.getLogger("outlast")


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


async def housekeeping_loop(context: EngineContext) -> None:
    while True:
        try:
            now = context.clock.now()
            await context.database.write(hooks.expire, now)
            await context.database.write(markers.expire, now)
            for hook in context.hooks.hourly:
                await hook()
            if context.options.retention is not None:
                await prune(context, now - timedelta(seconds=context.options.retention))
        except OutlastError as error:
            log.warning("Housekeeping failed this hour. %s", error.message)
        await asyncio.sleep(HOUSEKEEPING)

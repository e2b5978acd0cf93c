"""A runtime that runs the current release, and changes to each new one while it serves."""

import asyncio
import contextlib
import logging
from pathlib import Path
from typing import Self

from outlast.db import schema
from outlast.db.database import Database
from outlast.engine.jobs import cancel_all, start_all
from outlast.releases import store
from outlast.releases.old_releases import unpacked
from outlast.runtime.runtime import Runtime

LOOK_EVERY = 2.0
RETRY_AFTER = 30.0


class FollowingRuntime(Runtime):
    """Its folder gives `.env` and the data folder. The code there is only the first release."""

    async def __aenter__(self) -> Self:
        self._changing, self._failed = asyncio.Lock(), ("", 0.0)
        await super().__aenter__()
        assert self._exits
        self._exits.push_async_callback(cancel_all, start_all([self._keep_following()]))
        return self

    async def follow(self) -> None:
        """Change to the current release. If that fails, the code that is running goes on."""
        context, now = self.engine.context, asyncio.get_running_loop().time()
        async with self._changing:
            if (id := await self.platform.store.read(store.current)) is None and context.release:
                await self.platform.store.write(
                    store.make_current, context.release, only_first=True
                )
            if id == self._failed[0] and now < self._failed[1]:
                return
            with context.problems.watching("Changing to the current release"):
                if id and id != context.release:
                    self._failed = id, now + RETRY_AFTER
                    await self._load(await unpacked(self.platform.store, self._environment(), id))
                    self._failed = "", 0.0
                    logging.getLogger("outlast").info("This process now runs the release %s.", id)

    async def _keep_following(self) -> None:
        while True:
            with self.engine.context.problems.watching("Looking for a new release"):
                await self.follow()
            await asyncio.sleep(LOOK_EVERY)

    async def _find_code(self) -> Path:
        environment = self._environment()
        environment.make_data_folder()
        async with contextlib.AsyncExitStack() as exits:
            exits.push_async_callback((database := Database(environment.database)).close)
            await database.write(schema.migrate)
            id = await database.read(store.current)
            return await unpacked(database, environment, id) if id else self.directory

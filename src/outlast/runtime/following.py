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

log = logging.getLogger("outlast")


class FollowingRuntime(Runtime):
    """Its folder gives `.env` and the data folder. The code there is only the first release."""

    async def __aenter__(self) -> Self:
        self._changing, self._failed = asyncio.Lock(), ("", 0.0)
        await super().__aenter__()
        assert self._exits
        async with contextlib.AsyncExitStack() as exits:
            exits.push_async_exit(self)
            await self._begin()
            exits.pop_all()
        self._exits.push_async_callback(cancel_all, start_all([self._keep_following()]))
        return self

    async def follow(self) -> None:
        """Change to the current release. If that fails, the code that is running goes on."""
        now = asyncio.get_running_loop().time()
        async with self._changing:
            id = await self.platform.store.read(store.current)
            if id == self._failed[0] and now < self._failed[1]:
                return
            with self.engine.context.problems.watching("Changing to the current release"):
                if id and (id != self.engine.context.release or self._failed[0]):
                    self._failed = id, now + RETRY_AFTER
                    await self._load(await unpacked(self.platform.store, self._environment(), id))
                    self._failed = "", 0.0
                    log.info("This process now runs the release %s.", id)

    async def _begin(self) -> None:
        """Make the folder's code the first release, unless no later start could load that."""
        if self.workspace.release is None and (id := self.engine.context.release):
            if problem := await self._old.problem_with(id):
                log.error("The release does not load, and may need `include`. %s", problem)
            else:
                await self.platform.store.write(store.make_current, id, only_first=True)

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

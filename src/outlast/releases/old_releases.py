"""The child processes in which runs finish on releases that have been replaced."""

import asyncio
import contextlib
import functools
import logging
import shutil
import time
from collections.abc import AsyncIterator
from datetime import timedelta
from pathlib import Path

from outlast.core.errors import OutlastError
from outlast.db.database import Database
from outlast.durable.nondeterminism import NondeterminismError
from outlast.engine.context import EngineContext
from outlast.engine.jobs import cancel_all, start_all
from outlast.releases import pins, store
from outlast.releases.archives import MANIFEST
from outlast.releases.child_process import ChildProcess
from outlast.releases.pipe import Setup
from outlast.services.environment import Environment
from outlast.services.platform import Platform

IDLE = 60.0
"""The seconds after which a process that has no work ends."""
LOOK_EVERY = 1.0
WAIT_FOR_ROOM = 10.0


def folder_of(environment: Environment) -> Path:
    return (environment.data_dir / "releases").resolve()


async def unpacked(database: Database, environment: Environment, id: str) -> Path:
    """The folder with a release's files. Raises unless the release may run here."""
    (await database.read(store.usable, id)).require_packages()
    if (folder := folder_of(environment) / id).exists():
        return folder
    return await asyncio.to_thread((await database.read(store.archive, id)).unpack, folder.parent)


async def prune_releases(platform: Platform) -> None:
    """Delete the releases that nothing needs, and this machine's copies of them."""
    manifests = folder_of(platform.environment).glob(f"{'[0-9a-f]' * 16}/{MANIFEST}")
    folders = [manifest.parent for manifest in manifests]
    kept = await platform.store.write(store.prune, timedelta(seconds=platform.environment.lease))
    for folder in folders:
        if folder.name not in kept and folder != platform.code_root:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


async def drain_retired(platform: Platform) -> None:
    """A run that was executing during a deploy is still on the old code, in this process."""
    assert platform.engine
    executors, deployed = platform.engine.worker.executors, platform.engine.context.release
    for id in {each.release or "" for each in executors.values()} - {deployed, ""}:
        if await platform.store.read(store.is_retired, id):
            for executor in (each for each in executors.values() if each.release == id):
                executor.drain()


class OldReleases:
    """Implements the engine's `OldCode`."""

    def __init__(self, platform: Platform, context: EngineContext) -> None:
        self.processes: dict[str, ChildProcess] = {}
        self._platform, self._context = platform, context
        self._making_room = asyncio.Lock()
        self._watching: list[asyncio.Task[None]] = []

    async def release_for(self, run_id: str, divergence: NondeterminismError) -> str:
        context = self._context
        deployed = pins.Deployed(context.programs, self._platform.toml.on_change, context.release)
        return await context.database.read(pins.release_for, run_id, deployed, divergence)

    @contextlib.asynccontextmanager
    async def process_for(
        self, run_id: str, divergence: NondeterminismError
    ) -> AsyncIterator[ChildProcess]:
        id = await self.release_for(run_id, divergence)
        process = self._living(id) or await self._start(id)
        process.users += 1
        try:
            if problem := await process.problem():
                raise divergence.because(f"The release {id} does not load here. {problem}")
            if process.has_ended:
                raise OutlastError("busy", f"The release {id} could not start just now.")
            process.used_at = time.monotonic()
            try:
                yield process
            finally:
                process.used_at = time.monotonic()
        finally:
            process.users -= 1

    async def problem_with(self, id: str) -> str | None:
        """Say why a release does not load, if it does not."""
        async with contextlib.AsyncExitStack() as exits:
            exits.push_async_callback((process := self._new_process(id)).close)
            return await process.problem()

    async def close(self) -> None:
        await cancel_all(self._watching)
        await asyncio.gather(*map(self._stop, [*self.processes]))

    def _living(self, id: str) -> ChildProcess | None:
        process = self.processes.get(id)
        return process if process and not (process.has_ended or process.retired_at) else None

    async def _start(self, id: str) -> ChildProcess:
        most = self._platform.environment.max_old_releases
        give_up_at = time.monotonic() + WAIT_FOR_ROOM
        async with self._making_room:
            while not (process := self._living(id)):
                idle = {key: each.used_at for key, each in self.processes.items() if not each.users}
                if id not in self.processes and len(self.processes) < most:
                    self.processes[id] = self._new_process(id)
                    self._watching = self._watching or start_all([self._watch()])
                elif id in idle or (idle and id not in self.processes):
                    await self._stop(id if id in idle else min(idle, key=idle.__getitem__))
                elif time.monotonic() < give_up_at:
                    await asyncio.sleep(LOOK_EVERY / 10)
                else:
                    problem = f"{most} old releases are at work here (OUTLAST_MAX_OLD_RELEASES)."
                    raise OutlastError("busy", f"{problem} Try again soon.")
        return process

    def _new_process(self, id: str) -> ChildProcess:
        return ChildProcess(functools.partial(self._setup, id), self._context)

    async def _setup(self, id: str) -> Setup:
        platform, log = self._platform, logging.getLogger()
        code = await unpacked(platform.store, platform.environment, id)
        format = log.handlers[0].formatter if log.handlers else None
        is_portable = type(format).__module__.partition(".")[0] in ("outlast", "logging")
        env = platform.environment.overrides
        return Setup(platform.root, code, env, log.level, format if is_portable else None)

    async def _stop(self, id: str) -> None:
        await asyncio.shield(self.processes.pop(id).close())

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY)
            with self._context.problems.watching("Watching the processes of old releases"):
                for id, process in [*self.processes.items()]:
                    await self._look_at(id, process)

    async def _look_at(self, id: str, process: ChildProcess) -> None:
        """The steps of a retired release get the grace period, as when a worker stops."""
        now = time.monotonic()
        if process.retired_at is None and await self._context.database.read(store.is_retired, id):
            process.retired_at = now
        if process.retired_at and now - process.retired_at > self._context.options.grace:
            process.kill()
        if process.retired_at or now - process.used_at > IDLE:
            async with self._making_room:
                if not process.users and self.processes.get(id) is process:
                    await self._stop(id)

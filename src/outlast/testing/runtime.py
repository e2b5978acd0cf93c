"""A runtime for tests: a database of its own, a scripted model, and a clock that can jump."""

import asyncio
import dataclasses
import os
import tempfile
from collections.abc import Mapping
from datetime import datetime
from typing import Self
from urllib.parse import quote

from outlast.core.codec import Json
from outlast.core.durations import Duration, later, seconds
from outlast.core.runs import Run
from outlast.engine.context import EngineOptions
from outlast.engine.engine import Engine
from outlast.engine.store import stop_conditions
from outlast.engine.store.stop_conditions import Until
from outlast.models.bound import BoundModel
from outlast.models.interface import Model, ModelChoice
from outlast.notify.senders import Senders
from outlast.runtime.runtime import Runtime
from outlast.services.platform import Platform
from outlast.testing.scripted import ScriptedModel


def own_storage(temporary: str, given: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep a runtime away from the environment's databases and services."""
    env = dict(given)
    folder = env.setdefault("OUTLAST_DATA_DIR", temporary)
    env.setdefault("OUTLAST_DATABASE_URL", f"sqlite:///{folder}/outlast.db")
    env.setdefault("OUTLAST_STORAGE_URL", f"file://{quote(folder)}/objects")
    if env["OUTLAST_DATABASE_URL"].startswith("sqlite"):
        env.setdefault("OUTLAST_APP_DATABASE_URL", f"sqlite:///{folder}/app.db")
    unset = (
        "OUTLAST_APP_DATABASE_URL",
        "OUTLAST_TEMPORAL_ADDRESS",
        "OUTLAST_QUEUES",
        "OTEL_EXPORTER_OTLP_ENDPOINT",
    )
    return dict.fromkeys(unset, "") | env


class TestRuntime(Runtime):
    """A runtime for tests, with a temporary database, a scripted model and a clock that can skip.

    It never uses the databases, the storage or the provider that the environment names. Runs
    suspend at every pause, however short, so that each test also exercises replay.

    Args:
        directory: The workspace's folder.
        model: The model that every agent uses. By default, a `ScriptedModel` with no turns.
        env: Configuration variables. They override the environment and the temporary defaults.

    Example:
        ```python
        async with TestRuntime("my-workspace", model=ScriptedModel("Hello!")) as runtime:
            run = await runtime.send("support", "Hi")
            assert await runtime.result(run) == "Hello!"
        ```
    """

    __test__ = False

    def __init__(
        self,
        directory: str | os.PathLike[str] = ".",
        *,
        model: Model | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(directory, env=env, dev=True)
        self._scripted = model or ScriptedModel()

    async def __aenter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="outlast-")
        self._env = own_storage(self._folder.name, self._env)
        self._env.setdefault("OUTLAST_PROVIDER", "")
        self._env.setdefault("MODEL_PROVIDER_BASE_URL", "")
        self._env.setdefault("MODEL_PROVIDER_API_KEY", "")
        self._env.setdefault("OUTLAST_EMBEDDING_MODEL", "")
        try:
            return await super().__aenter__()
        except BaseException:
            self._folder.cleanup()
            raise

    async def __aexit__(self, *error: object) -> None:
        with self._folder:
            await super().__aexit__(*error)

    def now(self) -> datetime:
        """The time on this runtime's clock."""
        return self._clock.now()

    async def settle(self, run: Run | str) -> Run:
        """Wait until the run ends, blocks, or waits for a person, a hook or a long sleep.

        Backoffs and sleeps of under two seconds are skipped.
        """
        return await self._skip_until(stop_conditions.resting, run)

    async def result(self, run: Run | str) -> Json:
        """Skip as much time as the run needs, including its timeouts, and return its output.

        Raises AssertionError if the run would wait forever, and OutlastError if it fails, is
        blocked or is cancelled.
        """
        return (await self._skip_until(stop_conditions.stopped, run)).result()

    async def advance(self, duration: Duration) -> None:
        """Move the clock forward. Sleeps, timeouts and schedules that become due fire in order.

        Args:
            duration: A number of seconds, a `timedelta`, or a string such as `"3d"`.
        """
        target = later(self.now(), seconds(duration))
        while True:
            times = [await self._idle()]
            times += [s.next_at for s in await self.schedules.list() if not s.paused]
            if self.now() >= target:
                return
            self._clock.advance_to(min([target, *filter(None, times)]))

    async def _skip_until(self, condition: Until, run: Run | str) -> Run:
        run_id = run if isinstance(run, str) else run.id
        read = self.engine.context.database.read
        while True:
            next_at = await self._idle()
            if await read(condition, run_id, self.now()):
                return await self.runs.get(run_id)
            if next_at is None:
                pending = await self.waits.list(run_id=run_id, status="pending")
                titles = [wait.title for wait in pending.data] or "the run ahead of it"
                raise AssertionError(f"The run {run_id} will wait for ever, for {titles}.")
            self._clock.advance_to(next_at)

    async def _idle(self) -> datetime | None:
        """Wait until the worker is idle, and return the time at which it next has work."""
        worker, calm = self.engine.worker, 0
        while True:
            for executor in worker.executors.values():
                if (due := executor.next_at) and due <= self.now():
                    executor.wakeups.signal()
            busy = worker.active
            next_at = await worker.sweep()
            busy = (
                busy
                or worker.active
                or not all(each.wakeups.is_quiet for each in worker.executors.values())
            )
            calm = 0 if busy else calm + 1
            if calm == 2 and not await self._joins_are_due():
                times = [next_at, *(executor.next_at for executor in worker.executors.values())]
                return min(filter(None, times), default=None)
            calm %= 2
            await asyncio.sleep(0.002 if worker.active else 0)

    async def _joins_are_due(self) -> bool:
        """Whether a step that holds a wait is about to learn that its child has ended."""
        for run_id in list(self.engine.context.idle):
            if not (await self.waits.list(run_id=run_id, status="pending")).data:
                return True
        return False

    def model(self, choice: ModelChoice) -> BoundModel:
        """Return the test's model, whichever model was chosen."""
        return self.platform.models.bind(self._scripted)

    async def _join_deployment(self) -> None:
        # Skip the check on object storage too: a test has its own storage, with any database.
        self.needs_keys = False

    def _offer_operations(self, engine: Engine, platform: Platform) -> None:
        platform.models.substitute = self._scripted
        platform.resource(Senders).only_with = self._env
        super()._offer_operations(engine, platform)

    def _options(self) -> EngineOptions:
        return dataclasses.replace(super()._options(), linger=0, grace=0.1)

"""Bringing a run's code to the end of its journal, from the cache or else by a replay."""

from collections.abc import Callable
from typing import Self, TypeVar

from outlast.core.journal import History
from outlast.durable.instance import WorkflowInstance
from outlast.durable.loop import between_tasks
from outlast.engine.context import EngineContext
from outlast.engine.instance_cache import CachedRun
from outlast.engine.store import journal

T = TypeVar("T")


class LoadedRun:
    """Use it in `async with`, which returns the instance to the cache or closes it."""

    def __init__(self, context: EngineContext, run_id: str) -> None:
        self.cached = context.instances.take(run_id)
        self.history: History
        """With a cached instance, only the entries that it has not seen."""
        self.is_reusable = False
        """Set this once the instance is exactly where the stored journal ends."""
        self._context, self._run_id = context, run_id

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        if self.cached and self.is_reusable and not self.cached.instance.finished:
            await self._context.instances.keep(self.cached)
        else:
            await self._discard()

    @property
    def end(self) -> int:
        """The length of the journal. Read this before `replay`."""
        return (self.cached.position if self.cached else 0) + len(self.history.journal)

    async def read(self, known: History | None = None) -> None:
        context, cached = self._context, self.cached
        if cached and not cached.instance.finished:
            origin, rewrites = cached.instance.origin, cached.rewrites
            is_deployed = (
                context.programs.get((origin.kind, origin.name)) is cached.instance.program
            )
            new = await context.database.read(journal.appended, origin, rewrites, cached.position)
            if is_deployed and new is not None:
                self.history = History.model_construct(
                    origin=origin, journal=new, rewrites=rewrites
                )
                cached.waits = None if new else cached.waits
                return
        await self._discard()
        self.history = known or await context.database.read(
            journal.history, self._run_id, context.clock.now()
        )

    async def replay(self, *, muted: bool = True) -> CachedRun:
        """Raises NondeterminismError if the code does not match the journal."""
        origin, end = self.history.origin, self.end
        if self.cached is None:
            instance = WorkflowInstance(self._context.program(origin.kind, origin.name), origin)
            self.cached = CachedRun(instance, self._context.release, self.history.rewrites, 0)
        if self.history.journal or not self.cached.position:
            await between_tasks(self.cached.instance.replay, self.history.journal, muted=muted)
        self.cached.position = end
        return self.cached

    async def _discard(self) -> None:
        cached, self.cached = self.cached, None
        if cached:
            await between_tasks(cached.instance.close)


async def look_at(
    context: EngineContext, run_id: str, find: Callable[[WorkflowInstance], T | None]
) -> T | None:
    """Find something in a run's code, such as the author's type that validates a wait's answer."""
    async with context.instances.lock(run_id):
        if (instance := context.instances.executing.get(run_id)) and (found := find(instance)):
            return found
        async with LoadedRun(context, run_id) as run:
            await run.read()
            cached = await run.replay()
            # A `patched` guard that is not in the journal yet is for the next worker to decide.
            run.is_reusable = cached.position > 0 and not cached.instance.patches
            return find(cached.instance)

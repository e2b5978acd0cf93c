"""What code in a step or a script may ask of the runtime that it runs in."""

from contextlib import AbstractContextManager
from typing import Protocol

from outlast.core.runs import Run, RunKind, Wait
from outlast.durable.commands import OpenWait


class Runner(Protocol):
    @property
    def services(self) -> object:
        """What the layers above give to steps. The engine only passes it on."""

    async def start(
        self,
        kind: RunKind,
        name: str,
        input: object,
        *,
        id: str | None,
        as_root: bool = False,
        in_session: bool = False,
        detached: bool = False,
    ) -> Run:
        """Start a run. Inside a step it is a child, which another attempt finds again."""

    async def cancel(self, run_id: str) -> Run: ...

    async def retry(self, run_id: str) -> Run: ...

    async def join(self, run_id: str) -> Run:
        """The run once it has finished. Inside a step this is a held wait."""

    async def hold(self, command: OpenWait) -> Wait:
        """Open a wait from inside a step, which stays in memory, and give it once it has closed."""

    def idling(self) -> AbstractContextManager[None]:
        """Give up the calling step's concurrency slot meanwhile."""

    def hook_url(self, token: str, lifetime: float) -> str: ...

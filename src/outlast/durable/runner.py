"""The interface through which a step or a script uses its runtime."""

from contextlib import AbstractContextManager
from typing import Protocol

from outlast.core.runs import Priority, Run, RunKind, Wait
from outlast.durable.commands import OpenWait


class Runner(Protocol):
    """The operations on runs that steps and scripts may call. `Engine` implements them."""

    @property
    def services(self) -> object:
        """The services that higher layers provide to steps. The engine only passes them on."""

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
        priority: Priority | None = None,
    ) -> Run:
        """Start a run. Inside a step the run is a child, and a later attempt gets the same run."""

    async def cancel(self, run_id: str) -> Run: ...

    async def retry(self, run_id: str) -> Run: ...

    async def join(self, run_id: str) -> Run:
        """Wait for a run to finish, and return it. A calling step stays in memory meanwhile."""

    async def hold(self, command: OpenWait) -> Wait:
        """Open a wait inside a step, and return the wait once closed. The step stays in memory."""

    def idling(self) -> AbstractContextManager[None]:
        """Release the calling step's concurrency slot for the duration of the block."""

    def hook_url(self, token: str, lifetime: float) -> str: ...

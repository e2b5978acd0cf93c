"""What the engine needs in order to let a run finish on the release that it last ran on.

A process can import only one release, so each other release has a child process. The worker claims
and holds the run as always, and lends its lease to that process. `releases` implements this.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

from outlast.durable.nondeterminism import NondeterminismError
from outlast.engine.store.claims import Claim

T = TypeVar("T")


class ReleaseProcess(Protocol):
    async def execute(self, claim: Claim) -> bool:
        """Execute a run until it leaves. Return whether its executor has failed."""

    async def steer(self, run_id: str, has_signals: bool, is_draining: bool) -> bool:
        """Pass on what the worker knows. Return whether the run only waits, inside a step."""

    async def call(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Call one of the engine's functions there, with that process's context first."""


class OldCode(Protocol):
    def process_for(
        self, run_id: str, divergence: NondeterminismError
    ) -> AbstractAsyncContextManager[ReleaseProcess]:
        """Raises `divergence` if the run may not go on there, and `busy` if there is no room."""

"""What keeps failing in a process's background, for the log, `/ready` and the Workers page."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from outlast.core.errors import OutlastError
from outlast.core.redaction import redacted

T = TypeVar("T")

REMINDER = 60.0
"""Seconds after which a problem that lasts is logged again."""

CLAIMING, STORING, HEARTBEAT, SCHEMA = VITAL = (
    "Claiming runs",
    "Storing the progress of runs",
    "Sending the heartbeat",
    "Using the database's schema",
)
"""The jobs without which a worker cannot work."""

log = logging.getLogger("outlast")


class Problems:
    def __init__(self) -> None:
        self._failing: dict[str, tuple[str, float]] = {}
        """By job, its error and when that was last logged."""

    @property
    def descriptions(self) -> list[str]:
        return [f"{job} fails. {error}" for job, (error, _) in [*self._failing.items()]]

    @property
    def vital(self) -> list[str]:
        return [job for job in VITAL if job in self._failing]

    def report(self, job: str, error: Exception) -> None:
        is_ours = isinstance(error, OutlastError)
        text = redacted(str(error) if is_ours else f"{type(error).__name__}: {error}")[:500]
        _, logged_at = self._failing.get(job, ("", -REMINDER))
        if job not in self._failing or time.monotonic() - logged_at >= REMINDER:
            logged_at = time.monotonic()
            log.error("%s fails. %s", job, text, exc_info=None if is_ours else error)
        self._failing[job] = text, logged_at

    def clear(self, job: str) -> None:
        if self._failing.pop(job, None):
            log.info("%s works again.", job)

    @contextlib.contextmanager
    def watching(self, job: str) -> Iterator[None]:
        """Do a job whose failure must be seen, and must stop nothing else."""
        try:
            yield
        except Exception as error:
            self.report(job, error)
        else:
            self.clear(job)


async def retrying(problems: Problems, transaction: Callable[[], Awaitable[T]]) -> T:
    """Repeat a transaction until the database works. Giving up would lose results in memory."""
    delay, has_failed = 0.1, False
    try:
        while True:
            try:
                return await transaction()
            except OutlastError as error:
                if not error.transient and error.code != "database_damaged":
                    raise
                problems.report(STORING, error)
            await asyncio.sleep(delay)
            delay, has_failed = min(delay * 2, 2.0), True
    finally:
        if has_failed:
            problems.clear(STORING)

"""What a worker can tell from its own heartbeats about its hold on its runs."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator


class LeaseLapsed(Exception):
    """The worker was silent for a whole lease, so its runs may have gone to others."""


class LeaseWatch:
    def __init__(self, lease: float) -> None:
        self._lease = lease
        self._last_beat_at = self._steady_since = self._held_since = float("-inf")

    def note_beat(self) -> None:
        now = time.monotonic()
        if now - self._last_beat_at > self._lease / 2:
            self._steady_since = now
        if now - self._last_beat_at > self._lease:
            self._held_since = now
        self._last_beat_at = now

    def adopt(self, other: "LeaseWatch") -> None:
        """For a child process, whose parent sends the heartbeats. The clock is the same."""
        self._held_since, self._last_beat_at = other._held_since, other._last_beat_at

    @property
    def is_beating(self) -> bool:
        return time.monotonic() - self._last_beat_at <= self._lease / 2

    @property
    def is_steady(self) -> bool:
        """After an outage or a pause every worker looks silent, so none may be judged just yet."""
        return self.is_beating and time.monotonic() - self._steady_since > self._lease / 2

    @contextlib.contextmanager
    def while_held(self, since: float, can_stop: Callable[[], bool]) -> Iterator[None]:
        """Stop the current task with `LeaseLapsed` if the lease lapses after a monotonic time.

        When a frozen process wakes, the timer here fires before a task that was asleep goes on.
        """
        if not self._is_held(since):
            raise LeaseLapsed
        task, loop, has_cancelled = asyncio.current_task(), asyncio.get_running_loop(), False
        timer: asyncio.TimerHandle
        assert task

        def look() -> None:
            nonlocal timer, has_cancelled
            if self._is_held(since) or not can_stop():
                timer = loop.call_later(self._lease / 6, look)
            else:
                has_cancelled = task.cancel()

        timer = loop.call_later(self._lease / 6, look)
        try:
            yield
        except asyncio.CancelledError:
            if has_cancelled and not task.uncancel():
                raise LeaseLapsed from None
            raise
        finally:
            timer.cancel()

    def _is_held(self, since: float) -> bool:
        return time.monotonic() - self._last_beat_at <= self._lease and self._held_since <= since

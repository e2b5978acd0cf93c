"""Which of this process's runs somebody follows from another process.

A `NOTIFY` is a transaction, so a run's commits are announced only once another process has asked.
That process repeats its request while it follows the run, and it polls as well.
"""

import time
from collections.abc import Callable, Collection

CHANGES, TEXT = "+", "&"
"""How a request's subject begins, before the run's id. `TEXT` asks for a model's text as well."""
ASK_EVERY = 5.0
LIVE_FLUSH = 0.02
"""Seconds for which text may stay in memory, if another process is waiting for it."""
LIVE_COMMITS = 200
"""How many commits a second a process spends on such text. With more streams, each gets fewer."""
MAX_UNANNOUNCED = 1_000


class _Requests:
    """Run ids, each of which is forgotten unless it is asked for again."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def add(self, run_id: str) -> None:
        now = time.monotonic()
        self._until.pop(run_id, None)
        self._until[run_id] = now + 2 * ASK_EVERY
        while self._until[oldest := next(iter(self._until))] < now:
            del self._until[oldest]

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._until and self._until[run_id] > time.monotonic()


class RemoteFollowers:
    def __init__(self, executing: Collection[str], send: Callable[[str], None]) -> None:
        self.streams, self._followed = _Requests(), _Requests()
        self._executing, self._send = executing, send
        self._unannounced: dict[str, None] = {}
        """The latest runs that have changed. A request for one may be on its way."""

    def announce(self, run_id: str) -> None:
        if run_id in self._followed:
            self._send(run_id)
            return
        self._unannounced[run_id] = None
        if len(self._unannounced) > MAX_UNANNOUNCED:
            del self._unannounced[next(iter(self._unannounced))]

    def receive(self, subject: str) -> str | None:
        """If the subject is a request, note it and return the run's id."""
        if not subject.startswith((CHANGES, TEXT)):
            return None
        self._followed.add(run_id := subject[1:])
        if subject.startswith(TEXT):
            self.streams.add(run_id)
        if run_id in self._unannounced:
            del self._unannounced[run_id]
            self._send(run_id)
        return run_id

    def flush_interval(self, run_id: str) -> float | None:
        """For how long a run's text may stay in memory. None if no other process waits for it."""
        if run_id not in self.streams:
            return None
        return max(LIVE_FLUSH, sum(id in self.streams for id in self._executing) / LIVE_COMMITS)

"""What an executor sleeps on between two rounds, and how its worker and its steps wake it."""

import asyncio

from outlast.engine.context import wait_or_timeout


class Wakeups:
    """Lets an executor sleep until it is woken, and records whether signals are waiting."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self._has_signals = self._is_asleep = False

    @property
    def is_quiet(self) -> bool:
        """Whether the executor sleeps, and nothing has woken it."""
        return self._is_asleep and not self._event.is_set()

    def wake(self) -> None:
        self._event.set()

    def signal(self) -> None:
        """Wake the executor, and make it fetch the run's signals from the database."""
        self._has_signals = True
        self._event.set()

    async def sleep(self, seconds: float) -> bool:
        """Sleep until woken or for `seconds`. Return whether there are signals to fetch."""
        self._is_asleep = True
        await wait_or_timeout(self._event, seconds)
        has_signals, self._has_signals, self._is_asleep = self._has_signals, False, False
        return has_signals

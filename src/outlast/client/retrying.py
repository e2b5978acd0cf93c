"""When, and how often, a request is sent again."""

import asyncio
import random

from outlast.core.errors import OutlastError

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 10.0


class Backoff:
    """Counts the failures in a row of one request or one stream."""

    def __init__(self, retries: int) -> None:
        self._retries, self.failures = retries, 0

    async def after(self, error: OutlastError) -> None:
        """Wait for the next attempt. Raises the error if there should be none."""
        if not error.transient or self.failures >= self._retries or (error.retry_after or 0) > 60:
            raise error
        pause = min(FIRST_PAUSE * 2 ** min(self.failures, 10), LONGEST_PAUSE)
        self.failures += 1
        await asyncio.sleep(max(pause * random.uniform(0.75, 1), error.retry_after or 0))

"""The clock that a runtime reads, which a test can move forward."""

from datetime import UTC, datetime, timedelta


class Clock:
    def __init__(self) -> None:
        self._ahead = timedelta()

    def now(self) -> datetime:
        return datetime.now(UTC) + self._ahead

    def advance_to(self, moment: datetime) -> None:
        """Jump to `moment`, unless it has passed, and go on ticking from there."""
        self._ahead += max(moment - self.now(), timedelta())

"""The budget for handling one message."""

import math
from dataclasses import dataclass

from outlast.core.durations import Duration, seconds_or_none
from outlast.core.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A budget that a run shares with its children. None means no limit."""

    turns: int | None = 250
    """The most model calls."""
    tokens: int | None = None
    """The most tokens, input and output together."""
    cost: float | None = None
    """The highest cost, in US dollars."""
    time: Duration | None = None
    """The most working time. Sleeps, and waits for a person or a hook, do not count."""

    def __post_init__(self) -> None:
        for name, value in (vars(self) | {"time": self.seconds}).items():
            if value is not None and (type(value) not in (int, float) or not 0 < value < math.inf):
                raise UsageError(f"Limits({name}=) must be above 0, or None, and not {value!r}.")

    @property
    def seconds(self) -> float | None:
        """The `time` limit in seconds."""
        return seconds_or_none(self.time)

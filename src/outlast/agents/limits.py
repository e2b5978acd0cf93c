"""What one message may use."""

import math
from dataclasses import dataclass

from outlast.core.durations import Duration, seconds_or_none
from outlast.core.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A budget that a run shares with its children. None is no limit."""

    turns: int | None = 250
    """Model calls."""
    tokens: int | None = None
    cost: float | None = None
    """In dollars."""
    time: Duration | None = None
    """Working time, which leaves out sleeps and waits for a person or a hook."""

    def __post_init__(self) -> None:
        for name, value in (vars(self) | {"time": self.seconds}).items():
            if value is not None and (type(value) not in (int, float) or not 0 < value < math.inf):
                raise UsageError(f"Limits({name}=) must be above 0, or None, and not {value!r}.")

    @property
    def seconds(self) -> float | None:
        return seconds_or_none(self.time)

"""Budgets: how much a run, a tenant or a user may spend on models."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import ConfigDict, PositiveFloat, PositiveInt

from outlast.core.codec import Record
from outlast.core.durations import Duration, seconds_or_none
from outlast.core.errors import UsageError

Period = Literal["day", "month"]

SPENT = (
    "cost_limit_exceeded",
    "token_limit_exceeded",
    "turn_limit_exceeded",
    "time_limit_exceeded",
)
"""The codes of the errors that end when a limit is raised."""


class _Usual(int):
    """A number that its author has not chosen."""


_USUAL_TURNS = _Usual(250)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A budget that a run shares with its children. None means no limit."""

    turns: int | None = _USUAL_TURNS
    """The most turns of agents. The default applies to an agent, and not to a workflow."""
    tokens: int | None = None
    """The most tokens, input and output together."""
    cost: float | None = None
    """The highest cost, in US dollars."""
    time: Duration | None = None
    """The most working time. Sleeps, and waits for a person or a hook, do not count."""

    def __post_init__(self) -> None:
        for name, value in (vars(self) | {"time": self.seconds}).items():
            if value is not None and (
                type(value) not in (int, float, _Usual) or not 0 < value < math.inf
            ):
                raise UsageError(f"Limits({name}=) must be above 0, or None, and not {value!r}.")

    @property
    def seconds(self) -> float | None:
        """The `time` limit in seconds."""
        return seconds_or_none(self.time)

    @property
    def as_chosen(self) -> "Limits":
        """Without the default limit on turns, which suits one message and not a batch."""
        return replace(self, turns=None) if isinstance(self.turns, _Usual) else self


class Allowance(Record):
    """What a tenant or a user may spend in a day or a month."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    tokens: PositiveInt | None = None
    cost: PositiveFloat | None = None

"""Flow control: limits on how many runs or steps execute at once, and how often they start.

They hold across workers and restarts. What is held back waits in order, as rows in the database.
"""

import inspect
import logging
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from typing import Any

from outlast.core.budgets import Limits
from outlast.core.callers import Partition, Per, checked_per
from outlast.core.durations import Duration, seconds
from outlast.core.errors import OutlastError, UsageError
from outlast.core.fingerprints import fingerprint
from outlast.core.ids import checked_label, digest
from outlast.core.limits import Burst, Limit

__all__ = ["Debounce", "Limits", "MaxConcurrent", "Rate"]

Key = str | Callable[..., object] | None
Arguments = Callable[[], Mapping[str, Any]]

MAX_CAPACITY = 100_000
MAX_PERIOD = 366 * 86_400

_RATE = re.compile(
    r"\s*(\d+(?:[,_]\d{3})*)\s*(?:/|per\b)\s*(\d+(?:\.\d+)?)?\s*([a-z]+)\s*", re.IGNORECASE
)
_UNITS = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3_600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
}


@dataclass(frozen=True)
class MaxConcurrent:
    """At most so many runs of a workflow, or calls of a step or tool, execute at once.

    Args:
        key: An argument's name, or a function of the arguments. Each value has its own limit.
        per: With `"tenant"` or `"user"`, each has their own limit.
        name: Limits with one name are shared. By default it is that of the workflow or step.
        hold_while_waiting: Whether a run still counts while it waits for a person, a hook, a
            child or the end of a sleep.

    Example:
        ```python
        @workflow(concurrency=MaxConcurrent(2, key="customer"))
        async def sync(customer: str) -> None: ...
        ```
    """

    limit: int
    _: KW_ONLY
    key: Key = None
    per: Per | None = None
    name: str | None = None
    hold_while_waiting: bool = False

    def __post_init__(self) -> None:
        _check(self, self.limit)


@dataclass(frozen=True)
class Rate:
    """At most so many runs, or attempts of a step or tool, start in any period of that length.

    Args:
        rate: Such as `"5/s"`, `"100/min"` or `"10/15m"`.
        key: An argument's name, or a function of the arguments. Each value has its own limit.
        per: With `"tenant"` or `"user"`, each has their own limit.
        name: Limits with one name are shared. By default it is that of the workflow or step.
    """

    rate: str
    _: KW_ONLY
    key: Key = None
    per: Per | None = None
    name: str | None = None
    count: int = field(init=False, repr=False)
    period: timedelta = field(init=False, repr=False)

    def __post_init__(self) -> None:
        found = _RATE.fullmatch(self.rate) if isinstance(self.rate, str) else None
        length = float(found[2] or 1) * _UNITS.get(found[3].lower(), 0) if found else 0
        if not found or not 0 < length <= MAX_PERIOD:
            raise UsageError(f"{self.rate!r:.100} is no rate. Write 5/s, 100/min or 10/15m.")
        object.__setattr__(self, "count", int(re.sub("[,_]", "", found[1])))
        object.__setattr__(self, "period", timedelta(seconds=length))
        _check(self, self.count)


@dataclass(frozen=True)
class Debounce:
    """A burst of starts is one run, with the last input. It begins when they have stopped.

    Each caller has their own bursts.

    Args:
        quiet: For how long there must be no further start, such as `"30s"`.
        key: An argument's name, or a function of the arguments. Each value has its own bursts.
        max_wait: The run begins this long after the first start, even if starts keep coming.
    """

    quiet: Duration
    _: KW_ONLY
    key: Key = None
    max_wait: Duration | None = None

    def __post_init__(self) -> None:
        _check_key(self.key)
        for duration in (self.quiet, self.max_wait or self.quiet):
            if not 0 < seconds(duration) <= MAX_PERIOD:
                raise UsageError(f"A debounce waits from a moment to a year, not {duration!r}.")


@dataclass(frozen=True)
class FlowControl:
    """What one workflow, step, tool or model declares."""

    kind: str = ""
    name: str = ""
    concurrency: MaxConcurrent | None = None
    rate: Rate | None = None
    debounce: Debounce | None = None

    def __bool__(self) -> bool:
        return bool(self.concurrency or self.rate)

    def check(self, parameters: Collection[str] | None) -> "FlowControl":
        """`parameters` is None for a function that takes any arguments."""
        for option, kind in (
            ("concurrency", MaxConcurrent),
            ("rate", Rate),
            ("debounce", Debounce),
        ):
            if (given := getattr(self, option)) is None:
                continue
            if not isinstance(given, kind):
                raise UsageError(f"{option}= takes {kind.__name__}(...), from outlast.flow.")
            key = getattr(given, "key", None)
            if isinstance(key, str) and parameters is not None and key not in parameters:
                raise UsageError(
                    f"The {self.kind} '{self.name}' has no argument {key!r}, for key=."
                )
        return self

    def limits(self, arguments: Arguments, partition: Partition | None) -> list[Limit]:
        """The rate comes last, so that its turn is taken only when the work really starts."""
        found = []
        if each := self.concurrency:
            name, on = self._resolved(each, arguments, partition)
            label = f"the limit of {each.limit:,} at once on {on}"
            found.append(Limit(name, label, each.limit, None, each.hold_while_waiting))
        if rate := self.rate:
            name, on = self._resolved(rate, arguments, partition)
            found.append(Limit(name, f"the rate of {rate.rate} on {on}", rate.count, rate.period))
        return found

    def burst(self, arguments: Arguments, partition: Partition | None) -> Burst | None:
        if (debounce := self.debounce) is None:
            return None
        try:
            key = _value_of(debounce.key, arguments)
        except Exception as error:  # Any shared key would make one start replace another.
            problem = f"The debounce key of '{self.name}' fails for this input: {error!r:.300}"
            raise OutlastError("workflow_input_invalid", problem) from None
        longest = debounce.max_wait and timedelta(seconds=seconds(debounce.max_wait))
        name = digest(self.name, key, partition.path if partition else "")
        return Burst(name, timedelta(seconds=seconds(debounce.quiet)), longest or None)

    def _resolved(
        self, limit: MaxConcurrent | Rate, arguments: Arguments, partition: Partition | None
    ) -> tuple[str, str]:
        try:
            key = _value_of(limit.key, arguments)
        except Exception as error:
            key = "failed"
            logging.getLogger("outlast").warning(
                "The key of a limit on '%s' fails (%r). Such calls share one limit.",
                self.name,
                error,
            )
        whose = partition and {"tenant": partition.shared, "user": partition}.get(limit.per or "")
        owner = [limit.name] if limit.name else [self.kind, self.name]
        name = digest(type(limit).__name__, key, whose.path if whose else "", *owner)[:32]
        return name, repr(limit.name or self.name)


def _value_of(key: Key, arguments: Arguments) -> str:
    """A function names the arguments that it wants, or else takes them all as one dict."""
    if key is None:
        return ""
    given = arguments()
    if isinstance(key, str):
        return fingerprint(given[key])
    wanted = inspect.signature(key).parameters
    if any(each.kind is each.VAR_KEYWORD for each in wanted.values()):
        return fingerprint(key(**given))
    if len(wanted) == 1 and not wanted.keys() <= given.keys():
        return fingerprint(key(dict(given)))
    return fingerprint(key(**{name: given[name] for name in wanted if name in given}))


def _check(limit: MaxConcurrent | Rate, number: int) -> None:
    if type(number) is not int or not 1 <= number <= MAX_CAPACITY:
        raise UsageError(f"A limit is a whole number from 1 to {MAX_CAPACITY:,}, not {number!r}.")
    _check_key(limit.key)
    checked_per(limit.per)
    if limit.name is not None:
        checked_label("A limit's name", limit.name)


def _check_key(key: Key) -> None:
    if not (key is None or isinstance(key, str) or callable(key)) or inspect.iscoroutinefunction(
        key
    ):
        raise UsageError("key= takes an argument's name, or a plain function of the arguments.")

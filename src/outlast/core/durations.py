"""Durations as authors write them: "24h", a number of seconds, or a timedelta."""

import contextlib
import math
import re
import time
from datetime import datetime, timedelta

Duration = str | float | timedelta

_UNITS = {
    name: size
    for size, names in {
        0.001: "ms millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3_600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w week weeks",
    }.items()
    for name in names.split()
}
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]+)[\s,]*")
_CENTURY = 100 * 365 * 86_400


def seconds(duration: Duration) -> float:
    """The length of a duration, which cannot be negative."""
    if isinstance(duration, str):
        length = _parse(duration)
    else:
        length = duration.total_seconds() if isinstance(duration, timedelta) else float(duration)
    if length < 0 or math.isnan(length):
        raise ValueError(f"A duration must be zero or more, and {duration!r} is not.")
    return length


def seconds_or_none(duration: Duration | None) -> float | None:
    return None if duration is None else seconds(duration)


def later(moment: datetime, delay: float) -> datetime:
    """Return the time `delay` seconds later.

    The delay is capped at a century, to fit a datetime.
    """
    return moment + timedelta(seconds=min(delay, _CENTURY))


def _parse(text: str) -> float:
    spelled = text.strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", spelled):
        return float(spelled)
    parts = _PART.findall(spelled) if len(spelled) <= 100 else []
    if not parts or _PART.sub("", spelled) or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(
            f"{text[:100]!r} is not a duration. Write numbers with the units ms, s, m, h, d or w, "
            "such as '90s', '1h30m' or '7d'."
        )
    return sum(float(amount) * _UNITS[unit] for amount, unit in parts)


def retry_after(header: str) -> float | None:
    """Parse a `Retry-After` header, which is a number of seconds or a date, into seconds."""
    import email.utils

    with contextlib.suppress(ValueError):
        return max(0.0, float(header))
    with contextlib.suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(header).timestamp() - time.time())
    return None

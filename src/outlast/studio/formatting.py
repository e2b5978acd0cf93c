"""Times, amounts and values as people read them."""

import itertools
import json
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

from outlast.core.codec import Json
from outlast.core.runs import Run
from outlast.engine.store.inbox import MAX_COUNTED

FILTERS = (
    "clipped",
    "counted",
    "dollars",
    "gist",
    "label",
    "lasting",
    "parsed",
    "pretty",
    "size",
    "tone",
)
MAX_SHOWN = 20_000

_TONES = {
    "completed": (
        "approved",
        "approved with edits",
        "confirmed",
        "answered",
        "done",
        "ready",
        "delivered",
    ),
    "waiting": (
        "retrying",
        "pending",
        "approved by silence",
        "done with edits",
        "cut off",
        "awaiting approval",
        "scheduled",
    ),
    "failed": ("refused", "rejected", "rejected by silence", "declined", "failing"),
    "blocked": ("outcome unknown",),
    "cancelled": ("expired", "not run", "no result", "skipped"),
}
_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))


@dataclass(frozen=True)
class TimeFormat:
    """Formats times in the workspace's time zone."""

    zone: tzinfo
    now: datetime

    def __call__(self, moment: datetime, *, seconds: bool = False) -> str:
        """Format a time. Omit the date if it is today, and the year if it is this year."""
        local, today = moment.astimezone(self.zone), self.now.astimezone(self.zone).date()
        time = f"{local:%H:%M:%S}" if seconds else f"{local:%H:%M}"
        year = "" if local.year == today.year else f" {local.year}"
        return time if local.date() == today else f"{local.day} {local:%b}{year}, {time}"


def lasting(span: timedelta) -> str:
    seconds = max(span.total_seconds(), 0)
    if seconds < 1:
        return f"{seconds * 1_000:.0f} ms"
    unit, length = next((unit, length) for unit, length in _UNITS if seconds >= length)
    return f"{round(seconds / length, 1 if seconds < 10 * length else 0):g} {unit}"


def tone(outcome: str) -> str:
    """The run status whose colour an outcome has."""
    return next((status for status, others in _TONES.items() if outcome in others), outcome)


def counted(count: int) -> str:
    return f"{count:,}" if count < MAX_COUNTED else f"{MAX_COUNTED - 1:,}+"


def dollars(usd: float) -> str:
    return f"${usd:,.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def size(count: float) -> str:
    for unit in ("bytes", "KB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1_000
    return f"{count:.3g} GB"


def label(name: str) -> str:
    words = name.replace("_", " ")
    return words[:1].upper() + words[1:]


def pretty(value: Json) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def parsed(text: str) -> Json:
    """Parse a tool's arguments or result if it is a JSON object or array, or return the text."""
    try:
        return json.loads(text) if text.startswith(("{", "[")) and len(text) <= MAX_SHOWN else text
    except (ValueError, RecursionError):
        return text


def clipped(text: str, limit: int = MAX_SHOWN) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[{len(text) - limit:,} more characters are not shown]"


def _asked(run: Run) -> Json:
    if run.kind != "agent":
        return run.input
    said = run.input["messages"]
    return said[-1].get("content", "") if said else "Compact the session"


def gist(value: Json) -> str:
    """Summarise a value, or a run's input, in one line."""
    if isinstance(value, Run):
        value = _asked(value)
    line = " ".join(_inline(value, depth=0).split())
    return line if len(line) <= 120 else f"{line[:119]}…"


def _inline(value: Json, depth: int) -> str:
    if not isinstance(value, dict | list):
        return str(value)[:500]
    if depth == 3:
        return "…"
    items = value.items() if isinstance(value, dict) else ((None, item) for item in value)
    shown = [
        f"{f'{name}: ' if name else ''}{_inline(item, depth + 1)}"
        for name, item in itertools.islice(items, 8)
        if item is not None
    ]
    return ", ".join(shown) if depth == 0 else f"({', '.join(shown)})"

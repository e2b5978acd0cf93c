"""The text with which a chat reply ends when its run waits, and knowing it when it comes back."""

import re
from collections.abc import Sequence

from outlast.core.runs import Wait

_NOTICE = re.compile(r"\[Waiting for a person: [^\n]{0,1000}?Run (run_[0-9a-f]{24})\.\]")


def notice(run_id: str, waits: Sequence[Wait]) -> str:
    titles = "; ".join(" ".join(wait.title.split())[:200] for wait in waits[:3])
    more = f" and {len(waits) - 3} more" if len(waits) > 3 else ""
    return f"[Waiting for a person: {titles}{more}. This goes on once they answer. Run {run_id}.]"


def named_run(text: str) -> str | None:
    found = _NOTICE.search(text)
    return found and found[1]


def without_notice(text: str) -> str:
    return _NOTICE.sub("", text).rstrip()

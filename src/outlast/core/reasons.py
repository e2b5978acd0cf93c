"""Why a run is or is not moving. The engine works it out, and front ends only put it in words."""

from typing import Literal

from outlast.core.codec import Record

ReasonKind = Literal[
    "ended",
    "held",  # By a failed parent, or by a restore.
    "code_changed",
    "no_worker",
    "stopping",
    "behind",  # Another run with its concurrency key has the turn.
    "needs_person",
    "child_blocked",
    "queued",
    "child",
    "hook",
    "sleeping",
    "working",  # A step is running, or will be tried again.
]


class Reason(Record):
    kind: ReasonKind
    run_id: str | None = None
    """The run to look at next: the one ahead, the child, or the parent that holds it."""
    wait_id: str | None = None
    step: str | None = None
    """For `code_changed`, the position of the step that no longer fits, if there is one."""
    is_resting: bool = False
    """Whether nothing happens before an answer, a hook, a deploy or the end of a sleep."""

"""Why a run is or is not making progress. The engine finds the reason, and front ends word it."""

from typing import Literal

from outlast.core.codec import Record

ReasonKind = Literal[
    "ended",
    "held",  # By a failed parent, or by a restore.
    "code_changed",
    "no_worker",
    "stopping",
    "behind",  # Another run with the same concurrency key goes first.
    "held_back",  # By a limit, a pause or a debounce.
    "needs_person",
    "child_blocked",
    "queued",
    "child",
    "hook",
    "sleeping",
    "retrying",
    "working",
]


class Reason(Record):
    kind: ReasonKind
    run_id: str | None = None
    """The run to look at next: the run ahead in the queue, the child, or the failed parent."""
    wait_id: str | None = None
    step: str | None = None
    """For `code_changed`, the position of the step that no longer fits, if there is one."""
    limit: str | None = None
    ahead: int | None = None
    """For `held_back`, what holds it back, and how many wait in front of it."""
    queue: str | None = None
    """For `no_worker`, the run's queue, if the workers that there are serve only others."""
    is_resting: bool = False
    """Whether the run can continue only after an answer, a hook, a deploy or a sleep's end."""

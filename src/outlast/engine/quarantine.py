"""Finding the run that kills its workers, without its taking a `once` step down with it.

From its second crash a run is a suspect. It replays, and runs the steps that were in flight at a
crash, only on trial: at a time when no other run has a `once` step in flight on that worker. Many
suspects share a trial at first. Each further crash makes the groups smaller, until one is alone.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from outlast.engine.store.leases import SUSPECT

GROUP_SIZES = {SUSPECT: math.inf, SUSPECT + 1: 8}
"""By the number of crashes. With more, a suspect is on trial alone."""
HOLD_BACK, PERIOD = 30, 300
"""A waiting trial holds new `once` steps back only for this many seconds in each period.

Otherwise one long `once` step would stop all the others for as long as it takes.
"""


@dataclass(frozen=True)
class Need:
    """What a run has in flight, or wants to start."""

    crashes: int = 0
    """Above 0 for a trial."""
    once: bool = False

    def __or__(self, other: "Need") -> "Need":
        return Need(max(self.crashes, other.crashes), self.once or other.once)

    def excludes(self, other: "Need") -> bool:
        return bool((self.crashes and other.once) or (self.once and other.crashes))

    @property
    def group_size(self) -> float:
        return GROUP_SIZES.get(self.crashes, 1)


class Quarantine:
    """One worker's grants. A run that is refused asks again in its next round."""

    def __init__(self, is_idle: Callable[[str], bool]) -> None:
        """A run that waits inside a step is passed over, because it may wait for the asker."""
        self._is_idle = is_idle
        self._held: dict[str, tuple[Need, float]] = {}
        self._waiting: dict[str, tuple[Need, float]] = {}
        self._on_trial: set[str] = set()

    def request(self, run_id: str, wanted: Need) -> bool:
        held, _ = self._held.get(run_id, (Need(), 0))
        need, now = held | wanted, time.monotonic()
        if need == held:
            return True
        since = self._waiting.get(run_id, (need, now))[1]
        is_contended = need.crashes or self._on_trial or self._waiting
        if is_contended and not self._has_room(run_id, need, since):
            self._waiting[run_id] = need, since
            return False
        self._waiting.pop(run_id, None)
        self.settle(run_id, need, is_waiting=False)
        return True

    def settle(self, run_id: str, need: Need, *, is_waiting: bool) -> None:
        """Note what a run still has in flight, once the outcomes of the rest are stored."""
        if not is_waiting:
            self._waiting.pop(run_id, None)
        (self._on_trial.add if need.crashes else self._on_trial.discard)(run_id)
        if need == Need():
            self._held.pop(run_id, None)
        elif need != self._held.get(run_id, (None, 0))[0]:
            self._held[run_id] = need, time.monotonic()

    def _has_room(self, run_id: str, need: Need, since: float) -> bool:
        others = [held for id, held in self._held.items() if id != run_id and not self._is_idle(id)]
        trials = [other for other, _ in others if other.crashes]
        if any(need.excludes(other) for other, _ in others):
            return False
        if need.crashes and len(trials) >= min(each.group_size for each in (need, *trials)):
            return False
        # Waiters go in order. But all who want the same go together, or they would alternate.
        if any(other == need and granted_at > since for other, granted_at in others):
            return True
        return not any(
            need.excludes(other) and (other.once or (time.monotonic() - at) % PERIOD < HOLD_BACK)
            for id, (other, at) in self._waiting.items()
            if at < since and id != run_id
        )

"""Counting the crashes that a run may have caused.

A crash is forgiven once every step that was in flight at it has ended without another. If the code
goes on without such a step, nothing shows that the step was harmless, so the crash counts for
a day.
"""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from outlast.core.codec import Json
from outlast.core.journal import Completed, Failed
from outlast.durable.commands import Command, RunStep
from outlast.engine.quarantine import Need
from outlast.engine.store.claims import Claim
from outlast.engine.store.commit import CommitBatch
from outlast.engine.store.leases import SUSPECT

COUNTS_FOR = timedelta(days=1)


class CrashRecord:
    def __init__(self, claim: Claim, now: datetime) -> None:
        stored = claim.suspect_steps or []
        self._unforgiven = [each for each in stored if now.timestamp() < each["until"]]
        """For each such crash, the `names` of its steps, and `until` when it counts."""
        expired = len(stored) - len(self._unforgiven)
        self.count = max(claim.crashes - expired, len(self._unforgiven))
        self.cause = claim.crash_cause
        self._in_flight: dict[str, str] = {}
        self._skipped: set[str] = set()
        self._stored: dict[str, Json] = {
            "crashes": claim.crashes,
            "suspect_steps": claim.suspect_steps,
            "crash_cause": claim.crash_cause,
        }
        self._until = (now + COUNTS_FOR).timestamp()

    @property
    def trial(self) -> Need:
        return Need(crashes=self.count if self.count >= SUSPECT else 0)

    def note_in_flight(self, pending: Iterable[Command], now: datetime) -> None:
        """Call this after the replay. A `once` step with no marker had certainly not begun."""
        if self.cause is not None or self.count > len(self._unforgiven):
            self._in_flight = {
                step.id: step.name
                for step in pending
                if isinstance(step, RunStep) and (step.not_before or now) <= now
                if step.started or step.effect != "once"
            }

    def need_of(self, step: RunStep) -> Need:
        is_suspect = self.count >= SUSPECT and (
            step.id in self._in_flight
            or any(step.name in each["names"] for each in self._unforgiven)
        )
        return Need(self.count if is_suspect else 0, step.started or step.effect == "once")

    def update(self, batch: CommitBatch, pending: Collection[str]) -> None:
        """Add to a batch what its round has shown."""
        for entry in batch.entries if self._in_flight else ():
            if isinstance(entry, Completed | Failed) and entry.started_at:  # It really ran.
                self._in_flight.pop(entry.call.id, None)
        skipped = {self._in_flight.pop(id) for id in [*self._in_flight] if id not in pending}
        if skipped - self._skipped:
            others = self._unforgiven[:-1] if self._skipped else self._unforgiven
            self._skipped |= skipped
            self._unforgiven = [*others, {"until": self._until, "names": sorted(self._skipped)}]
        if not self._in_flight:
            self.count = len(self._unforgiven)
        present = {
            "crashes": self.count,
            "suspect_steps": self._unforgiven or None,
            "crash_cause": None,
        }
        if present != self._stored:
            batch.columns |= present
            self._stored = present

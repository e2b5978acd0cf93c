"""Deciding which worker looks for runs that have become due, so that they do not all race.

A process's own worker looks first. A process with no worker asks one that is chosen at random. That
worker alerts the others only if it leaves something. A lost alert costs one poll.
"""

import asyncio
import random
from dataclasses import dataclass, field

ALL, ANY, ONLY = "*", "?", "!"
"""How an alert's subject begins. No run's id does."""


@dataclass
class WorkAlerts:
    due: asyncio.Event = field(default_factory=asyncio.Event)
    """Set it to have the worker look for due runs now."""
    worker_id: str | None = None
    """Set while this process has a worker."""
    peers: list[str] = field(default_factory=list)
    """The other workers that claim runs."""
    must_relay: bool = False
    """Whether no other worker has been told what this one is about to look for."""
    is_outbox_read: bool = False
    """Whether this process tells Temporal what is due, for which it needs no worker."""

    def announce(self) -> str | None:
        """Return the subject to send to the other processes, if any."""
        if self.worker_id is None and not self.is_outbox_read:
            return f"{ANY}{random.randrange(10**6)}"
        self.must_relay = True
        self.due.set()
        return None

    def receive(self, subject: str) -> bool:
        """Return whether the subject was an alert."""
        if self.worker_id and subject.startswith(ANY):
            workers = sorted([self.worker_id, *self.peers])
            if workers[int(subject[1:]) % len(workers)] == self.worker_id:
                self.announce()
        elif subject in (ALL, f"{ONLY}{self.worker_id}"):
            self.due.set()
        return subject.startswith((ALL, ANY, ONLY))

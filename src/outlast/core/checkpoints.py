"""Checkpoints of a project folder, as people and hosts see them."""

from datetime import datetime

from outlast.core.codec import Record


class Checkpoint(Record):
    id: str
    label: str
    created_at: datetime
    files: int


class Changes(Record):
    """What a restore does to the folder as it is now."""

    written: list[str]
    removed: list[str]
    skipped: list[str] = []
    """Saved files that are left as they are, because what is there now could not be put back."""


class Restoration(Record):
    checkpoint: Checkpoint
    changes: Changes
    safety: Checkpoint | None = None
    """The folder as it was just before. A dry run has none."""

"""Checkpoints of a project folder, as people and hosts see them."""

from datetime import datetime

from outlast.core.codec import Record


class Checkpoint(Record):
    """A saved state of a host's project folder."""

    id: str
    label: str
    created_at: datetime
    files: int
    """The number of files that were saved."""


class Changes(Record):
    """What a restore does to the folder as it is now."""

    written: list[str]
    removed: list[str]
    skipped: list[str] = []
    """Saved files that are not restored, because overwriting what is there could not be undone."""


class Restoration(Record):
    """The result of restoring a checkpoint."""

    checkpoint: Checkpoint
    """The checkpoint that was restored."""
    changes: Changes
    """The paths that were written, removed and skipped."""
    safety: Checkpoint | None = None
    """A checkpoint of the folder from just before the restore. None for a dry run."""

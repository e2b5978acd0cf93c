"""What blueprints store, and the changes that a commit is made of."""

from dataclasses import KW_ONLY, dataclass
from datetime import datetime

from outlast.core.codec import Json, Record


class Artifact(Record):
    """The current stored value of a blueprint's stage. It outlives the run that wrote it."""

    blueprint: str
    stage: str
    revision: int
    """Grows with each change. Pass it to `ReplaceArtifact` or `RemoveArtifact`."""
    value: Json
    run_id: str
    """The run that wrote this revision."""
    at: datetime
    """When this revision was written."""


class StoredRecord(Record):
    """A value that a blueprint has appended. It never changes, and it outlives its run."""

    id: str
    blueprint: str
    stage: str
    kind: str | None
    """The label that was given to `AppendRecord`."""
    value: Json
    run_id: str
    """The run that appended the record."""
    at: datetime
    """When the record was appended."""


@dataclass(frozen=True)
class CreateArtifact:
    """A change that gives a stage its artifact. The stage must not have an artifact yet."""

    value: object
    _: KW_ONLY
    stage: str | None = None
    """By default, the current stage."""


@dataclass(frozen=True)
class ReplaceArtifact:
    """A change that gives a stage's artifact a new value."""

    value: object
    _: KW_ONLY
    revision: int
    """The artifact's current revision. Any other number raises `revision_conflict`."""
    stage: str | None = None
    """By default, the current stage."""


@dataclass(frozen=True, kw_only=True)
class RemoveArtifact:
    """A change that removes a stage's artifact."""

    revision: int
    """The artifact's current revision. Any other number raises `revision_conflict`."""
    stage: str | None = None
    """By default, the current stage."""


@dataclass(frozen=True)
class AppendRecord:
    """A change that adds a `StoredRecord`."""

    value: object
    _: KW_ONLY
    kind: str | None = None
    """A label of your choice for this kind of record."""
    id: str | None = None
    """Unique within the blueprint. By default, an id is generated."""
    stage: str | None = None
    """By default, the current stage."""


@dataclass(frozen=True)
class RemoveRecord:
    """A change that removes a `StoredRecord`. An unknown id raises `revision_conflict`."""

    id: str


Change = CreateArtifact | ReplaceArtifact | RemoveArtifact | AppendRecord | RemoveRecord

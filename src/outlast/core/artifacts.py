"""What blueprints store, and the changes that a commit is made of."""

from dataclasses import KW_ONLY, dataclass
from datetime import datetime

from outlast.core.codec import Json, Record


class Artifact(Record):
    blueprint: str
    stage: str
    revision: int
    value: Json
    run_id: str
    at: datetime


class StoredRecord(Record):
    id: str
    blueprint: str
    stage: str
    kind: str | None
    value: Json
    run_id: str
    at: datetime


@dataclass(frozen=True)
class CreateArtifact:
    """The stage must have none. In every change, `stage` is by default the current one."""

    value: object
    _: KW_ONLY
    stage: str | None = None


@dataclass(frozen=True)
class ReplaceArtifact:
    value: object
    _: KW_ONLY
    revision: int
    stage: str | None = None


@dataclass(frozen=True, kw_only=True)
class RemoveArtifact:
    revision: int
    stage: str | None = None


@dataclass(frozen=True)
class AppendRecord:
    value: object
    _: KW_ONLY
    kind: str | None = None
    id: str | None = None
    stage: str | None = None


@dataclass(frozen=True)
class RemoveRecord:
    id: str


Change = CreateArtifact | ReplaceArtifact | RemoveArtifact | AppendRecord | RemoveRecord

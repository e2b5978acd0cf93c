"""`access.storage`: a blueprint's artifacts and records."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from outlast.blueprints import store as artifacts
from outlast.core.artifacts import AppendRecord, Artifact, Change, RemoveRecord, StoredRecord
from outlast.core.callers import Partition
from outlast.core.clock import Clock
from outlast.core.codec import Codec, Json, dumps
from outlast.core.errors import OutlastError, UsageError
from outlast.core.ids import checked_label, checked_name, derived_id
from outlast.core.pages import Page
from outlast.core.secrets import refuse_revealed
from outlast.db.database import Database
from outlast.durable.scope import require_step

PAGE, MAX_PAGE = 50, 200
MAX_CHANGES = 200
MAX_VALUE_BYTES = 2**20

_VALUE = Codec[Json](Json, "The value")


class StorageReader:
    """Reads artifacts and records. `blueprint` defaults to the current blueprint everywhere."""

    def __init__(
        self,
        database: Database,
        blueprint: str,
        stage: str | None,
        guard: Callable[[], None],
        partition: Partition | None,
    ) -> None:
        self._partition = partition
        self._read = database.read
        self._blueprint = blueprint
        self._stage = stage
        self._guard = guard

    async def get_artifact(
        self, stage: str | None = None, *, blueprint: str | None = None
    ) -> Artifact | None:
        """Return a stage's artifact, or None. The default is the current stage."""
        found = await self.list_artifacts(blueprint=blueprint, stage=stage or self._stage or "")
        return next(iter(found.data), None)

    async def get_record(self, id: str, *, blueprint: str | None = None) -> StoredRecord | None:
        """Return the record with this id, or None."""
        found = await self._read(artifacts.find_records, self._only(blueprint, 1, id=id), None, 1)
        return next(iter(found.data), None)

    async def list_artifacts(
        self,
        *,
        blueprint: str | None = None,
        stage: str | None = None,
        run_id: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[Artifact]:
        """List artifacts, the newest first. Without `stage`, this covers every stage."""
        equal = self._only(blueprint, limit, stage=stage, run_id=run_id)
        return await self._read(artifacts.find_artifacts, equal, cursor, limit)

    async def list_records(
        self,
        *,
        blueprint: str | None = None,
        stage: str | None = None,
        kind: str | None = None,
        run_id: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[StoredRecord]:
        """List records, the newest first. Without `stage`, this covers every stage."""
        equal = self._only(blueprint, limit, stage=stage, kind=kind, run_id=run_id)
        return await self._read(artifacts.find_records, equal, cursor, limit)

    def _only(self, blueprint: str | None, limit: int, **equal: object) -> dict[str, object]:
        self._guard()
        if not 1 <= limit <= MAX_PAGE:
            raise OutlastError(
                "request_invalid", f"limit must be from 1 to {MAX_PAGE}, not {limit}."
            )
        name = checked_name("a blueprint", blueprint or self._blueprint)
        return {"blueprint": artifacts.stored_name(name, self._partition), **equal}


class StorageWriter(StorageReader):
    """`access.storage` in a code step: reads artifacts and records, and commits changes."""

    def __init__(
        self,
        database: Database,
        blueprint: str,
        stage: str,
        guard: Callable[[], None],
        clock: Clock,
    ) -> None:
        super().__init__(database, blueprint, stage, guard, require_step().origin.partition)
        self._write, self._clock = database.write, clock

    async def commit(self, changes: Sequence[Change]) -> list[Artifact | StoredRecord | None]:
        """Apply all the changes or none. Returns what each change made, or None for a removal.

        Raises `revision_conflict` if a change expects a revision that is not the current one.
        """
        self._guard()
        if (
            not isinstance(changes, list | tuple)
            or len(changes) > MAX_CHANGES
            or not all(isinstance(c, Change) for c in changes)
        ):
            raise UsageError(
                f"commit takes a list of up to {MAX_CHANGES} changes, such as CreateArtifact."
            )
        whole = [self._completed(change) for change in changes]
        origin, now = require_step().origin, self._clock.now()
        return await self._write(artifacts.commit, self._blueprint, whole, origin, now)

    def _completed(self, change: Change) -> Change:
        if isinstance(change, RemoveRecord):
            return change
        filled: dict[str, Any] = {"stage": checked_label("A stage", change.stage or self._stage)}
        if hasattr(change, "value"):
            filled["value"] = value = _VALUE.encode(change.value)
            if len(dumps(value)) > MAX_VALUE_BYTES:
                raise OutlastError("value_too_large", "An artifact or a record may have 1 MiB.")
            refuse_revealed(value, "The value")
        if isinstance(change, AppendRecord):
            id = change.id or derived_id("record", require_step().key_for("record", dumps(value)))
            filled |= {
                "id": checked_label("A record's id", id),
                "kind": change.kind and checked_label("A kind", change.kind),
            }
        return replace(change, **filled)

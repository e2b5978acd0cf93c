"""`runtime.releases`: the stored releases, and the runs that need them."""

import asyncio
import builtins
import difflib
from datetime import timedelta
from typing import Literal

from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.core.runs import Run, Wait
from outlast.durable.nondeterminism import NondeterminismError
from outlast.engine.engine import Engine
from outlast.engine.loaded_run import look_at
from outlast.engine.queue_operations import BulkResult, Queues
from outlast.engine.store import runs
from outlast.engine.tables import runs as run_rows
from outlast.releases import pins, store
from outlast.releases.old_releases import OldReleases
from outlast.releases.store import Release
from outlast.services.platform import Platform

MAX_COMPARED = 200_000
"""The bytes of a file whose changes are shown line by line."""
MAX_REMEMBERED = 10_000


class Misfit(Record):
    """What will become of a run that the deployed code does not fit."""

    outcome: Literal["stays", "blocks"]
    message: str


class Releases:
    """Lists and retires releases, and lets runs finish on them."""

    def __init__(
        self, platform: Platform, engine: Engine, queues: Queues, old: OldReleases
    ) -> None:
        self._platform, self._context, self._queues, self._old = (
            platform,
            engine.context,
            queues,
            old,
        )
        self._database, self._lease = (
            platform.store,
            timedelta(seconds=engine.context.options.lease),
        )
        self._replayed: dict[str, NondeterminismError | None] = {}
        """By the id of a wait. While that is open, a replay on the same code gives the same."""
        self._replayed_on: object = None

    async def list(self) -> builtins.list[Release]:
        """Return the stored releases, the newest first."""
        return await self._database.read(store.every, self._lease)

    async def get(self, id: str) -> Release:
        """Return a release by its id, or by the beginning of that."""
        found = [each for each in await self.list() if each.id.startswith(id)]
        if len(found) != 1 or not id:
            problem = f"{len(found) or 'No'} releases begin with {id!r:.100}."
            raise OutlastError("release_not_found", f"{problem} See `outlast releases list`.")
        return found[0]

    async def diff(self, id: str) -> dict[str, str]:
        """Return a unified diff for each file that differs from the release before."""
        release, read = await self.get(id), self._database.read
        new = (await read(store.archive, release.id)).files
        old = (await read(store.archive, release.previous)).files if release.previous else {}
        return await asyncio.to_thread(
            lambda: {p: _diff(old.get(p, b""), new.get(p, b"")) for p in release.changed_files}
        )

    async def retire(self, id: str, *, undo: bool = False) -> Release:
        """Stop a release from running anywhere. The runs that need it are blocked."""
        id, now = (await self.get(id)).id, self._context.clock.now()
        await self._database.write(store.set_retired, id, not undo, self._lease, now)
        self._context.announce()
        return await self.get(id)

    async def pin(self, run_id: str) -> Run:
        """Let a run that the deployed code does not fit go on under its own release."""
        await self._database.write(pins.pin, run_id, self._context.clock.now())
        self._context.announce()
        return await self._database.read(runs.get, run_id)

    async def pin_many(
        self, *, release: str | None = None, dry_run: bool = False, **filter: object
    ) -> BulkResult:
        """Pin the runs that match, children too. By default, only those that are blocked.

        Args:
            release: Only the runs of this release.
            dry_run: Only count them.
            filter: Any of `name`, `status`, `tenant`, `user`, `since` and `until`.
        """
        state: runs.Condition = run_rows.c.held_by.is_(None)
        if release is not None:
            state &= run_rows.c.release == (await self.get(release)).id
        filter["status"] = filter.get("status") or "blocked"
        return await self._queues.apply(self.pin, state, filter, dry_run=dry_run)

    async def misfit(self, wait: Wait) -> Misfit | None:
        """Say what an answer would lead to, if the deployed code does not fit the wait's run."""
        if self._replayed_on is not self._context.programs or len(self._replayed) > MAX_REMEMBERED:
            self._replayed, self._replayed_on = {}, self._context.programs
        replayed = self._replayed
        if wait.id not in replayed:
            replayed[wait.id] = await self._divergence(wait.run_id)
        if (divergence := replayed[wait.id]) is None:
            return None
        try:
            await self._old.release_for(wait.run_id, divergence.with_traceback(None))
        except NondeterminismError as refusal:
            return Misfit(outcome="blocks", message=refusal.message)
        return Misfit(outcome="stays", message=divergence.message)

    async def _divergence(self, run_id: str) -> NondeterminismError | None:
        row = await self._database.read(runs.row_of, run_id, only=["release"])
        try:
            if row["release"] is None or row["release"] != self._context.release:
                await look_at(self._context, run_id, lambda instance: None)
        except NondeterminismError as divergence:
            return divergence
        return None


def _diff(old: bytes, new: bytes) -> str:
    if max(len(old), len(new)) > MAX_COMPARED or b"\0" in old + new:
        return f"It is large or binary: {len(old):,} bytes before, and {len(new):,} now."
    before, after = (data.decode(errors="replace").splitlines() for data in (old, new))
    return "\n".join([*difflib.unified_diff(before, after, lineterm="")][2:])

"""`runtime.inbox`: everything that needs a person."""

from collections.abc import Collection
from datetime import datetime

from outlast.core.inbox import InboxItem, InboxKind
from outlast.core.pages import Page
from outlast.core.runs import Run
from outlast.db.paging import PAGE
from outlast.engine.engine import Engine
from outlast.engine.store import inbox


class Inbox:
    """Open waits for people, unknown outcomes, blocked runs, and failures that nobody has seen."""

    def __init__(self, engine: Engine) -> None:
        self._database, self._clock = engine.context.database, engine.context.clock

    async def list(
        self,
        *,
        kinds: Collection[InboxKind] = (),
        name: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Page[InboxItem]:
        """Return one page of what needs a person, the newest first.

        Args:
            kinds: Only items of these kinds. By default, all kinds.
            name: Only the items of this agent or workflow.
        """
        return await self._database.read(inbox.search, kinds, name, cursor, limit)

    async def counts(self, *, name: str | None = None) -> dict[InboxKind, int]:
        """Count the items of each kind, up to 1,000."""
        return await self._database.read(inbox.counts, name)

    async def has_failure(self, run_id: str) -> bool:
        """Return whether this run is listed as failed."""
        return await self._database.read(inbox.has_failure, run_id)

    async def dismiss(self, run_id: str) -> Run:
        """Take a failed run out of the inbox. It can still be retried."""
        return await self._database.write(inbox.dismiss, run_id, self._clock.now())

    async def dismiss_all(self, *, name: str | None = None, until: datetime | None = None) -> int:
        """Take failed runs out of the inbox, and return how many.

        Args:
            name: Only the runs of this agent or workflow.
            until: Only the runs that had failed by this time. By default, now.
        """
        now = self._clock.now()
        return await self._database.write(inbox.dismiss_all, name, until or now, now)

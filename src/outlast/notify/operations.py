"""`runtime.notifications`: what has been sent, and what has not."""

from datetime import datetime
from typing import Literal

from outlast.core.codec import Record
from outlast.core.journal import Failed
from outlast.core.notifications import Notification
from outlast.core.pages import Page
from outlast.core.runs import NOTIFICATION, Run
from outlast.db.paging import PAGE
from outlast.db.transaction import Tx
from outlast.engine.engine import Engine
from outlast.engine.store import journal, runs

State = Literal["scheduled", "pending", "retrying", "delivered", "skipped", "failed", "cancelled"]


class Delivery(Record):
    """One notification to one target."""

    id: str
    """Its `webhook-id`, and the id of the run by which it is retried or cancelled."""
    target: str
    state: State
    event: Notification
    failed_attempts: int
    last_error: str | None
    next_at: datetime | None


class Notifications:
    """Lists deliveries."""

    def __init__(self, engine: Engine) -> None:
        self._context = engine.context

    async def list(
        self, *, failed: bool = False, cursor: str | None = None, limit: int = PAGE
    ) -> Page[Delivery]:
        """Return one page of deliveries, the newest first.

        Args:
            failed: Only those that have been given up.
        """

        def read(tx: Tx, now: datetime) -> Page[Delivery]:
            equal = {"name": NOTIFICATION, "status": "failed" if failed else None}
            found = runs.search(tx, equal, [], cursor, limit)
            data = [_delivery(tx, run, now) for run in found.data]
            return Page(data=data, next_cursor=found.next_cursor)

        return await self._context.database.read(read, self._context.clock.now())


def _delivery(tx: Tx, run: Run, now: datetime) -> Delivery:
    failures = [e for e in journal.history(tx, run.id, now).journal if isinstance(e, Failed)]
    to_come = "scheduled" if run.status == "waiting" and run.input["due"] else "pending"
    ended = run.finished and (run.output or run.status)
    return Delivery.model_validate(
        {
            **run.input,
            "id": run.id,
            "state": ended or ("retrying" if failures else to_come),
            "failed_attempts": len(failures),
            "last_error": failures[-1].error.message if failures else None,
            "next_at": run.wake_at if run.status == "waiting" else None,
        }
    )

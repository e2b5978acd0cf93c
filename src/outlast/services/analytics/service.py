"""`ambient.analytics`: an author's own events, each recorded once however often its step runs."""

from datetime import datetime

from pydantic import BaseModel

from outlast.core.codec import Codec, Json, dumps
from outlast.core.errors import OutlastError, UsageError
from outlast.core.ids import new_id
from outlast.core.secrets import refuse_revealed
from outlast.durable.scope import current_step
from outlast.services.analytics import store as analytics
from outlast.services.analytics.store import AnalyticsRow, EventKind, Interval
from outlast.services.service import Service, operation, write_operation

MAX_EVENT_BYTES = 16 * 2**10


def fields_of(event: BaseModel) -> dict[str, Json]:
    if not isinstance(event, BaseModel):
        raise UsageError("An event is an instance of a Pydantic model, whose class names it.")
    fields = Codec[Json](type(event), "The event").encode(event)
    if not isinstance(fields, dict) or len(dumps(fields)) > MAX_EVENT_BYTES:
        raise OutlastError("value_too_large", "An event must have fields, of 16 KiB at most.")
    return fields


class Analytics(Service):
    capability = "analytics.events"

    @write_operation
    async def emit(self, event: BaseModel) -> None:
        """A step's nth event of a class is the same event in each of its attempts."""
        fields, name, step = fields_of(event), type(event).__name__, current_step()
        refuse_revealed(fields, "The event")
        id = step.key_for("analytics", name) if step else new_id("event")
        origin = {"agent": self._scope.owner, "run_id": self._author, "at": self._now}
        await self._store.write(lambda tx: analytics.record(tx, id, name, fields, **origin))

    @operation
    async def list_events(self) -> list[EventKind]:
        return await self._store.read(analytics.kinds)

    @operation
    async def query(
        self,
        name: str,
        *,
        by: str | None = None,
        sum: str | None = None,
        interval: Interval | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        agent: str | None = None,
    ) -> list[AnalyticsRow]:
        """How many events of a name there were, and a field's sum, by time and by a field."""
        if any(moment and moment.tzinfo is None for moment in (since, until)):
            raise OutlastError("request_invalid", "since and until need a time zone.")
        if interval not in (None, "hour", "day", "week"):
            raise OutlastError("request_invalid", "interval must be hour, day or week.")
        return await self._store.read(
            analytics.tally,
            name,
            agent=agent,
            since=since,
            until=until,
            interval=interval,
            by=by,
            sum=sum,
        )

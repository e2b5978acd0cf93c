"""`ambient.analytics`: an author's own events. A retried step does not record them twice."""

from datetime import datetime

from pydantic import BaseModel

from outlast.core.callers import Partition
from outlast.core.codec import Codec, Json, dumps
from outlast.core.errors import OutlastError, UsageError
from outlast.core.ids import new_id
from outlast.core.schedules import zone_named
from outlast.core.secrets import refuse_revealed
from outlast.db import partitions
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
    """Records your own events, and counts or sums them. A tenant's run reads only its tenant's."""

    capability = "analytics.events"

    @property
    def _visible(self) -> Partition | None:
        return self._scope.names or Partition.of(self._scope.tenant)

    @write_operation
    async def emit(self, event: BaseModel) -> None:
        """Record an event.

        A retried step does not record its events again. They are matched with those of the earlier
        attempt by class name and order.

        Args:
            event: An instance of a Pydantic model, up to 16 KiB. Its class name is the event name.
        """
        fields, name, step = fields_of(event), type(event).__name__, current_step()
        refuse_revealed(fields, "The event")
        if step and step.origin.trial:
            return
        id = step.key_for("analytics", name) if step else new_id("event")
        origin = {"agent": self._scope.owner, "run_id": self._author, "at": self._now}
        origin |= partitions.values(self._scope.partition)
        await self._store.write(lambda tx: analytics.record(tx, id, name, fields, **origin))

    @operation
    async def list_events(self) -> list[EventKind]:
        """List the event names, each with its count and the fields of its latest event."""
        return await self._store.read(analytics.kinds, self._visible)

    @operation
    async def query(
        self,
        name: str,
        *,
        by: str | None = None,
        sum: str | None = None,
        interval: Interval | None = None,
        timezone: str = "UTC",
        since: datetime | None = None,
        until: datetime | None = None,
        agent: str | None = None,
    ) -> list[AnalyticsRow]:
        """Count the events that have this name. Returns a row for each interval and group.

        Args:
            by: A field of the event. Each of its values is a group.
            sum: A numeric field of the event, to add up in each row.
            interval: Group by hour, day or week. A week begins on Monday.
            timezone: The time zone in which days begin, such as `"Europe/Paris"`.
            since: Count only events at or after this time, which must have a time zone.
            until: Count only events before this time, which must have a time zone.
            agent: Count only the events that this agent recorded.
        """
        if any(moment and moment.tzinfo is None for moment in (since, until)):
            raise OutlastError("request_invalid", "since and until need a time zone.")
        if interval not in (None, "hour", "day", "week"):
            raise OutlastError("request_invalid", "interval must be hour, day or week.")
        return await self._store.read(
            analytics.tally,
            name,
            partition=self._visible,
            agent=agent,
            since=since,
            until=until,
            interval=interval,
            zone=zone_named(timezone, "request_invalid"),
            by=by,
            sum=sum,
        )

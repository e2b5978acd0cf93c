"""What a body may ask without a step, because every replay gets the same answer."""

import asyncio
import random as chance
from datetime import UTC, datetime
from uuid import UUID, uuid4

from outlast.core.durations import Duration, seconds
from outlast.core.ids import checked_label
from outlast.durable.awaiting import must_be_awaited
from outlast.durable.instance import current_workflow


@must_be_awaited
async def sleep(duration: Duration) -> None:
    """Pause. In a body this survives restarts, and a long sleep holds no memory."""
    await asyncio.sleep(seconds(duration))


def now() -> datetime:
    """The time in UTC. In a body, the time at which its latest step or wait ended."""
    instance = current_workflow()
    return instance.now if instance else datetime.now(UTC)


def uuid() -> UUID:
    """A random UUID."""
    instance = current_workflow()
    return UUID(instance.draw("uuid")[:32], version=4) if instance else uuid4()


def random() -> float:
    """A random number from 0 up to, but not including, 1."""
    instance = current_workflow()
    return int(instance.draw("random")[:13], 16) / 16**13 if instance else chance.random()


def patched(id: str) -> bool:
    """Guard a change to a body. False only in runs that had gone past this point before it."""
    instance = current_workflow()
    return instance.guard(checked_label("A patch's id", id)) if instance else True

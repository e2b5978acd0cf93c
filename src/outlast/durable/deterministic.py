"""Functions that workflow code may call without a step, because they replay deterministically."""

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
    """Pause. In workflow code the pause survives restarts, and a long pause holds no memory.

    Args:
        duration: A number of seconds, a `timedelta`, or a string such as `"30s"` or `"3d"`.

    Example:
        ```python
        await sleep("3d")
        await send_reminder(email)
        ```
    """
    await asyncio.sleep(seconds(duration))


def now() -> datetime:
    """Return the current time in UTC.

    In workflow code, this is the time at which the latest step or wait ended, so it is the same on
    every replay.
    """
    instance = current_workflow()
    return instance.now if instance else datetime.now(UTC)


def uuid() -> UUID:
    """Return a random UUID. In workflow code it is the same on every replay."""
    instance = current_workflow()
    return UUID(instance.draw("uuid")[:32], version=4) if instance else uuid4()


def random() -> float:
    """Return a random number in [0, 1). In workflow code it is the same on every replay."""
    instance = current_workflow()
    return int(instance.draw("random")[:13], 16) / 16**13 if instance else chance.random()


def patched(id: str) -> bool:
    """Guard a change to workflow code, so that unfinished runs can still be replayed.

    Returns False only in runs that passed this point before the change was deployed.

    Args:
        id: A name for the change. It is stored in the journal, so do not rename it.

    Example:
        ```python
        if patched("check-fraud"):
            await check_fraud(order)
        ```
    """
    instance = current_workflow()
    return instance.guard(checked_label("A patch's id", id)) if instance else True
